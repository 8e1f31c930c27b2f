"""The frames pane: a line for each frame, one frame in full, and the capture."""

import msgspec

from agentctl.dev.playground.blocks import MAX_VERBATIM
from agentctl.dev.playground.conversations import caption
from agentctl.dev.playground.recording import Recording, Turn
from agentctl.dev.playground.requests import method_of, request_body, was_streamed
from agentctl.protocol.checks import Finding
from agentctl.protocol.codec import Version
from agentctl.protocol.model import ArtifactUpdate, Event, JsonObject, Message, Part, Task, Token
from agentctl.protocol.sensespace import card_in

_GIST_LENGTH = 160


def lines(turn: Turn, first: int, last: int, version: Version | None) -> list[JsonObject]:
    return [_line(turn, number, version) for number in range(first, min(last, len(turn.events)) + 1)]


def _line(turn: Turn, number: int, version: Version | None) -> JsonObject:
    received = turn.received
    if number == 0:
        gist = f"{method_of(received, version)}  {caption(received.message.parts)}"
        return {"kind": "request", "gist": gist, "time": received.timestamp // 1000}
    event = turn.events[number - 1]
    kind, gist = _describe(event)
    status, origin = getattr(event, "status", None), getattr(event, "origin", None)
    moment = getattr(status or event, "timestamp", None)
    severities = {finding.severity for at, finding in turn.findings if at == number}
    return {
        "kind": kind,
        "gist": gist[:_GIST_LENGTH],
        "elapsed": moment and max(0, moment - received.timestamp) / 1000,
        "place": origin and f"{origin.file}:{origin.line}",
        "severity": min(severities, default=None),  # "error" comes before "warning"
    }


def _describe(event: Event | Task | Message) -> tuple[str, str]:
    if isinstance(event, Token):
        return "text", _compact(event.text[:_GIST_LENGTH])
    if isinstance(event, Task):
        return "task", event.id
    if isinstance(event, Message):
        return "message", _gist(event.parts)
    if isinstance(event, ArtifactUpdate):
        artifact = event.artifact
        if card := card_in(artifact):
            return "card", f"{card.type} {_compact(card.payload)}"
        kind = "chunk" if event.append or event.last_chunk is False else "artifact"
        return kind, " ".join(dict.fromkeys(filter(None, [artifact.name, _gist(artifact.parts)])))
    state, message = event.status.state, event.status.message
    if state == "working" and message and message.parts:
        return message.parts[0].kind, _gist(message.parts)
    if state == "working" and (metadata := event.metadata or (message and message.metadata)):
        return "metadata", _compact(metadata)
    return "status", f"{state} {_gist(message.parts) if message else ''}".strip()


def _compact(value: object) -> str:
    return msgspec.json.encode(value)[: 4 * _GIST_LENGTH].decode(errors="ignore")


def _gist(parts: list[Part]) -> str:
    def of(part: Part) -> str:
        if part.kind == "file":
            return part.filename or part.url or part.media_type or "file"
        return _compact(part.data if part.kind == "data" else part.text[:_GIST_LENGTH])

    return " ".join(map(of, parts[:5]))


def exact_bytes(recording: Recording, turn: Turn, number: int, version: Version | None) -> bytes:
    return recording.frame(turn, number, version).data if number else request_body(turn.received, version)


def bytes_view(data: bytes) -> JsonObject:
    """Of a large frame, only its start."""
    if len(data) > MAX_VERBATIM:
        return {"size": len(data), "exact": data[:MAX_VERBATIM].decode(errors="ignore"), "isCut": True}
    document = data.decode().removeprefix("\ufeff").removeprefix("data: ")
    return {"size": len(data), "exact": data.decode(), "indented": msgspec.json.format(document)}


def finding_view(finding: Finding) -> JsonObject:
    return {name: getattr(finding, name) for name in ("name", "severity", "path", "cause", "fix")}


def detail(recording: Recording, turn: Turn, number: int, version: Version | None) -> JsonObject:
    return (
        _line(turn, number, version)
        | bytes_view(exact_bytes(recording, turn, number, version))
        | {
            "origin": getattr(turn.events[number - 1], "origin", None) if number else None,
            "findings": [finding_view(finding) for at, finding in turn.findings if at == number],
            "words": next(filter(None, (passage.words_of(number) for passage in turn.passages)), None),
            "caveat": _caveat(turn, number, version),
        }
    )


def _caveat(turn: Turn, number: int, version: Version | None) -> str | None:
    """Why these bytes are not the ones that crossed the wire."""
    if number > (turn.sent or number):
        return "This came after the stream had closed, so only a subscriber got it."
    if version not in (None, turn.received.version):
        return f"The client spoke {turn.received.version}. This is the same in {version}."
    if number and not was_streamed(turn.received):
        return "The client did not stream, and got one answer. A streaming client would have got this frame."
    return None


def capture(recordings: list[Recording], version: Version | None) -> bytes:
    """Every stream of a conversation, task by task, as `agentctl inspect` reads them."""
    return b"".join(
        frame.data
        for recording in recordings
        for turn in recording.turns
        for frame in recording.frames(turn, 1, turn.sent or len(turn.events), version)
    )
