"""JSON laid out to fill the width. What an agent said stands out, and the protocol around it recedes."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.text import Text

from agentctl.printable import printable

_MAX_STRING, _MAX_BASE64 = 400, 48
_MAX_MEMBERS, _MAX_VALUES, _MAX_DEPTH = 30, 300, 40
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_REPEATED_IDS = frozenset({"contextId", "id", "messageId", "taskId"})
_USER_DATA = frozenset({"data", "metadata"})
_FIELD_STYLES = {
    **dict.fromkeys(("text", "bytes", "raw", "uri", "url", "name", "filename", "description", "message"), "green"),
    **dict.fromkeys(("state", "append", "lastChunk", "final", "code", "mimeType", "mediaType"), "yellow"),
    "artifactId": "magenta",
}

StyledText = tuple[str, str]  # This is a text and its style.


class _Node(NamedTuple):
    """A value with its key. `members` is empty for one that cannot be broken over lines."""

    head: list[StyledText]
    members: list["_Node"]
    tail: list[StyledText]
    width: int
    stands_alone: bool = False

    def flat(self) -> Iterator[StyledText]:
        yield from self.head
        for position, member in enumerate(self.members):
            if position:
                yield ", ", "dim"
            yield from member.flat()
        yield from self.tail


class JsonView:
    """`is_cut` leaves out the bulk of large values. `short_ids` keeps only the end of ids that every frame repeats."""

    def __init__(self, value: Any, is_frame: bool = False, is_cut: bool = False, short_ids: bool = False) -> None:
        self._is_cut, self._short_ids = is_cut, short_ids
        self._values = 0
        self._root = self._node(None, value, not is_frame, 0)

    def _node(self, key: str | None, value: Any, is_users: bool, depth: int) -> _Node:
        self._values += 1
        is_container = isinstance(value, dict | list)
        style = "dim" if is_container or (key, value) == ("final", False) else _FIELD_STYLES.get(key or "", "dim")
        key_style = "blue" if is_users else "dim" if style == "dim" and key not in _USER_DATA else ""
        head = [] if key is None else [(f"{self._quoted(key)}: ", key_style)]
        if not (is_container and value):
            style = style if not is_users else "green" if isinstance(value, str) else "cyan"
            head.append((self._scalar(None if is_users else key, value), style))
            return _Node(head, [], [], _width(head))
        is_users = is_users or key in _USER_DATA
        pairs = value.items() if isinstance(value, dict) else ((None, item) for item in value)
        members = []
        for name, item in islice(pairs, _MAX_MEMBERS if self._is_cut else None):
            if depth >= _MAX_DEPTH or (self._is_cut and self._values > _MAX_VALUES):
                break
            members.append(self._node(name, item, is_users, depth + 1))
        if left_out := len(value) - len(members):
            note = [(f"… {left_out:,} more", "dim italic")]
            members.append(_Node(note, [], [], _width(note)))
        opener, closer = "{}" if isinstance(value, dict) else "[]"
        style = "" if is_users else "dim"
        head.append((opener, style))
        width = _width(head) + sum(member.width + 2 for member in members) - 1
        return _Node(head, members, [(closer, style)], width, key == "parts")

    def _scalar(self, field: str | None, value: Any) -> str:
        if not isinstance(value, str):
            return json.dumps(value)
        if self._short_ids and field in _REPEATED_IDS and _UUID.fullmatch(value):
            return f'"…{value[-4:]}"'
        return self._quoted(value, _MAX_BASE64 if field in ("bytes", "raw") else _MAX_STRING)

    def _quoted(self, text: str, limit: int = _MAX_STRING) -> str:
        is_long = self._is_cut and len(text) > limit
        quoted = printable(json.dumps(text[: limit // 2] if is_long else text, ensure_ascii=False))
        return f'{quoted[:-1]}…" ({len(text):,} characters)' if is_long else quoted

    def lines(self, width: int, console: Console) -> list[Text]:
        rows: list[list[StyledText]] = [[]]
        _lay_out(self._root, rows, 0, width, 0)
        lines = []
        for row in rows:
            line = Text.assemble(*row)
            lines += [line] if line.cell_len <= width else _hang(line, width, console)
        return lines

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield from self.lines(options.max_width, console)

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        widest = max(line.cell_len for line in self.lines(options.max_width, console))
        return Measurement(widest, widest)


def _width(spans: list[StyledText]) -> int:
    return sum(cell_len(text) for text, _ in spans)


def _lay_out(node: _Node, rows: list[list[StyledText]], indent: int, width: int, trailing: int) -> None:
    """Add `node` to the last row, and to more if it must break. `trailing` is the room that closers will need."""
    if not node.members or _width(rows[-1]) + node.width + trailing <= width:
        rows[-1] += node.flat()
        return
    rows[-1] += node.head
    # An envelope, or a list of one, opens on the same row as what it wraps, which saves a level of indent.
    *others, last = node.members
    opening = _width(rows[-1]) + sum(other.width + 2 for other in others) + _width(last.head)
    hugs = bool(last.members) and opening <= width and not any(other.members for other in others)
    hugs = hugs and (not others or indent == 0)
    inner = indent if hugs else min(indent + 2, width // 2)
    needs_new_row, is_bare = not hugs, len(node.head) == 1
    for position, member in enumerate(node.members):
        after = trailing + 1 if member is last else 1
        if position:
            rows[-1].append((",", "dim"))
        overflows = _width(rows[-1]) + member.width + after >= width
        follows_brace = is_bare and not position and (member.members or not overflows)
        if not (hugs or follows_brace) and (needs_new_row or member.stands_alone or overflows):
            rows.append([(" " * inner, "")])
        elif position:
            rows[-1].append((" ", ""))
        row_count = len(rows)
        _lay_out(member, rows, inner, width, after)
        needs_new_row = len(rows) > row_count
    rows[-1] += node.tail


def _hang(line: Text, width: int, console: Console) -> list[Text]:
    """Wrap a row that has a long string, keeping its indent."""
    indent = min(len(line) - len(line.plain.lstrip()), width // 2)
    first, *rest = line[indent:].wrap(console, max(width - indent - 2, 4), overflow="fold")
    return [Text(" " * indent) + first, *(Text(" " * (indent + 2)) + piece for piece in rest)]
