"""The reading view of `inspect`: each yield above its frames, and then what a user would see.

However long a stream is, what is drawn of it has a limit, because frames that repeat are folded into one line.
"""

import json
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from rich.console import Group, RenderableType
from rich.constrain import Constrain
from rich.control import Control
from rich.panel import Panel
from rich.segment import ControlType
from rich.text import Text

from agentctl.checks import Finding
from agentctl.cli.terminal import STATE_STYLES, duration, out, safe
from agentctl.cli.views.canvas import Fitted, count
from agentctl.cli.views.findings import draw_finding
from agentctl.cli.views.frames import END_OF_YIELD, FrameView, Indented, Source, headline, one_line
from agentctl.cli.views.json_view import JsonView
from agentctl.cli.views.reply import draw_reply
from agentctl.cli.views.report import Pace, Report, Seen
from agentctl.protocol.log import Relayed
from agentctl.protocol.model import (
    CLOSING,
    TERMINAL,
    ArtifactUpdate,
    JsonObject,
    Part,
    StatusUpdate,
    closes_stream,
)
from agentctl.transcript.children import CallTree, ChildCall, result_of
from agentctl.transcript.reply import Reply
from agentctl.transcript.summary import says_nothing_new, summarize_parts

_IN_FULL = 12  # A yield shows this many frames of one sort in full. Tokens and chunks show only the first.
_BRIEF = 3  # This many repeats in a row get a line each, and the rest fold.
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
class FoldedFrames:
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


class FrameFolder:
    def __init__(self) -> None:
        self.fold: FoldedFrames | None = None
        self._counts: Counter[tuple[str, str]] = Counter()
        self._repeats = 0

    def room_for(self, seen: Seen) -> Literal["full", "brief", "folded"]:
        """Return how to show a frame. A folded one is added to `fold`, which the caller must draw first."""
        sort, parts = _sort_of(seen)
        key = seen.place, sort
        self._counts[key] += 1
        if seen.findings or self._counts[key] <= (1 if sort in ("token", "chunk") else _IN_FULL):
            self._repeats = 0
            return "full"
        self._repeats += 1
        if self._repeats <= _BRIEF:
            return "brief"
        fold = self.fold = self.fold or FoldedFrames(seen.number)
        fold.last, fold.places[seen.place] = seen.number, None
        fold.sorts.add(sort)
        if parts and len(fold.text) < _PREVIEW:
            fold.text += parts[0].text[:_PREVIEW]
        if seen.gap is not None:
            fold.longest_gap = max(fold.longest_gap or 0, seen.gap)
        return "folded"


_MAX_TURNS = 100
_REPLY_BYTES = 16 * 2**20  # At most this much of a turn's frames is joined into what the user sees.
_REPLY_CHARACTERS = 20_000
_READABLE_WIDTH = 100
_ERASE_LINE = Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2))


class ReadingReport(Report):
    """With a `parent`, it draws a call to a child, inside the rail of the line that made the call."""

    def __init__(self, is_strict: bool, parent: "ReadingReport | None" = None) -> None:
        super().__init__(is_strict)
        self._parent = parent
        self._calls = CallTree()
        # A call is drawn whole, so what follows it waits for its end.
        self._deferred: deque[Seen | ChildCall] = deque()
        self._console = out()
        self._is_ours = False
        self._turn_count = 0
        self._place = ""  # This is the file and line of the yield whose frames are being drawn.
        self._folder = FrameFolder()
        self._reply: Reply | None = None
        self._reply_bytes = 0
        self._since_counter = 0.0
        self._has_counter = False

    def start(self, name: str, place: str, is_ours: bool = False) -> None:
        self._is_ours = is_ours
        self._print(Text.assemble(one_line(name, "bold"), one_line(f"  {place}", "dim")))

    def begin_turn(self, said: list[Part] | None = None) -> None:
        self._turn_count += 1
        self._folder, self._reply_bytes = FrameFolder(), 0
        self._reply = Reply() if self._turn_count <= _MAX_TURNS else None
        if self._reply and said:
            self._print(Text(), Text.assemble(("▸ ", "bold magenta"), one_line(summarize_parts(said), "bold")), Text())
        elif self._reply:
            self._print(Text(), *[Text(f"▸ Turn {self._turn_count}\n", "bold magenta")] * (self._turn_count > 1))
        elif self._turn_count == _MAX_TURNS + 1:
            self._print(Text(), Text("⋮ From here on, only frames with findings are shown.", "dim"), Text())

    def frame(self, seen: Seen) -> None:
        super().frame(seen)
        if self._reply:
            self._join(self._reply, seen)
        elif not seen.findings:
            return
        self._deferred.append(seen)
        self._draw_deferred()

    def relayed(self, entry: Relayed) -> None:
        if (call := self._calls.add(entry)) and self._reply:
            self._deferred.append(call)
        self._draw_deferred()

    def _draw_deferred(self, is_final: bool = False) -> None:
        while self._deferred and (is_final or not isinstance(first := self._deferred[0], ChildCall) or first.is_over):
            item = self._deferred.popleft()
            if isinstance(item, ChildCall):
                self._draw_call(item)
            else:
                self._draw_frame(item)

    def _draw_call(self, call: ChildCall) -> None:
        request = call.request
        self._show_fold()
        self._move_to(Seen(0, b"", None, [], request.origin))
        inner, number, last = ReadingReport(False, self), 0, request.timestamp
        inner._is_ours = True
        said = summarize_parts(request.message.parts if request.message else [])
        inner._print(
            Text.assemble(
                ("▸ ", "bold magenta"), one_line(request.agent, "bold magenta"), one_line(f"  {said}", "bold")
            )
        )
        for item in call.items:
            if isinstance(item, ChildCall):
                inner._draw_call(item)
            else:
                number, gap, last = number + 1, max(0, item.timestamp - last) / 1e6, item.timestamp
                inner._draw_frame(Seen(number, (item.frame or "").encode(), result_of(item), [], item.origin, gap))
        inner._settle()
        state = Text(call.state, f"bold {STATE_STYLES.get(call.state, 'blue')}")
        took = Text(f" {'in' if call.is_over else 'after'} {duration(call.seconds)}", "dim")
        inner._print(Text.assemble(one_line(f"◂ {request.agent} ", "bold magenta"), state, took))
        inner._print(*[safe(call.failure, "red")] if call.failure else [], Text())

    def _draw_frame(self, seen: Seen) -> None:
        room = self._folder.room_for(seen)
        if room == "folded":
            self._count_live(None if self._parent else seen.gap)
            return
        self._show_fold()
        self._move_to(seen)
        is_routine = self._is_ours and not (seen.origin or seen.findings) and says_nothing_new(seen.result)
        title, document = _read(seen) if room == "full" and not is_routine else (_read_title(seen), None)
        timing = "" if seen.gap is None else f"+{duration(seen.gap)}"
        self._print(FrameView(seen.number, title, document, bool(seen.origin), timing))
        for finding in seen.findings:
            self._print(Indented(Constrain(draw_finding(finding), _READABLE_WIDTH), bool(seen.origin)))

    def card(self, card: JsonObject) -> None:
        super().card(card)
        if self._turn_count and self.cards <= _MAX_TURNS:  # A running agent's card is already in the heading.
            self._print(Text("     agent card", "bold"), Indented(JsonView(card, is_cut=True)))

    def found(self, findings: list[Finding]) -> None:
        super().found(findings)
        for finding in findings:
            self._settle()
            self._print(Text(), Constrain(draw_finding(finding), _READABLE_WIDTH))

    def end_turn(self, pace: Pace | None = None) -> None:
        self._settle()
        reply, self._reply = self._reply, None
        if pace and pace.frames:
            self._print(Text(), Text(str(pace), "dim"))
        if reply:
            reply.finish()
            if reply.notice or reply.steps or reply.blocks():
                self._show_reply(reply)

    def _conclude(self, failure: str | None) -> None:
        self.end_turn()
        if self.findings or self.frames or self.cards:
            self._print(Text())
        self._show_findings([], failure, on_stdout=True)

    def _join(self, reply: Reply, seen: Seen) -> None:
        has_room = self._reply_bytes <= _REPLY_BYTES or closes_stream(seen.result)
        if seen.result and has_room and reply.state not in TERMINAL:
            reply.add(seen.result)
            self._reply_bytes += len(seen.json)

    def _show_reply(self, reply: Reply) -> None:
        body = [draw_reply(reply, limit=_REPLY_CHARACTERS)]
        if self._reply_bytes > _REPLY_BYTES:
            body.append(Text("… the rest is too long to show", "dim"))
        state = Text(reply.state, STATE_STYLES.get(reply.state, "blue")) if reply.state in CLOSING else None
        title = Text("What the user sees", "bold default")
        panel = Panel(Group(*body), title=title, title_align="left", subtitle=state, subtitle_align="right")
        panel.border_style = "bright_black"
        self._print(Text(), Constrain(panel, _READABLE_WIDTH))

    def _settle(self) -> None:
        self._draw_deferred(is_final=True)
        self._show_fold()
        self._move_to(None)

    def _move_to(self, seen: Seen | None) -> None:
        place = seen.place if seen else ""
        if place != self._place:
            if self._place:
                self._print(END_OF_YIELD)
            if seen and seen.origin:
                self._print(Source(seen.origin.source, place))
            self._place = place

    def _fold_view(self) -> FrameView:
        fold = self._folder.fold
        assert fold
        is_here = list(fold.places) == [self._place]
        return FrameView(None, fold.headline(not is_here), None, is_here and bool(self._place), fold.timing)

    def _show_fold(self) -> None:
        if self._folder.fold:
            view, self._folder.fold = self._fold_view(), None
            if not view.is_yielded:
                self._move_to(None)
            self._print(view)

    def _count_live(self, gap: float | None) -> None:
        """Update the count of folded tokens as a running agent sends them."""
        self._since_counter += gap or 0
        if self._since_counter > 0.05 and self._console.is_terminal and not self._console.is_dumb_terminal:
            self._since_counter, self._has_counter = 0, True
            [line] = self._console.render_lines(Fitted(self._fold_view()), self._console.options, pad=False)
            self._console.control(_ERASE_LINE)
            self._console.print(Text.assemble(*((text, style or "") for text, style, _ in line)), end="")

    def _print(self, *renderables: RenderableType) -> None:
        if self._parent:
            return self._parent._print(Indented(Fitted(Group(*renderables)), is_yielded=True))
        if self._has_counter:
            self._has_counter = False
            self._console.control(_ERASE_LINE)
        self._console.print(Fitted(Group(*renderables)))


def _read_title(seen: Seen) -> Text:
    return headline(seen.result) if seen.result else _read(seen)[0]


def _read(seen: Seen) -> tuple[Text, JsonView | Text]:
    with suppress(ValueError, RecursionError):
        value = json.loads(seen.json)
        is_error = isinstance(value, dict) and "error" in value
        title = headline(seen.result) if seen.result else Text("error" if is_error else "not understood", "bold red")
        return title, JsonView(value, is_frame=True, is_cut=True, short_ids=not seen.findings)
    text = seen.json[:600].decode(errors="backslashreplace") + "…" * (len(seen.json) > 600)
    return Text("not JSON", "bold red"), safe(text)
