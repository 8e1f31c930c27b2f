"""The frames pane: a line for each frame, one frame in full, and the capture."""

from contextlib import suppress

import msgspec

from agentctl.checks import Finding
from agentctl.playground.blocks import MAX_VERBATIM
from agentctl.playground.recording import Recording, TurnView
from agentctl.playground.requests import method_of, request_body, was_streamed
from agentctl.protocol.errors import error_of
from agentctl.protocol.model import JsonObject, Message, Streamed, Task, Wire
from agentctl.protocol.wire.capture import CUT_HERE, ENDS_HERE
from agentctl.protocol.wire.versions import WIRES
from agentctl.transcript.summary import Summary, summarize, summarize_parts

_SUMMARY_LENGTH = 160


def lines(turn: TurnView, first: int, last: int, version: Wire | None) -> list[JsonObject]:
    return [_line(turn, number, version) for number in range(first, min(last, len(turn.recorded)) + 1)]


def _event(turn: TurnView, number: int) -> Streamed | None:
    """Return the event of a frame, or None for the request and the opening Task."""
    index = number - 1 - turn.recorded.has_task
    return turn.recorded.events[index] if index >= 0 else None


def _line(turn: TurnView, number: int, version: Wire | None) -> JsonObject:
    received, event = turn.received, _event(turn, number)
    if number == 0:
        summary = f"{method_of(received, version)}  {summarize_parts(received.message.parts)}"
        return {"kind": "request", "summary": summary[:_SUMMARY_LENGTH], "time": received.timestamp // 1000}
    kind, text, card_type = summarize(event, quoted=True) if event else Summary("task", received.message.task_id or "")
    text = event.id if isinstance(event, Task) else text
    status, origin = getattr(event, "status", None), getattr(event, "origin", None)
    label = status.state if status and kind == "status" else card_type
    moment = getattr(status or event or received, "timestamp", None)
    moment = turn.recorded.captured[number - 1].timestamp if turn.recorded.captured else moment
    kind, label = ("error", "") if error_of(event) else (kind, label)
    severities = {finding.severity for at, finding in turn.findings if at == number}
    return {
        "kind": kind,
        "summary": f"{label} {text}".strip()[:_SUMMARY_LENGTH].replace("\n", "\\n"),
        "elapsed": moment and max(0, moment - received.timestamp) / 1000,
        "place": origin and f"{origin.file}:{origin.line}",
        "isUnsent": number > (turn.recorded.broken_at or turn.recorded.sent or number),
        "severity": min(severities, default=None),  # "error" sorts before "warning".
    }


def exact_bytes(turn: TurnView, number: int, version: Wire | None) -> bytes:
    return turn.recorded.frames(version, number - 1, number)[0].data if number else request_body(turn.received, version)


def bytes_view(data: bytes) -> JsonObject:
    """Return what the page shows of a frame's bytes, which is only the start of a large one."""
    if len(data) > MAX_VERBATIM:
        return {"size": len(data), "exact": data[:MAX_VERBATIM].decode(errors="ignore"), "isCut": True}
    frame = data.decode().removeprefix("\ufeff").removeprefix("event: error\n")
    document = frame.removeprefix("data: ").replace("\ndata: ", "\n")
    with suppress(msgspec.DecodeError, RecursionError):  # Another server's frame may be anything.
        document = msgspec.json.format(document)
    return {"size": len(data), "exact": data.decode(), "indented": document}


def finding_view(finding: Finding) -> JsonObject:
    return {name: getattr(finding, name) for name in ("name", "severity", "path", "cause", "fix")}


def detail(turn: TurnView, number: int, version: Wire | None) -> JsonObject:
    return (
        _line(turn, number, version)
        | bytes_view(exact_bytes(turn, number, version))
        | {
            "origin": getattr(_event(turn, number), "origin", None),
            "findings": [finding_view(finding) for at, finding in turn.findings if at == number],
            "words": next(filter(None, (passage.words_of(number) for passage in turn.passages)), None),
            "caveat": _caveat(turn, number, version),
        }
    )


def _caveat(turn: TurnView, number: int, version: Wire | None) -> str | None:
    """Return why these bytes are not the ones that crossed the wire, or None if they are."""
    if number > (turn.recorded.broken_at or number):
        return "The stream had broken before this, because its process stopped. Only a later subscriber could get it."
    if number > (turn.recorded.sent or number):
        return "This came after the stream had closed, so only a subscriber got it."
    if version not in (None, turn.received.version):
        spoken, shown = WIRES[turn.received.version], WIRES[version or "0.3"]
        return f"The client spoke {spoken.label}. This is the same in {shown.label}."
    if number and not was_streamed(turn.received) and turn.received.is_captured:
        return "The client did not stream, and got this JSON as the whole answer."
    if number and not was_streamed(turn.received):
        return "The client did not stream, and got one answer. A streaming client would have got this frame."
    return None


def capture(recordings: list[Recording], version: Wire | None) -> bytes:
    """Return every stream of a conversation, task by task, as `agentctl inspect` reads them."""
    pieces = []
    for turn in (turn for recording in recordings for turn in recording.log.turns):
        frames = turn.frames(version, stop=turn.broken_at or turn.sent)
        pieces += [frame.data for frame in frames]
        if turn.broken_at or turn.sent is None:
            pieces.append(CUT_HERE + b"\n\n")
        elif frames and isinstance(frames[-1].result, Message):  # Another Message would look like more of it.
            pieces.append(ENDS_HERE + b"\n\n")
    return b"".join(pieces)
