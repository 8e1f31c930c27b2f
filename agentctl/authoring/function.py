"""An author's function: what its parameters ask for, and how to call it."""

import inspect
import re
import types
import typing
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from agentctl.authoring import sdk
from agentctl.authoring.context import RunContext
from agentctl.authoring.messages import UserMessage
from agentctl.errors import AuthorError
from agentctl.protocol.model import Message, text_of

_BY_NAME = {"str": str, "UserMessage": UserMessage, "RunContext": RunContext}


class AgentFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.is_async = inspect.isasyncgenfunction(function) or inspect.iscoroutinefunction(function)
        self._message_type: Any = UserMessage
        self._message: inspect.Parameter | None = None
        self._context: inspect.Parameter | None = None
        self._parameters = list(inspect.signature(function).parameters.values())
        for parameter in self._parameters:
            self._assign(parameter)

    def _assign(self, parameter: inspect.Parameter) -> None:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            return
        kind = _resolve(parameter.annotation, getattr(inspect.unwrap(self.function), "__globals__", {}))
        if kind is parameter.empty:
            kind = RunContext if parameter.name in ("context", "ctx") else UserMessage
        is_message = kind in (str, UserMessage) or (isinstance(kind, type) and sdk.sdk_name(kind) == "Message")
        if kind is RunContext and not self._context:
            self._context = parameter
        elif is_message and not self._message:
            self._message, self._message_type = parameter, kind
        elif parameter.default is parameter.empty:
            raise AuthorError(
                f"{self.name}() has a parameter that cannot be filled: {parameter}.",
                "An agent takes at most one message (str, UserMessage or the SDK's Message) and one RunContext.",
            )

    @property
    def text_only(self) -> bool:
        return self._message_type is str

    @property
    def wants_context(self) -> bool:
        return self._context is not None

    def present(self, message: Message) -> object:
        """A client's message in the form that the author asked for. It is a copy, so the log is safe from them."""
        if self._message_type is str:
            return text_of(message.parts)
        if self._message_type is UserMessage:
            return UserMessage.of(deepcopy(message))
        return sdk.from_model(message, self._message_type)

    def call(self, message: Message, context: RunContext | None) -> object:
        positional, named = [], {}
        for parameter in self._parameters:
            if parameter is self._message or parameter is self._context:
                value = self.present(message) if parameter is self._message else context
                if parameter.kind is parameter.POSITIONAL_ONLY:
                    positional.append(value)
                else:
                    named[parameter.name] = value
        return self.function(*positional, **named)


def _resolve(annotation: Any, namespace: dict[str, Any]) -> Any:
    if isinstance(annotation, str):
        try:
            return _resolve(eval(annotation, namespace), namespace)
        except NameError:  # imported only for the type checker, or inside a function
            names = re.findall(r"\w+", annotation)
            if "Message" in names:
                return sdk.pydantic_types().Message
            return next((_BY_NAME[name] for name in names if name in _BY_NAME), annotation)
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    is_optional = origin in (typing.Union, types.UnionType) and members[1:] == (type(None),)
    if origin is typing.Annotated or is_optional:
        return _resolve(members[0], namespace)
    return inspect.Parameter.empty if annotation is Any else annotation
