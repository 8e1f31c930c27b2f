"""How a log becomes rows: JSON lines, compressed if they are long, with large files left out."""

import zlib
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from agentctl.protocol.log import Effect, Entry, Received, is_result, parts_in
from agentctl.protocol.model import ArtifactUpdate, Message, Part, Record, Token
from agentctl.store.records import damaged, decode, encode

# A row may have a mark, by which it can be found without reading the log. The last two end in a digest.
RESULT, DELEGATE, REPLY, ONCE = "result", "delegate", "reply ", "once "

_LARGEST_INLINE_FILE = 1024
_COMPRESS_FROM = 1024
_SMALL_ROW_BYTES = 2**12  # A slow stream writes many rows of less than this, and they are merged later.
_MERGED_BYTES = 2**13
_FEWEST_TO_MERGE = 4

_decode_lines = msgspec.json.Decoder(Entry).decode_lines


class Lines(Record):
    """Entries that were added together."""

    text: bytes
    length: int
    mark: str | None = None
    stands_alone: bool = False  # It gets a row of its own, so that a reader who wants its mark reads no more.
    files: dict[str, bytes] | None = None  # These were left out of the text, and go by key.


class LogRow(NamedTuple):
    until: int  # This is the position after its last entry.
    entries: bytes
    mark: str | None


def pack(document: bytes) -> bytes:
    return zlib.compress(document, 1) if len(document) >= _COMPRESS_FROM else document


def _unpack(task_id: str, stored: bytes) -> bytes:
    try:
        return stored if stored[:1] == b"{" else zlib.decompress(stored)
    except (zlib.error, TypeError):
        raise damaged(task_id) from None


def decode_entries(task_id: str, stored: bytes) -> list[Entry]:
    try:
        return _decode_lines(_unpack(task_id, stored))
    except (msgspec.MsgspecError, UnicodeDecodeError):
        raise damaged(task_id) from None


def decode_packed(task_id: str, stored: bytes, kind: type[Any]) -> Any:
    return decode(task_id, _unpack(task_id, stored), kind)


def _digest(*pieces: bytes) -> str:
    from hashlib import sha256

    digest = sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()[:32]


def reply_mark(message: Message) -> str:
    """Return the mark that a reply shares with a retry of it."""
    parts = [(replace(part, raw=None), zlib.crc32(part.raw or b"")) for part in message.parts]
    return REPLY + _digest(msgspec.json.encode([message.message_id, parts], order="sorted"))


def once_mark(key: str) -> str:
    return ONCE + _digest(key.encode())


def encode_entries(entries: Sequence[Entry], position: int, caller: str) -> Lines:
    """Encode the entries that go at `position` in the log of one of this caller's tasks."""
    if len(entries) == 1 and type(entries[0]) is Token:
        return Lines(encode(entries[0]), 1)
    lines, mark, stands_alone = [], None, False
    files: dict[str, bytes] = {}
    for entry in entries:
        if type(entry) is not Token:
            if type(entry) is Received and position:
                mark, stands_alone = reply_mark(entry.message), True
            elif type(entry) is Effect and entry.kind == "once":
                mark, stands_alone = once_mark(entry.key), True
            elif type(entry) is Effect and entry.kind == "delegate":
                mark, stands_alone = DELEGATE, True
            elif is_result(entry):
                mark, stands_alone = RESULT, stands_alone or (type(entry) is ArtifactUpdate and not entry.append)
            entry = _without_files(entry, caller, files)
        lines.append(encode(entry))
    return Lines(b"\n".join(lines), len(entries), mark, stands_alone, files)


def _without_files(entry: Entry, caller: str, files: dict[str, bytes]) -> Entry:
    """Return an entry whose large files have been moved to `files`."""
    if type(entry) is Received and len(request := entry.request or "") > 8 * _LARGEST_INLINE_FILE:
        entry = replace(entry, request=None, stored_request=_keep(request.encode(), caller, files))
    if _large_files(entry):
        for part in _large_files(entry := deepcopy(entry)):
            part.stored, part.raw = _keep(part.raw or b"", caller, files), None
    return entry


def _large_files(entry: Entry) -> list[Part]:
    return [part for part in parts_in(entry) if part.raw and len(part.raw) > _LARGEST_INLINE_FILE]


def _keep(content: bytes, caller: str, files: dict[str, bytes]) -> str:
    # Callers share no files, or the time that an upload takes would tell one what another has sent.
    files[key := _digest(encode(caller), content)] = content
    return key


def _joined(run: Sequence[Lines]) -> Lines:
    if len(run) == 1:
        return run[0]
    mark = RESULT if RESULT in [lines.mark for lines in run] else None
    return Lines(b"\n".join([lines.text for lines in run]), sum([lines.length for lines in run]), mark)


class RowMaker:
    """Makes the rows of one log, commit by commit, from the position `end` on."""

    def __init__(self, end: int) -> None:
        self._end = end
        self._small: list[Lines] = []  # These are the newest rows.
        self._small_bytes = 0

    def rows(self, added: Iterable[Lines], ends_turn: bool) -> tuple[int | None, list[LogRow]]:
        """Return the rows to insert. If the first merges earlier rows, also return the position where those start."""
        runs: list[list[Lines]] = []
        for lines in added:
            if runs and not (lines.stands_alone or runs[-1][0].stands_alone):
                runs[-1].append(lines)
            else:
                runs.append([lines])
        new, start, rows = list(map(_joined, runs)), None, []
        stays_small = len(new) == 1 and len(new[0].text) < _SMALL_ROW_BYTES and not (new[0].stands_alone or ends_turn)
        if new and (not stays_small or self._small_bytes > _MERGED_BYTES):
            if len(self._small) >= _FEWEST_TO_MERGE:
                merged = _joined(self._small)
                start, rows = self._end - merged.length, [LogRow(self._end, pack(merged.text), merged.mark)]
            self._small, self._small_bytes = [], 0
        if stays_small:
            self._small += new
            self._small_bytes += len(new[0].text)
        for lines in new:
            self._end += lines.length
            rows.append(LogRow(self._end, pack(lines.text), lines.mark))
        return start, rows
