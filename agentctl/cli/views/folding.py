"""Which frames of a turn are worth their room. However long a stream is, what is drawn of it has a limit."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from rich.text import Text

from agentctl.cli.terminal import duration
from agentctl.cli.views.canvas import count
from agentctl.cli.views.frames import one_line
from agentctl.cli.views.report import Seen
from agentctl.protocol.model import ArtifactUpdate, Part, StatusUpdate

_IN_FULL = 12  # frames of one sort from one yield; of tokens and chunks, only the first
_BRIEF = 3  # repeats in a row that get a line each, before the rest fold
_PREVIEW = 200


def _sort_of(seen: Seen) -> tuple[str, list[Part]]:
    result = seen.result
    if type(result) is StatusUpdate:
        state, parts = result.status.state, result.status.message.parts if result.status.message else []
        kind = parts[0].kind if parts else ""
        return "token" if state == "working" and kind == "text" and len(parts) == 1 else f"{state} {kind}", parts
    if type(result) is ArtifactUpdate:
        return "chunk" if result.append and not result.last_chunk else "artifact", result.artifact.parts
    return type(result).__name__, []


@dataclass
class Fold:
    first: int
    last: int = 0
    text: str = ""
    longest_gap: float | None = None
    sorts: set[str] = field(default_factory=set)
    places: dict[str, None] = field(default_factory=dict)

    def headline(self, names_places: bool) -> Text:
        noun = next(iter(self.sorts)) if self.sorts in ({"token"}, {"chunk"}) else "frame"
        amount = count(self.last - self.first + 1, f"more {noun}")
        places = ", ".join(filter(None, self.places)) if names_places else ""
        text = one_line(f'  "{self.text}"' if self.text else "", "green")
        return Text.assemble((amount, "bold"), one_line(places and f" from {places}", "cyan"), text)

    @property
    def timing(self) -> str:
        return "" if self.longest_gap is None else f"gaps up to {duration(self.longest_gap)}"


class Folder:
    def __init__(self) -> None:
        self.fold: Fold | None = None
        self._counts: Counter[tuple[str, str]] = Counter()
        self._repeats = 0

    def room_for(self, seen: Seen) -> Literal["full", "brief", "folded"]:
        """A folded frame is added to `fold`, which the caller takes away before it draws another."""
        sort, parts = _sort_of(seen)
        key = seen.place, sort
        self._counts[key] += 1
        if seen.findings or self._counts[key] <= (1 if sort in ("token", "chunk") else _IN_FULL):
            self._repeats = 0
            return "full"
        self._repeats += 1
        if self._repeats <= _BRIEF:
            return "brief"
        fold = self.fold = self.fold or Fold(seen.number)
        fold.last, fold.places[seen.place] = seen.number, None
        fold.sorts.add(sort)
        if parts and len(fold.text) < _PREVIEW:
            fold.text += parts[0].text[:_PREVIEW]
        if seen.gap is not None:
            fold.longest_gap = max(fold.longest_gap or 0, seen.gap)
        return "folded"
