"""Server-sent events, line by line. Two common slips are read as they were meant, and named."""

from typing import Literal, NamedTuple

import msgspec

Flaw = Literal["no blank line", "no data prefix"]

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
        self.size = 0  # of the event so far, and 0 between events
        self._data = bytearray()
        self._lines = 0
        self._flaw: Flaw | None = None

    def is_whole(self) -> bool:
        return self._lines == 1 and is_json(bytes(self._data))

    def add(self, line: bytes) -> Document | None:
        """Take a line without its ending, and give the event that it ends, if any."""
        if not line or line.isspace():
            return self.finish()
        ended = None
        if line.startswith(b"data:") or line == b"data":
            line = line[5:].removeprefix(b" ")
            if line and self.is_whole():
                self._flaw = "no blank line"
                ended = self.finish()
        elif is_field(line):
            return None
        else:
            self._flaw = "no data prefix"
        self._data += line
        self._data += b"\n"
        self._lines += 1
        self.size = len(self._data)
        return ended

    def finish(self) -> Document | None:
        data, flaw = bytes(self._data).strip(), self._flaw
        self._data.clear()
        self.size = self._lines = 0
        self._flaw = None
        return Document(data, True, flaw) if data else None
