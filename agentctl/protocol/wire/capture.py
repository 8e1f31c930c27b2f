"""Splitting a response, or a file of them, into frames: SSE, JSON in any layout, and `curl -i` headers, in any mix."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from agentctl.errors import InvalidAnswerError

Flaw = Literal["no blank line", "no last blank line", "space on blank line", "no data prefix"]

_OTHER_FIELDS = (b":", b"event:", b"id:", b"retry:")
_skip_json = msgspec.json.Decoder(msgspec.Raw).decode


class Document(NamedTuple):
    """What should be the JSON of one frame."""

    data: bytes
    is_event: bool = False
    flaw: Flaw | None = None


def is_json(data: bytes) -> bool:
    try:
        _skip_json(data)
    except (ValueError, RecursionError):
        return False
    return True


def is_field(line: bytes) -> bool:
    return line.startswith((b"data:", *_OTHER_FIELDS)) or line in (b"data", b"event", b"id")


class EventParser:
    """Gathers the data of one event at a time. Its other fields mean nothing in A2A."""

    def __init__(self) -> None:
        self.size = 0  # This is the size of the event so far, and 0 between events.
        self._data = bytearray()
        self._lines = 0
        self._flaw: Flaw | None = None
        self._has_space = False  # The last line held only white space, and may have been meant as the blank one.

    def is_whole(self) -> bool:
        return self._has_space or (self._lines == 1 and is_json(bytes(self._data)))

    def add(self, line: bytes) -> Document | None:
        """Take a line without its ending, and give the event that it ends, if any."""
        if not line:
            return self.finish()
        if line.isspace():
            self._has_space = True
            return None
        ended = None
        if line.startswith(b"data:") or line == b"data":
            line = line[5:].removeprefix(b" ")
            if line and self.is_whole():
                ended = self.finish("no blank line")
        elif is_field(line):
            return None
        else:
            self._flaw = "no data prefix"
        self._data += line
        self._data += b"\n"
        self._lines += 1
        self.size = len(self._data)
        return ended

    def finish(self, early: Flaw | None = None) -> Document | None:
        """Return the event so far. `early` is its flaw, if something other than a blank line ends it."""
        data, flaw = bytes(self._data).strip(), self._flaw
        if early and not flaw and is_json(data):
            flaw = "space on blank line" if self._has_space else early
        self._data.clear()
        self.size = self._lines = 0
        self._flaw, self._has_space = None, False
        return Document(data, True, flaw) if data else None


MAX_FRAME_BYTES = 64 * 2**20
_SHORT_LINE = 2**16  # A line of JSON up to this long is tried whole, which is quicker than scanning it.

# An array's own punctuation is passed over, so its items are read one by one, like JSON Lines.
_GAP = re.compile(rb"(?:[\s,\[\]]|\xef\xbb\xbf)*+")
_STATUS_LINE = re.compile(rb"HTTP/[\d.]+ (\d{3})\b")
_HEADER = re.compile(rb"(?!data:)([\w-]+):(.*)")
_IN_STRING = rb'(?:[^"\\\n]++|\\.)*+'
_STRING_REST = re.compile(_IN_STRING, re.DOTALL)
_TO_BRACE = re.compile(rb'(?:[^"{}]++|"%b")*+' % _IN_STRING, re.DOTALL)
_NEWLINE, _RETURN, _QUOTE, _BACKSLASH, _OPEN = b'\n\r"\\{'
_USUAL_EVENT = re.compile(rb"data: (\{.*+)(?<=\})\n\n")  # Nearly every frame looks like this.


class Head(NamedTuple):
    """The start of an HTTP response."""

    status: int
    content_type: str = ""


class Stray(NamedTuple):
    """A line that belongs to no frame."""

    line: bytes


class Boundary(NamedTuple):
    """The end of a stream, which a capture marks with a comment where its frames do not show it."""

    is_cut: bool  # The stream had not ended, and that is not the agent's fault.


ENDS_HERE = b": agentctl: this stream ends here"
CUT_HERE = b": agentctl: the rest of this stream was not captured"

Piece = Document | Head | Stray | Boundary


class _ObjectScanner:
    """Finds where a JSON object ends, without parsing it or reading any byte twice."""

    def __init__(self) -> None:
        self._scanned = self._depth = 0
        self._in_string = self._has_many_lines = False

    def end_in(self, buffer: bytearray, start: int) -> int | None:
        at, size = start + self._scanned, len(buffer)
        while True:
            at = (_STRING_REST if self._in_string else _TO_BRACE).match(buffer, at).end()  # type: ignore[union-attr]
            if at == size or buffer[at] == _BACKSLASH:
                self._scanned = at - start
                return None
            byte = buffer[at]
            # A line of JSON Lines that was cut short must not swallow the lines after it.
            if byte == _NEWLINE and self._is_first_line(buffer, start, at):
                return at
            if byte == _OPEN and at > start and buffer[at - 1] == _NEWLINE:
                is_item = buffer[at - 2 : at - 1] == b"["
                if self._is_first_line(buffer, start, at - 1) and not is_item:
                    return at
            at += 1
            if byte in (_QUOTE, _NEWLINE):
                self._in_string = not self._in_string
            else:
                self._depth += 1 if byte == _OPEN else -1
                if not self._depth:
                    return at

    def _is_first_line(self, buffer: bytearray, start: int, newline: int) -> bool:
        is_first = not self._has_many_lines and buffer.find(b"\n", start) == newline
        self._has_many_lines = True
        return is_first


class CaptureReader:
    """Any split of the same bytes into chunks gives the same pieces. It holds one frame at a time."""

    def __init__(self, limit: int = MAX_FRAME_BYTES) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._searched = 0  # This much of the buffer holds no line ending.
        self._after_cr = False
        self._events = EventParser()
        self._object: _ObjectScanner | None = None
        self._head: Head | None = None

    def feed(self, chunk: bytes) -> Iterator[Piece]:
        """Give the pieces that a chunk completes. Raises InvalidAnswerError for a frame past the limit."""
        if self._after_cr or _RETURN in chunk:  # JSON holds no raw CR but as white space.
            is_split_crlf = self._after_cr and chunk.startswith(b"\n")
            self._after_cr = chunk.endswith(b"\r") if chunk else self._after_cr
            chunk = chunk[is_split_crlf:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._buffer += chunk
        return self._drain()

    def close(self) -> Iterator[Piece]:
        if self._buffer:
            self._buffer += b"\n"
            yield from self._drain()
        if last := self._events.finish("no last blank line"):
            yield last
        self._buffer += b"\n\n"
        yield from self._drain()
        if self._object:
            yield Document(bytes(self._buffer).strip())
        self._buffer.clear()
        self._object, self._after_cr = None, False

    def _drain(self) -> Iterator[Piece]:
        buffer, at = self._buffer, 0
        searched, self._searched = self._searched, 0
        while at < len(buffer):
            if self._object:
                if (end := self._object.end_in(buffer, at)) is None:
                    break
                self._check_size(end - at)
                yield Document(bytes(buffer[at:end]).rstrip())
                self._object, at = None, end
                continue
            is_between = not (self._events.size or self._head)
            if is_between and at >= searched and (usual := _USUAL_EVENT.match(buffer, at)):
                self._check_size(usual.end(1) - at)
                yield Document(bytes(usual[1]), True)
                at = usual.end()
                continue
            if is_between:
                at = _GAP.match(buffer, at).end()  # type: ignore[union-attr]
                if buffer.startswith(b"{", at):
                    end = buffer.find(b"\n", at, at + _SHORT_LINE) if not at or buffer[at - 1] == _NEWLINE else -1
                    if end > 0 and is_json(line := bytes(buffer[at:end]).rstrip(b", \t")):
                        self._check_size(len(line))
                        yield Document(line)
                        at = end
                    else:
                        self._object = _ObjectScanner()
                    continue
            end = buffer.find(b"\n", at if at > searched else searched)
            self._check_size(end - at + self._events.size)
            if end < 0:
                self._searched = len(buffer) - at
                break
            piece, is_used = self._read_line(bytes(buffer[at:end]))
            if piece:
                yield piece
            at = end + 1 if is_used else at
        del buffer[:at]
        self._check_size(len(buffer) + self._events.size)

    def _read_line(self, line: bytes) -> tuple[Piece | None, bool]:
        """Return the piece that a line ends, and False if the line starts the next piece and must be read again."""
        if head := self._head:
            if not (header := _HEADER.match(line)):
                self._head = None
                return head, False
            if header[1].lower() == b"content-type":
                self._head = Head(head.status, header[2].strip().decode("latin-1"))
        elif self._events.size:
            if line.strip() and not is_field(line) and (_STATUS_LINE.match(line) or self._events.is_whole()):
                return self._events.finish(), False
            return self._events.add(line), True
        elif line in (ENDS_HERE, CUT_HERE):
            return Boundary(line == CUT_HERE), True
        elif is_field(line):
            return self._events.add(line), True
        elif status := _STATUS_LINE.match(line):
            self._head = Head(int(status[1]))
        else:
            return Stray(line[:200]), True
        return None, True

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            cause = f"A frame is larger than the limit of {self._limit / 2**20:g} MiB."
            raise InvalidAnswerError(cause, "The agent should send large content in chunks, or as a link.")
