"""One message and its answer, joined into a Reply, whichever way the agent chooses to deliver it."""

from msgspec.structs import replace

from agentctl.protocol.lifecycle import CLOSING, TERMINAL
from agentctl.protocol.model import ArtifactUpdate, Message, Part, Result, StatusUpdate, Task, text_of
from agentctl.protocol.reply import Reply
from agentctl.protocol.stamps import random_id


def user_message(parts: list[Part], task_id: str | None = None, context_id: str | None = None) -> Message:
    return Message(random_id(), "user", parts, task_id, context_id)


class Turn:
    """With `catches_up`, the opening Task's content counts, as it does in a subscription."""

    def __init__(self, catches_up: bool = False) -> None:
        self.reply = Reply()
        self._catches_up = catches_up
        self._is_first = True
        self._held: Task | None = None
        self._has_text = False
        self._artifact_ids: set[str] = set()

    def add(self, result: Result) -> list[Result]:
        """Returns the news in `result`, as updates. Agents often repeat in their last frame what they streamed."""
        is_first, self._is_first, self._held = self._is_first, False, None
        if not isinstance(result, Task):
            return self._take([self._without_repeat(result)])
        if result.status.state in (TERMINAL if is_first else CLOSING) or (is_first and self._catches_up):
            return self._take(self._unpack(result))
        self._held = result
        return self._take([result])

    def finish(self) -> list[Result]:
        """A Task that nothing followed was the answer itself, and not the account of earlier turns."""
        held, self._held = self._held, None
        return self._take(self._unpack(held)) if held else []

    def _take(self, news: list[Result]) -> list[Result]:
        for update in news:
            self.reply.add(update)
            if isinstance(update, ArtifactUpdate):
                self._artifact_ids.add(update.artifact.artifact_id)
            elif isinstance(update, StatusUpdate) and update.status.message:
                self._has_text = True
        return news

    def _without_repeat(self, result: Result) -> Result:
        if not (isinstance(result, StatusUpdate) and result.status.state == "completed" and result.status.message):
            return result
        last = result.status.message
        if text_of(last.parts).strip() != self.reply.text.strip():
            return result
        rest = [part for part in last.parts if part.kind != "text"]
        return replace(result, status=replace(result.status, message=replace(last, parts=rest)))

    def _unpack(self, task: Task) -> list[Result]:
        whole = Reply()
        whole.add_snapshot(task)
        ids = task.id, task.context_id
        news: list[Result] = [
            ArtifactUpdate(*ids, artifact, last_chunk=True if task.status.state in CLOSING else None)
            for artifact in whole.artifacts
            if artifact.artifact_id not in self._artifact_ids
        ]
        if not self._has_text:
            said = Message("", "agent", whole.parts)
            news.append(StatusUpdate(*ids, replace(task.status, state="working", message=said)))
        return [*news, StatusUpdate(*ids, replace(task.status, message=whole.notice))]
