"""The reading view of `inspect`: each yield above its frames, and then what a user would see."""

import json
from contextlib import suppress

from rich.console import Group, RenderableType
from rich.constrain import Constrain
from rich.control import Control
from rich.panel import Panel
from rich.segment import ControlType
from rich.text import Text

from agentctl.cli.terminal import duration, out, safe
from agentctl.cli.views.canvas import STATE_STYLES, Fitted
from agentctl.cli.views.document import Document
from agentctl.cli.views.findings import draw_finding
from agentctl.cli.views.folding import Folder
from agentctl.cli.views.frames import END_OF_YIELD, FrameView, Railed, Source, gist_of, headline, one_line
from agentctl.cli.views.reply import draw_reply
from agentctl.cli.views.report import Pace, Report, Seen
from agentctl.client.turn import Turn
from agentctl.protocol.checks import Finding
from agentctl.protocol.lifecycle import CLOSING, TERMINAL
from agentctl.protocol.model import JsonObject, Part, StatusUpdate, Task, closes_stream
from agentctl.protocol.reply import Reply

_MAX_TURNS = 100
_REPLY_BYTES = 16 * 2**20  # of a turn's frames, that are joined into what the user sees
_REPLY_CHARACTERS = 20_000
_READABLE_WIDTH = 100
_ERASE_LINE = Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2))


class ReadingReport(Report):
    def __init__(self, is_strict: bool) -> None:
        super().__init__(is_strict)
        self._console = out()
        self._is_ours = False
        self._turn_count = 0
        self._place = ""  # of the yield whose rail is open
        self._folder = Folder()
        self._turn: Turn | None = None
        self._reply_bytes = 0
        self._since_counter = 0.0
        self._has_counter = False

    def start(self, name: str, place: str, is_ours: bool = False) -> None:
        self._is_ours = is_ours
        self._print(Text.assemble(one_line(name, "bold"), one_line(f"  {place}", "dim")))

    def begin_turn(self, said: list[Part] | None = None) -> None:
        self._turn_count += 1
        self._folder, self._reply_bytes = Folder(), 0
        self._turn = Turn() if self._turn_count <= _MAX_TURNS else None
        if self._turn and said:
            words = [one_line(part.text, "bold") if part.kind == "text" else gist_of([part]) for part in said]
            self._print(Text(), Text.assemble(("▸ ", "bold magenta"), Text(" + ").join(words)), Text())
        elif self._turn:
            self._print(Text(), *[Text(f"▸ Turn {self._turn_count}\n", "bold magenta")] * (self._turn_count > 1))
        elif self._turn_count == _MAX_TURNS + 1:
            self._print(Text(), Text("⋮ From here on, only frames with findings are shown.", "dim"), Text())

    def frame(self, seen: Seen) -> None:
        super().frame(seen)
        if self._turn:
            self._join(self._turn, seen)
        elif not seen.findings:
            return
        room = self._folder.room_for(seen)
        if room == "folded":
            self._count_live(seen.gap)
            return
        self._show_fold()
        self._move_to(seen)
        is_routine = self._is_ours and not (seen.origin or seen.findings) and _says_nothing(seen)
        title, document = _read(seen) if room == "full" and not is_routine else (_read_title(seen), None)
        timing = "" if seen.gap is None else f"+{duration(seen.gap)}"
        self._print(FrameView(seen.number, title, document, bool(seen.origin), timing))
        for finding in seen.findings:
            self._print(Railed(Constrain(draw_finding(finding), _READABLE_WIDTH), bool(seen.origin)))

    def card(self, card: JsonObject) -> None:
        super().card(card)
        if self._turn_count and self.cards <= _MAX_TURNS:  # a running agent's card is in the heading
            self._print(Text("     agent card", "bold"), Railed(Document(card, is_cut=True)))

    def found(self, findings: list[Finding]) -> None:
        super().found(findings)
        for finding in findings:
            self._settle()
            self._print(Text(), Constrain(draw_finding(finding), _READABLE_WIDTH))

    def end_turn(self, pace: Pace | None = None) -> None:
        self._settle()
        turn, self._turn = self._turn, None
        if pace and pace.frames:
            self._print(Text(), Text(str(pace), "dim"))
        if turn:
            turn.finish()
            if turn.reply.notice or turn.reply.blocks():
                self._show_reply(turn.reply)

    def _conclude(self, failure: str | None) -> None:
        self.end_turn()
        if self.findings or self.frames or self.cards:
            self._print(Text())
        self._show_findings([], failure, on_stdout=True)

    def _join(self, turn: Turn, seen: Seen) -> None:
        has_room = self._reply_bytes <= _REPLY_BYTES or closes_stream(seen.result)
        if seen.result and has_room and turn.reply.state not in TERMINAL:
            turn.add(seen.result)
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
        """While a running agent's tokens fold, their line counts up."""
        self._since_counter += gap or 0
        if self._since_counter > 0.05 and self._console.is_terminal and not self._console.is_dumb_terminal:
            self._since_counter, self._has_counter = 0, True
            [line] = self._console.render_lines(Fitted(self._fold_view()), self._console.options, pad=False)
            self._console.control(_ERASE_LINE)
            self._console.print(Text.assemble(*((text, style or "") for text, style, _ in line)), end="")

    def _print(self, *renderables: RenderableType) -> None:
        if self._has_counter:
            self._has_counter = False
            self._console.control(_ERASE_LINE)
        self._console.print(Fitted(Group(*renderables)))


def _says_nothing(seen: Seen) -> bool:
    return isinstance(seen.result, Task) or (isinstance(seen.result, StatusUpdate) and not seen.result.status.message)


def _read_title(seen: Seen) -> Text:
    return headline(seen.result) if seen.result else _read(seen)[0]


def _read(seen: Seen) -> tuple[Text, Document | Text]:
    with suppress(ValueError, RecursionError):
        value = json.loads(seen.json)
        is_error = isinstance(value, dict) and "error" in value
        title = headline(seen.result) if seen.result else Text("error" if is_error else "not understood", "bold red")
        return title, Document(value, is_frame=True, is_cut=True, short_ids=not seen.findings)
    text = seen.json[:600].decode(errors="backslashreplace") + "…" * (len(seen.json) > 600)
    return Text("not JSON", "bold red"), safe(text)
