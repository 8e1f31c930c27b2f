"""Checking bytes that came from elsewhere: a capture, or a running agent's responses."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agentctl.checks.agent_card import check_card
from agentctl.checks.checker import Checker
from agentctl.checks.fields import INVALID_FIELD, MISSING_FIELD
from agentctl.checks.finding import Finding, Place, Problem, quote, rule
from agentctl.checks.stream import Asked
from agentctl.checks.wire import AGENT_ERROR, Decoded, decode
from agentctl.protocol.model import TERMINAL, WAITING, JsonObject, Message, Result, Task, Version, task_id_of
from agentctl.protocol.wire.capture import Boundary, CaptureReader, Document, Head, Piece, Stray
from agentctl.protocol.wire.versions import CODECS, is_streaming

NO_FRAMES = rule("no-frames", "error", "Nothing in the input is a frame or a card.")
STRAY_TEXT = rule("stray-text", "warning", "A line among the frames is neither SSE nor JSON.")
CONTENT_TYPE = rule("content-type", "error", "Events are sent with another Content-Type than text/event-stream.")


class Reading(NamedTuple):
    """A frame or a card and its findings. With no `data`, findings alone, such as those at a stream's end."""

    findings: list[Finding]
    data: bytes = b""  # This is the JSON as it came.
    number: int | None = None
    result: Result | None = None  # None for a card, an error or an unreadable frame
    version: Version | None = None
    turn: int = 1
    at: float | None = None  # This is in seconds since the request.
    card: JsonObject | None = None


class CaptureChecker:
    """Feed it chunks, then close it. It finds the turns of a capture itself, unless `expect` announces each."""

    def __init__(self, partial: bool = False) -> None:
        self._checker = Checker(partial)
        self._reader = CaptureReader()
        self._turn = 1
        self._has_read = False
        self._head: Head | None = None
        self._stray: bytes | None = None
        self._boundary: Boundary | None = None

    @property
    def frames(self) -> int:
        return self._checker.frames

    @property
    def has_whole_answer(self) -> bool:
        """Whether the response has given its closing event, or its one document."""
        stream = self._checker.stream
        return stream.is_over if stream.has_events else stream.frames > 0

    @property
    def _is_live(self) -> bool:
        return self._checker.stream.is_live

    def expect(self, asked: Asked, head: Head) -> None:
        """Start a live response. All that is fed until the next `close` answers `asked`."""
        self._begin(asked)
        self._head = head
        self._checker.stream.is_live = True
        self._checker.stream.is_labelled_sse = head.status < 300 and "text/event-stream" in head.content_type.lower()

    def feed(self, chunk: bytes, at: float | None = None) -> Iterator[Reading]:
        """Check the frames that a chunk completes. Raises AgentctlError for a frame past the size limit."""
        return self._read(self._reader.feed(chunk), at)

    def close(self, at: float | None = None) -> Iterator[Reading]:
        yield from self._read(self._reader.close(), at)
        findings = self._end()
        head, stray = self._head, self._stray
        if not (self._has_read or findings):
            findings += self._checker.report(NO_FRAMES, _why_no_frames(head, stray), Place())
        elif self._has_read and stray and not (head and head.status >= 300):
            cause = f"The line {quote(stray.decode(errors='replace'))} is neither SSE nor JSON, and was passed over."
            findings += self._checker.report(STRAY_TEXT, Problem(cause, "Keep logs out of the stream."), Place())
        self._has_read, self._head, self._stray = False, None, None
        if findings:
            yield Reading(findings, turn=self._turn)

    def _begin(self, asked: Asked | None = None) -> None:
        self._turn += self._checker.stream.frames > 0
        self._checker.begin_stream(asked=asked)
        self._checker.stream.has_events = False

    def _end(self) -> list[Finding]:
        boundary, self._boundary = self._boundary, None
        findings = [] if boundary and boundary.is_cut else self._checker.end_stream()
        if self._head and self._head.status >= 400 and self._checker.stream.ended_by != "error":
            cause = f"The server answered with HTTP {self._head.status}."
            problem = Problem(cause, "Check the URL and the credentials, then the server's log.", key=cause)
            findings += self._checker.report(AGENT_ERROR, problem, Place())
        return findings

    def _next_turn(self, asked: Asked | None = None) -> Iterator[Reading]:
        if findings := self._end():
            yield Reading(findings, turn=self._turn)
        self._head = None
        self._begin(asked)

    def _read(self, pieces: Iterable[Piece], at: float | None) -> Iterator[Reading]:
        for piece in pieces:
            if type(piece) is Document:
                stream = self._checker.stream
                frame = decode(piece.data, piece.is_event, stream.version, self._is_live, stream.wire)
                if frame.kind == "unreadable" and self._stray and not (self._has_read or piece.is_event):
                    continue  # These are only braces in a web page or a log.
                self._has_read = True
                if frame.kind == "card":
                    yield Reading(check_card(frame.document), piece.data, turn=self._turn, card=frame.document)
                elif frame.kind == "request" and not self._is_live:
                    yield from self._next_turn(_asked_in(frame))
                else:
                    if stream.frames and not self._is_live and (self._boundary or self._starts_turn(frame)):
                        yield from self._next_turn()
                        frame = decode(piece.data, piece.is_event, None)
                    yield self._check(frame, piece, at)
            elif type(piece) is Stray:
                self._stray = self._stray or piece.line
            elif type(piece) is Boundary and not self._is_live:
                self._boundary = piece
            elif type(piece) is Head and not self._is_live:
                if self._checker.stream.frames:
                    yield from self._next_turn()
                self._head = piece

    def _starts_turn(self, frame: Decoded) -> bool:
        """Return whether a frame starts another response. A file does not mark where one ends."""
        stream, result = self._checker.stream, frame.result
        is_new_request = frame.request_id != stream.request_id
        is_at_rest = stream.ended_by or (stream.frames == 1 and (stream.task.state in WAITING or not stream.has_events))
        if not (is_at_rest or type(result) is Task):
            return False
        if result is None:
            return is_new_request and frame.request_id is not None
        is_new_task = task_id_of(result) != stream.task.id
        if not stream.ended_by:
            return is_new_request or (is_new_task and type(result) is Task)
        if is_new_request or is_new_task or stream.ended_by == "error":
            return True
        if type(result) is Task:
            return result.status.state != stream.ended_by or stream.ended_by not in TERMINAL
        if type(result) is Message and stream.ended_by == "message":
            return True
        return stream.ended_by == "input-required"

    def _check(self, frame: Decoded, document: Document, at: float | None) -> Reading:
        checker, stream = self._checker, self._checker.stream
        checker.frames += 1
        stream.place = Place(checker.frames, frame.path)
        findings = checker.run(document) if document.flaw or not document.is_event else []
        if not stream.frames:
            findings += self._check_opening(frame, document)
        for broken, problem in frame.faults:
            findings += checker.report(broken, problem, Place(checker.frames))
        stream.has_events |= document.is_event
        stream.may_have_ended = frame.final or frame.kind == "unreadable"
        stream.task.has_gaps |= frame.has_gaps or frame.kind == "unreadable"
        stream.version = stream.version or frame.version
        stream.wire = "0.3-rest" if frame.is_old_rest and not self._is_live else stream.wire
        if stream.request_id is None:
            stream.request_id = frame.request_id
        if at is not None:
            stream.timing.add(at, frame.result)
        if frame.result:
            findings += checker.run(frame) + checker.take(frame.result)
        else:
            stream.frames += 1
            stream.ended_by = "error" if frame.kind == "error" else stream.ended_by
        return Reading(findings, document.data, checker.frames, frame.result, frame.version, self._turn, at)

    def _check_opening(self, frame: Decoded, document: Document) -> Iterator[Finding]:
        head, report = self._head, self._checker.report
        if head and document.is_event and "text/event-stream" not in head.content_type.lower():
            cause = f"The events come with the Content-Type {quote(head.content_type)}, so clients refuse them."
            if head.content_type or self._is_live:
                yield from report(CONTENT_TYPE, Problem(cause, "Send Content-Type: text/event-stream."), Place())
        is_rest, has_envelope = (self._checker.stream.wire or "").endswith("rest"), frame.path.startswith("result")
        if self._is_live and frame.result and is_rest and has_envelope:
            problem = Problem("The frame has a JSON-RPC envelope, and HTTP+JSON has none.", "Send the result alone.")
            yield from report(INVALID_FIELD, problem, Place(self._checker.frames))
        elif self._is_live and frame.result and not (is_rest or has_envelope):
            problem = Problem("The frame has no JSON-RPC envelope.", 'Send {"jsonrpc", "id", "result"}.', "result")
            yield from report(MISSING_FIELD, problem, Place(self._checker.frames))


def _asked_in(request: Decoded) -> Asked | None:
    for version, codec in CODECS.items():
        match request.document:
            case {"method": str(method), "params": dict(params)} if method in codec.methods:
                message = params.get("message")
                is_new_task = isinstance(message, dict) and not message.get("taskId")
                return Asked(version, request.request_id, is_new_task, is_streaming(request.document))
    return None


def _why_no_frames(head: Head | None, stray: bytes | None) -> Problem:
    fix = "Give server-sent events, JSON Lines or a JSON document."
    if head and 300 <= head.status < 400:
        return Problem(f"The response is a redirect (HTTP {head.status}).", "Follow it, as `curl -L` does.")
    if stray is None:
        return Problem("There are no frames: the response is empty.", fix)
    if stray.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\x00a\x00" in stray:
        return Problem("This is UTF-16 text, as PowerShell's `>` writes it.", "Save it as UTF-8.")
    if stray.startswith(b"\x1f\x8b"):
        return Problem("This is compressed with gzip.", "Unpack it first, or capture with `curl --compressed`.")
    what = "a web page" if stray.startswith(b"<") else "not A2A"
    return Problem(f"No frame was understood. This is {what}: it starts {quote(stray.decode(errors='replace'))}.", fix)
