"""A replay's result as lines of text. The terminal colours them, and pytest shows them as they are."""

from collections.abc import Iterator
from typing import Literal

from agentctl.protocol.model import Origin
from agentctl.replay.differences import Change, Mark
from agentctl.replay.player import Replayed, TurnResult

Role = Literal["heading", "label", "place", "source", "problem"] | Mark
Line = list[tuple[Role, str]]

_BRACKETS = {"removed": "[-{}-]", "added": "{{+{}+}}"}
_MAX_CHANGES = 50
_MAX_PIECE = 2000


def lines_of(result: TurnResult, with_source: bool = False) -> Iterator[Line]:
    """Give a turn's heading, and then what differs in it."""
    yield [("heading", f"Turn {result.number}"), ("same", f"  {result.message[:100]}")]
    for change in result.changes[:_MAX_CHANGES]:
        yield from _place(f"{change.kind} {change.name}".strip(), change.origin, with_source)
        yield from _words(change)
    if len(result.changes) > _MAX_CHANGES:
        yield [("place", f"  … and {len(result.changes) - _MAX_CHANGES:,} more changes")]
    for call in result.missing:
        yield from _place(f"{call.kind} {call.key!r}", call.origin, with_source)
        remedy = (
            "A replay never calls once(), so hold the conversation again."
            if call.kind == "once"
            else "--live calls it."
        )
        yield [("problem", f"    The record lacks this call, so the turn stopped here. {remedy}")]
    if result.not_sent:
        yield [("problem", f"  Not played. {result.not_sent}")]
    for line in (result.traceback or "").splitlines():
        yield [("place", f"    {line}")]


def _place(label: str, origin: Origin | None, with_source: bool) -> Iterator[Line]:
    yield [("label", f"  {label}"), ("place", f"  {origin.file}:{origin.line}" if origin and origin.file else "")]
    for line in origin.source.splitlines() if origin and with_source else ():
        yield [("place", "    │ "), ("source", line)]


def _words(change: Change) -> Iterator[Line]:
    line: Line = [("same", "    ")]
    for mark, text in change.words:
        text = text if len(text) <= _MAX_PIECE else f"{text[:_MAX_PIECE]}… ({len(text) - _MAX_PIECE:,} more characters)"
        # A change in white space alone must show.
        first, *others = (text if mark == "same" or text.strip() else text.replace("\n", "\\n\n")).split("\n")
        line.append((mark, first))
        for other in others:
            yield line
            line = [("same", "    "), (mark, other)]
    yield line


def plain(line: Line) -> str:
    """Return a line with its edits marked as `git diff --word-diff` marks them."""
    return "".join(_BRACKETS.get(role, "{}").format(text) for role, text in line if text).rstrip()


def verdict(replayed: Replayed) -> str:
    total, differing = len(replayed.results), sum(result.differs for result in replayed.results)
    if not differing:
        every = "Both" if total == 2 else f"All {total:,}"
        return "The turn is the same." if total == 1 else f"{every} turns are the same."
    return "The turn differs." if total == 1 else f"{differing:,} of {total:,} turns differ{'s' * (differing == 1)}."


def as_text(replayed: Replayed) -> str:
    lines = [plain(line) for result in replayed.results if result.differs for line in [*lines_of(result), []]]
    return "\n".join([*lines, verdict(replayed)])
