"""What an agent reads: messages, artifacts, its caller and the context of its task."""

import builtins
import sys
from collections import UserList
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence, Sequence
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from msgspec import Struct, field

from agentctl.authoring.agent_stack import missing_member
from agentctl.errors import AuthorError
from agentctl.protocol.model import Artifact, JsonObject, Message, Part, Role, text_of

T = TypeVar("T")

SCHEMES_CLAIM = "agentctl.schemes"  # If a server has several security schemes, this lists those that a caller met.


class File(Struct, frozen=True):
    """A file that came inline (`bytes`) or as a link (`url`). A link is never fetched for you."""

    name: str | None = None
    media_type: str | None = None
    bytes: builtins.bytes | None = None
    url: str | None = None

    def __repr__(self) -> str:  # The bytes may be many.
        return f"File(name={self.name!r}, media_type={self.media_type!r}, url={self.url!r})"


class LazyList(UserList[T]):
    """A list that is loaded as it is read. Reading only its end loads only its end.

    `load` gives at least so many of the last items, or all of them if there are no more or it is given None.
    """

    def __init__(self, load: Callable[[int | None], list[T]]) -> None:
        self._load = load
        self._end: list[T] = []
        self._is_whole = False

    def _last(self, count: int | None) -> list[T]:
        if not self._is_whole and (count is None or count > len(self._end)):
            self._end = self._load(count)
            self._is_whole = count is None or len(self._end) < count
        return self._end

    @property
    def data(self) -> list[T]:
        return self._last(None)

    @data.setter
    def data(self, items: list[T]) -> None:
        self._end, self._is_whole = items, True

    def __getitem__(self, index: Any) -> Any:
        start, stop, step = (index.start, index.stop, index.step) if type(index) is slice else (index, None, None)
        is_from_end = type(start) is int and start < 0 and (stop is None or stop < 0) and (step or 1) > 0
        return self._last(-start if is_from_end else None)[index]

    def __bool__(self) -> bool:
        return bool(self._last(1))

    def __iter__(self) -> Iterator[T]:
        return iter(self.data)

    def __reversed__(self) -> Iterator[T]:
        given = 0
        while len(items := self._last(4 * given + 8)) > given:
            yield from reversed(items[: len(items) - given])
            given = len(items)

    # What is made from it is a plain list.

    def __add__(self, other: Iterable[T]) -> Any:
        return [*self.data, *other]

    def __radd__(self, other: Iterable[T]) -> Any:
        return [*other, *self.data]

    def __mul__(self, times: Any) -> Any:
        return self.data * times

    def copy(self) -> Any:
        return self.data.copy()

    __copy__ = copy

    def __reduce__(self) -> Any:
        return list, (self.data,)


class StoredParts(LazyList[Part]):
    """Parts whose files stay in the store until they are asked for. `load_files` fills them in."""

    def __init__(self, parts: list[Part], load_files: Callable[[], object]) -> None:
        super().__init__(lambda _: (load_files(), parts)[1])
        self.without_files = parts


class Content(Struct):
    parts: list[Part]
    metadata: JsonObject

    @property
    def _parts_at_hand(self) -> list[Part]:
        return getattr(self.parts, "without_files", self.parts)

    @property
    def text(self) -> str:
        """The text parts, joined with line feeds."""
        return text_of(self._parts_at_hand)

    @property
    def data(self) -> list[Any]:
        """The value of each data part."""
        return [part.data for part in self._parts_at_hand if part.kind == "data"]

    @property
    def files(self) -> list[File]:
        return [File(p.filename, p.media_type, p.raw, p.url) for p in self.parts if p.kind == "file"]


class UserMessage(Content):
    """A message from the client. In `RunContext.history`, `role` tells the client's from the agent's."""

    message_id: str
    role: Role = "user"
    reference_task_ids: Sequence[str] = ()

    @classmethod
    def of(cls, message: Message) -> "UserMessage":
        references = message.reference_task_ids or []
        return cls(message.parts, message.metadata or {}, message.message_id, message.role, references)


class ArtifactContent(Content):
    artifact_id: str
    name: str | None = None
    description: str | None = None

    @classmethod
    def of(cls, artifact: Artifact) -> "ArtifactContent":
        return cls(artifact.parts, artifact.metadata or {}, artifact.artifact_id, artifact.name, artifact.description)


class Caller(Struct, frozen=True):
    """Who is calling, as the auth hook said. Tasks and conversations belong to `id`."""

    id: str
    claims: Mapping[str, Any] = field(default_factory=dict)

    @property
    def scopes(self) -> frozenset[str]:
        """The OAuth scopes in the claim `scope`, `scp` or `scopes`."""
        given = next((self.claims[name] for name in ("scope", "scp", "scopes") if self.claims.get(name)), ())
        if isinstance(given, str):
            return frozenset(given.split())
        return frozenset(map(str, given) if isinstance(given, Iterable) else ())

    def meets(self, requirements: Sequence[Mapping[str, Sequence[str]]] | None) -> bool:
        """Return whether the caller meets one of some OpenAPI security requirements, or there are none."""
        schemes = self.claims.get(SCHEMES_CLAIM)

        def has(scheme: str, scopes: Sequence[str]) -> bool:
            return (schemes is None or scheme in schemes) and self.scopes.issuperset(scopes)

        return not requirements or any(all(has(*pair) for pair in each.items()) for each in requirements)


class ContextMethods(Protocol):
    """What carries out the methods of a `RunContext`. `caller` is the frame of the author's that called one."""

    def step(self, key: str, function: Callable[[], Any], retries: int) -> Any: ...

    def stream(self, key: str, function: Callable[[], Any]) -> Any: ...

    def once(self, key: str, function: Callable[[], Any]) -> Any: ...

    def require_skill(self, skill_id: str, caller: Caller | None) -> None: ...

    def emit(self, value: object, caller: FrameType) -> Any: ...

    def delegate(
        self, target: str, content: tuple[Any, Any, Any], forward: bool, timeout: float | None, caller: FrameType
    ) -> Any: ...


class RunContext(Struct, dict=True):
    """Async code awaits its methods, and sync code calls them as they are."""

    task_id: str
    context_id: str
    caller: Caller | None
    _task: ContextMethods | None
    history: MutableSequence[UserMessage] = field(default_factory=list)
    """The conversation before the message that is being answered, oldest first, with tokens joined."""
    artifacts: MutableSequence[ArtifactContent] = field(default_factory=list)
    """The artifacts of that conversation, cards included."""
    extensions: frozenset[str] = frozenset()
    """The URIs of the card's extensions that the latest request asked for."""
    metadata: JsonObject = field(default_factory=dict)
    """The latest request's own metadata, beside its message's."""
    is_reply: bool = False
    """Whether the latest message answers a question of this task."""

    accepted_output_modes: Sequence[str] = ()
    """The media types that the latest request says it can take. None named means any."""
    tenant: str = ""
    """The tenant that the latest request named. It is the client's own word, and no proof of anything."""
    cancel_metadata: JsonObject = field(default_factory=dict)
    """The metadata of the request that has canceled the task."""

    if not TYPE_CHECKING:  # A type checker must go on reporting names that do not exist.

        def __getattr__(self, name: str) -> object:
            raise missing_member("RunContext", name)

    def _running(self, method: str) -> ContextMethods:
        if self._task is None:
            raise AuthorError(f"{method}() needs a task, and a quick reply has none.")
        return self._task

    def step(self, key: str, function: Callable[[], Any], retries: int = 0) -> Any:
        """Call `function`, and store what it returns or raises. A replay gets that, and does not call it again.

        A key that comes again is a new step. If the process dies inside it, it runs again.
        """
        return self._running("step").step(key, function, retries)

    def stream(self, key: str, function: Callable[[], Any]) -> Any:
        """Give the items of the iterator that `function` returns, and store them. A replay gets them at once.

        Loop over it with `async for` in async code. If the process dies before its end, it starts again.
        """
        return self._running("stream").stream(key, function)

    def once(self, key: str, function: Callable[[], Any]) -> Any:
        """Call `function` at most once in this task, and give its result.

        The start is stored first. A later call with this key, also in a replay, gives the stored result, or raises if
        the first call raised or never finished.
        """
        return self._running("once").once(key, function)

    def require_skill(self, skill_id: str) -> None:
        """Fail the task unless its caller meets the `security` of this skill."""
        self._running("require_skill").require_skill(skill_id, self.caller)

    def emit(self, value: object) -> Any:
        """Do what `yield value` does, from any helper, callback, child task or thread of this run."""
        return self._running("emit").emit(value, sys._getframe(1))

    def ask(self, text: str, *, form: type | None = None) -> Any:
        """Do what `yield InputRequired(...)` does, from anywhere in this run. Questions are asked one at a time."""
        from agentctl.authoring.wrappers import InputRequired

        return self._running("ask").emit(InputRequired(text, form=form), sys._getframe(1))

    def delegate(
        self,
        agent: str,
        text: str | None = None,
        *,
        data: Any = None,
        files: Sequence[File | Path | str] = (),
        forward: bool = False,
        timeout: float | None = None,
    ) -> Any:
        """Give a task to another agent, by its name or its URL, and return its finished `AgentReply`.

        Its questions go to your caller, and the answers back to it. With `forward`, its output goes out as your own.
        `timeout` limits each of its turns, in seconds. Raises DelegationFailed or a CallError.
        """
        return self._running("delegate").delegate(agent, (text, data, files), forward, timeout, sys._getframe(1))
