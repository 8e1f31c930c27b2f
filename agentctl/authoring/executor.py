"""An a2a-sdk AgentExecutor of either line: the objects that it is called with, and the errors that it raises."""

import importlib
import importlib.util
import sys
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple, Protocol

from agentctl.authoring import sdk
from agentctl.authoring.context import Caller
from agentctl.errors import AuthorError
from agentctl.faults import is_library_file
from agentctl.protocol import calls
from agentctl.protocol.errors import Code, ProtocolError
from agentctl.protocol.model import JsonObject, Task


class CallContext(NamedTuple):
    caller: Caller | None = None
    headers: Mapping[bytes, bytes] | None = None
    extensions: Collection[str] = ()
    cancel_metadata: JsonObject | None = None


class EventSink(Protocol):
    """Where a queue passes what an executor does with it. `frame` is the queue's caller."""

    def enqueue(self, event: object, frame: FrameType) -> Awaitable[None] | None: ...

    def end_turn(self) -> None: ...

    @property
    def is_closed(self) -> bool: ...


class Executor:
    """Stands where an `AgentFunction` does."""

    text_only = wants_context = False
    docstring = ""

    def __init__(self, executor: Any) -> None:
        if isinstance(executor, type):
            raise AuthorError(f"{executor.__name__} is a class.", f"Give an instance: {executor.__name__}().")
        self.name = type(executor).__name__
        if not all(callable(getattr(executor, method, None)) for method in ("execute", "cancel")):
            raise AuthorError(f"A {self.name} is not an AgentExecutor.", "It needs execute() and cancel().")
        self.function: Callable[[Any, Any], Awaitable[None]] = executor.execute
        self.cancel: Callable[[Any, Any], Awaitable[None]] = executor.cancel
        self.is_old = importlib.util.find_spec("a2a.compat") is None  # The SDK is of the 0.3 line.
        self._types = importlib.import_module("a2a.types")
        self._errors = importlib.import_module("a2a.utils.errors")
        self._request_context = importlib.import_module("a2a.server.agent_execution").RequestContext
        self._call_context = importlib.import_module("a2a.server.context").ServerCallContext
        self._user = _user_class()
        self.new_queue = _queue_class()

    def context(
        self,
        call: calls.Send | calls.Cancel,
        ids: tuple[str, str],
        task: Task | None,
        related: Sequence[Task],
        who: CallContext,
    ) -> object:
        """Return the SDK's RequestContext for one call of `execute` or `cancel`."""
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in (who.headers or {}).items()}
        fields = {"state": {"headers": headers}, "requested_extensions": set(who.extensions)}
        if who.caller:
            fields |= {"user": self._user(who.caller.id), "state": {"headers": headers, "auth": who.caller}}
        if isinstance(call, calls.Send):
            fields |= {"tenant": call.tenant} if call.tenant and not self.is_old else {}
            kind = self._types.MessageSendParams if self.is_old else self._types.SendMessageRequest
        else:
            kind = None if self.is_old else self._types.CancelTaskRequest
        return self._request_context(
            request=kind and sdk.from_model(call, kind),
            task_id=ids[0],
            context_id=ids[1],
            task=task and self._task(task),
            related_tasks=list(map(self._task, related)),
            call_context=self._call_context(**fields),
        )

    def _task(self, task: Task) -> object:
        return sdk.from_model(task, self._types.Task)

    def meant_error(self, error: BaseException) -> ProtocolError | None:
        """Return the error for the client, if the executor has raised one of the SDK's own."""
        # A ServerError takes anything, and many executors give it an exception of their own.
        if self.is_old and isinstance(error, self._errors.ServerError) and sdk.name_of(error.error):
            number, text = error.error.code, error.error.message
        elif not self.is_old and isinstance(error, self._errors.A2AError):
            number, text = self._errors.JSON_RPC_ERROR_CODE_MAP.get(type(error)), str(error)
        else:
            return None
        code = Code.INTERNAL_ERROR
        with suppress(ValueError):
            code = Code(number or 0)
        return ProtocolError(code, str(text or "Internal error").encode(errors="replace").decode())


def _user_class() -> Any:
    class User(importlib.import_module("a2a.auth.user").User):  # type: ignore[misc]
        is_authenticated = True
        user_name = ""

        def __init__(self, name: str) -> None:
            self.user_name = name

    return User


def _queue_class() -> Callable[[EventSink], object]:
    class Queue(importlib.import_module("a2a.server.events").EventQueue):  # type: ignore[misc]
        """It holds nothing: each event goes straight into the task's log."""

        def __init__(self, sink: EventSink) -> None:
            self._sink = sink

        async def enqueue_event(self, event: object) -> None:
            if pause := self._sink.enqueue(event, sys._getframe(1)):
                await pause

        async def close(self, immediate: bool = False) -> None:
            self._sink.end_turn()

        def is_closed(self) -> bool:
            return self._sink.is_closed

    return Queue


def authors_frame(frame: FrameType) -> FrameType:
    """Return the nearest caller in the author's code or, for an installed executor, the nearest outside the SDK."""
    nearest, caller = None, frame
    while not (package := caller.f_globals.get("__name__", "").partition(".")[0]).startswith(("agentctl", "asyncio")):
        if not is_library_file(caller.f_code.co_filename):
            return caller
        nearest = nearest or (None if package == "a2a" else caller)
        if not caller.f_back:
            break
        caller = caller.f_back
    return nearest or frame
