"""a2a-sdk's own pydantic classes, under one import on both of its lines."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    try:
        from a2a.compat.v0_3.types import *  # noqa: F403
    except ImportError:
        from a2a.types import *  # type: ignore[assignment]  # noqa: F403
else:
    from agentctl.authoring.sdk import pydantic_types as _pydantic_types

    _module = _pydantic_types()
    __all__ = [name for name, value in vars(_module).items() if getattr(value, "__module__", "") == _module.__name__]
    globals().update({name: getattr(_module, name) for name in __all__})
