"""Showing a reply while it arrives: as Markdown on a terminal, and as the agent's own text into a pipe."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from agentctl.cli.terminal import data_stream, note, out, safe, warn, write_bytes
from agentctl.client.peer import Answers, Peer
from agentctl.client.saving import save_files
from agentctl.errors import CallError
from agentctl.printable import printable, redactor
from agentctl.protocol.calls import Send
from agentctl.protocol.model import WAITING, Artifact, ArtifactUpdate, Message, Part, Result, Task
from agentctl.protocol.sensespace import SenseSpaceCard, card_in, split_placeholders
from agentctl.transcript.reply import Block, News, Reply, Step, Unresolved

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
    from rich.segment import Segment

_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
_LONGEST_PREVIEW = 6_000  # This much of an unfinished block is laid out afresh, many times a second.


async def show_turn(reply: Reply, peer: Peer, call: Send) -> None:
    """Send a message, and show what the agent says to it."""
    earlier = None
    # A whole Task has the artifacts of every turn, and does not say which are new.
    if call.message.task_id and not (call.stream and peer.streams):
        with suppress(CallError):  # An agent that cannot give the task may still take the message.
            task = (await peer.get(call.message.task_id, history_length=0)).result
            if isinstance(task, Task):
                earlier = task.artifacts
                # Without this, a client on 0.3 would get the task again for its context.
                call.message.context_id = call.message.context_id or task.context_id or None
    await show_reply(reply, peer.send(call), earlier or ())


async def show_reply(reply: Reply, answers: Answers, earlier: Sequence[Artifact] = ()) -> None:
    """Add each answer to `reply`, and show what is new. If the answers break off, what had come stays shown."""
    with LiveReply(reply, earlier) as view:
        async with aclosing(answers):
            async for answer in answers:
                view.add(answer.result)


def keep_files(reply: Reply, folder: Path | None) -> None:
    if folder:
        saved = 0
        for path in save_files(reply, folder):
            note(f"Saved {path}")
            saved += 1
        if not saved:
            note("There was nothing to save. Links are shown, and never fetched.")
    elif any(part.raw for part in [*reply.parts, *(part for artifact in reply.artifacts for part in artifact.parts)]):
        note("Files are saved only with --save-files FOLDER.")


class LiveReply:
    """Use it with `with`, which ends by showing what was held back, and the question or the reason for a failure."""

    def __init__(self, reply: Reply, earlier: Sequence[Artifact] = ()) -> None:
        self._reply = reply
        self._layout = LiveLayout(earlier)
        self._writer = MarkdownWriter() if data_stream().isatty() else PlainWriter()
        self._shown_notice: Message | None = None
        self._bare_messages = 0

    def __enter__(self) -> Self:
        return self

    def add(self, result: Result) -> None:
        self._bare_messages += isinstance(result, Message) and self._reply.task_id is None
        self._write(self._layout.add(self._reply.add(result)))
        # A stream may stay open while the user signs in, so the link cannot wait for its end.
        if self._reply.state == "auth-required" and self._reply.notice not in (None, self._shown_notice):
            self._show_notice()

    def __exit__(self, kind: object, *details: object) -> None:
        reply = self._reply
        try:
            self._write(self._layout.add(reply.finish(is_cut_short=kind is not None)))
            self._write(self._layout.finish(reply))
            if reply.notice != self._shown_notice if reply.notice else reply.state in WAITING:
                self._show_notice()
        finally:
            self._writer.close()
        if self._bare_messages > 1:
            warn(f"The agent sent {self._bare_messages} bare messages. A2A allows one, so other clients lose the rest.")

    def _write(self, blocks: Iterable["Block | Heading | Step"]) -> None:
        for block in blocks:
            self._writer.write(block)

    def _show_notice(self) -> None:
        from agentctl.cli.views.reply import draw_notice

        self._shown_notice = self._reply.notice
        self._writer.draw(draw_notice(self._reply), keeps_lines=True)  # It may hold a link to sign in.


class Heading(NamedTuple):
    """What follows belongs to the artifact of this name, or with None, to the reply again."""

    name: str | None


class LiveLayout:
    """Puts a reply's news in an order in which it can be printed and never taken back.

    A card is shown once both it and its placeholder have come, and again if it changes.
    The artifacts of `earlier` turns are shown only if they have changed, or a placeholder names them.
    """

    def __init__(self, earlier: Sequence[Artifact] = ()) -> None:
        self._earlier = {artifact.artifact_id: artifact for artifact in earlier}
        self._held = ""  # This may be the start of a placeholder.
        self._current: str | None = None  # This is the id of the artifact that is being shown.
        self._placed: set[str] = set()
        self._unplaced: dict[str, SenseSpaceCard] = {}
        self._shown: set[str] = set()
        self._replaced: set[str] = set()

    def add(self, news: list[News]) -> Iterator[Block | Heading | Step]:
        for item in news:
            if isinstance(item, Step):
                if item.retraction:  # What follows does not go on from the last line.
                    self._held = ""
                    yield Heading(None)
                yield item
            elif isinstance(item, ArtifactUpdate):
                yield from self._artifact(item)
            elif item.kind == "text":
                yield from self._text(item.text)
            else:
                yield from self._switch_to(None)
                yield item

    def finish(self, reply: Reply) -> Iterator[Block | Heading]:
        cards = [card for name, card in self._unplaced.items() if name not in self._earlier]
        if self._held or cards:
            yield from self._switch_to(None)
        if self._held:
            yield self._held
        yield from cards
        artifacts = {artifact.artifact_id: artifact for artifact in reply.artifacts}
        for artifact in (artifacts[name] for name in artifacts if name in self._replaced):
            yield from (Heading(f"{_name_of(artifact)} (replaced)"), *map(_as_block, artifact.parts))
        yield from map(Unresolved, sorted(self._placed - artifacts.keys()))

    def _text(self, text: str) -> Iterator[Block | Heading]:
        pieces, self._held = split_placeholders(self._held + text)
        for index, piece in enumerate(pieces):
            if index % 2:
                self._placed.add(piece)
            if block := self._unplaced.pop(piece, None) if index % 2 else piece:
                yield from self._switch_to(None)
                yield block

    def _artifact(self, update: ArtifactUpdate) -> Iterator[Block | Heading]:
        artifact, name = update.artifact, update.artifact.artifact_id
        if self._earlier.get(name) != artifact:
            self._earlier.pop(name, None)
        if (card := card_in(artifact)) and name in self._placed:
            yield from self._switch_to(None)
            yield card
        elif card:
            self._unplaced[name] = card
        elif name in self._replaced or (name in self._shown and not update.append):
            self._replaced.add(name)  # It may change many more times, so it is shown again only at the end.
        elif name not in self._earlier:
            self._shown.add(name)
            yield from (*self._switch_to(artifact), *map(_as_block, artifact.parts))

    def _switch_to(self, artifact: Artifact | None) -> list[Heading]:
        before, self._current = self._current, artifact.artifact_id if artifact else None
        return [Heading(_name_of(artifact) if artifact else None)] if before != self._current else []


def _name_of(artifact: Artifact) -> str:
    return artifact.name or artifact.artifact_id


def _as_block(part: Part) -> Block:
    return part.text if part.kind == "text" else part


class PlainWriter:
    """Writes the agent's text as it is, with a line break at the end. Steps go to stderr."""

    def __init__(self) -> None:
        self._is_mid_line = False

    def write(self, block: Block | Heading | Step) -> None:
        if isinstance(block, str):
            self._write_text(block)
        elif isinstance(block, Step):
            self._write_step(block.text.strip())
        elif isinstance(block, Heading):
            self.end_text()
        elif isinstance(block, Part) and block.kind == "data":
            self.end_text()
            self._write_text(printable(json.dumps(block.data, ensure_ascii=False, indent=2)) + "\n")
        else:
            self._draw_block(block)

    def draw(self, drawing: "RenderableType", keeps_lines: bool = False) -> None:
        self.end_text()
        out().print(drawing, soft_wrap=keeps_lines)

    def end_text(self) -> None:
        if self._is_mid_line:
            self._write_text("\n")

    def close(self) -> None:
        self.end_text()

    def _draw_block(self, block: Block) -> None:
        from agentctl.cli.views.reply import draw_block

        self.draw(draw_block(block), keeps_lines=isinstance(block, Part) and block.kind == "file")

    def _write_step(self, text: str) -> None:
        if text:
            note(f"· {text}")

    def _write_text(self, text: str) -> None:
        if text:
            write_bytes(redactor.text(text).encode(errors="replace"))
            self._is_mid_line = not text.endswith("\n")


class MarkdownWriter(PlainWriter):
    """Finished paragraphs are printed for good. Only the last, unfinished one is redrawn."""

    def __init__(self) -> None:
        from rich.live import Live

        super().__init__()
        self._lines: list[str] = []  # These are the lines of the unfinished block.
        self._line: list[str] = []
        self._fence = ""
        self._has_written = False
        self._started = time.monotonic()
        self._live = Live(
            self, console=out(), refresh_per_second=15, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._live.start()

    def __rich_console__(self, console: "Console", options: "ConsoleOptions") -> "RenderResult":
        from rich.segment import Segment, SegmentLines
        from rich.spinner import Spinner

        text = "\n".join([*self._lines, "".join(self._line)])
        if text.strip():
            lines = _lay_out(text[-_LONGEST_PREVIEW:], markdown=len(text) <= _LONGEST_PREVIEW)
            yield SegmentLines(lines[-max(console.height - 2, 1) :], new_lines=True)
        frames = Spinner("line" if options.ascii_only else "dots").frames
        yield Segment(frames[int((time.monotonic() - self._started) * 10) % len(frames)], console.get_style("dim"))

    def end_text(self) -> None:
        self._lines.append("".join(self._line))
        self._line, self._fence = [], ""
        self._print_block()

    def close(self) -> None:
        try:
            self.end_text()
        finally:
            self._live.stop()

    def write(self, block: Block | Heading | Step) -> None:
        if isinstance(block, Heading):
            self.end_text()
            lines = [""] * self._has_written + ([] if block.name is None else [f"artifact {block.name}"])
            for line in lines:
                out().print(safe(line, "blue"))
        elif isinstance(block, Part):
            self._draw_block(block)
        else:
            super().write(block)
        self._has_written = True

    def _write_step(self, text: str) -> None:
        from agentctl.cli.views.reply import draw_step

        if text:  # It goes above the unfinished block, so that no sentence is cut in two.
            out().print(draw_step(text))

    def _write_text(self, text: str) -> None:
        *ends, rest = text.split("\n")
        for end in ends:
            line, self._line = "".join([*self._line, end]), []
            self._add_line(line)
        if rest:
            self._line.append(rest)

    def _add_line(self, line: str) -> None:
        # An indented line may still belong to the list item above it.
        if not self._fence and line[:1].strip() and self._lines and not self._lines[-1].strip() and self._print_block():
            out().print()
        self._lines.append(line)
        if (fence := _FENCE.match(line)) and fence[1].startswith(self._fence):
            self._fence = "" if self._fence else fence[1]

    def _print_block(self) -> bool:
        from rich.segment import SegmentLines

        text, self._lines = "\n".join(self._lines), []
        if text.strip():
            out().print(SegmentLines(_lay_out(text), new_lines=True), end="")
        return bool(text.strip())


def _lay_out(text: str, markdown: bool = True) -> "list[list[Segment]]":
    """Render text as lines, without the blank ones that Rich puts around some blocks."""
    from agentctl.cli.views.reply import draw_block

    lines = out().render_lines(draw_block(text, markdown), pad=False)
    filled = [index for index, line in enumerate(lines) if any(segment.text for segment in line)]
    return lines[filled[0] : filled[-1] + 1] if filled else []
