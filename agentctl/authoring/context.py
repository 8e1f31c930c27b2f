"""What an agent can know about the task that it is running."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct, field

from agentctl.authoring.messages import ArtifactContent, UserMessage
from agentctl.protocol.model import JsonObject


class Caller(Struct, frozen=True):
    """Who is calling, as the auth hook said. Tasks and conversations belong to `id`."""

    id: str
    claims: Mapping[str, Any] = field(default_factory=dict)


class RunContext(Struct, dict=True):
    task_id: str
    context_id: str
    caller: Caller | None
    _once: Callable[[str, Callable[[], Any]], Any]
    history: list[UserMessage] = field(default_factory=list)
    """The conversation before the message that is being answered, oldest first, with tokens joined."""
    artifacts: list[ArtifactContent] = field(default_factory=list)
    """The artifacts of that conversation, cards included."""
    extensions: frozenset[str] = frozenset()
    """The URIs of the card's extensions that the latest request asked for."""
    metadata: JsonObject = field(default_factory=dict)
    """The latest request's own metadata, beside its message's."""

    def once(self, key: str, function: Callable[[], Any]) -> Any:
        """Call `function` at most once in this task, and give its result as JSON. Await it in async code.

        The start is stored first. A later call with this key, also in a replay, gives the stored result, or raises if
        the first call raised or never finished.
        """
        return self._once(key, function)
