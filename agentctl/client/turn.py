"""One message and its answer, joined into a Reply, whichever way the agent chooses to deliver it."""

from msgspec.structs import replace

from agentctl.protocol.lifecycle import CLOSING, TERMINAL
from agentctl.protocol.model import ArtifactUpdate, Message, Part, Result, StatusUpdate, Task, text_of
from agentctl.protocol.reply import Reply
from agentctl.protocol.sensespace import card_in
from agentctl.protocol.stamps import random_id
from agentctl.protocol.transcript import join_text


def user_message(parts: list[Part], task_id: str | None = None, context_id: str | None = None) -> Message:
    return Message(random_id(), "user", parts, task_id, context_id)


class Turn:
    """With `catches_up`, the opening Task's content counts, as it does in a subscription."""

    def __init__(self, catches_up: bool = False) -> None:
        self.reply = Reply()
        self._catches_up = catches_up
        self._is_first = True
        self._held: Task | None = None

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
        known = {artifact.artifact_id: join_text(artifact.parts) for artifact in self.reply.artifacts}
        fresh = [
            artifact for artifact in whole.artifacts if known.get(artifact.artifact_id) != join_text(artifact.parts)
        ]
        said = Message("", "agent", self._unsaid(whole))
        return [
            *(
                ArtifactUpdate(*ids, artifact) for artifact in fresh if card_in(artifact)
            ),  # ready for their placeholders
            StatusUpdate(*ids, replace(task.status, state="working", message=said)),
            *(ArtifactUpdate(*ids, artifact) for artifact in fresh if not card_in(artifact)),
            StatusUpdate(*ids, replace(task.status, message=whole.notice)),
        ]

    def _unsaid(self, whole: Reply) -> list[Part]:
        said, text = self.reply.parts, self.reply.text
        if not said:
            return whole.parts
        rest = "" if whole.text in text else whole.text.removeprefix(text)
        return [Part("text", rest), *(part for part in whole.parts if part.kind != "text" and part not in said)]
