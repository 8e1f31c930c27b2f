"""Yields that belong to no agent: those of `emit`, and the catalog."""

from collections.abc import Iterable

import msgspec
from rich.console import Group, RenderableType
from rich.text import Text

from agentctl.authoring.catalog import CATALOG, statement
from agentctl.authoring.source import imports
from agentctl.cli.terminal import out
from agentctl.cli.views.canvas import Fitted
from agentctl.cli.views.document import Document
from agentctl.cli.views.frames import END_OF_YIELD, FrameView, Source, headline, python
from agentctl.protocol.codec import Version
from agentctl.protocol.frames import Frame

Step = tuple[str | None, list[Frame]]  # a yield's source, or None for what the server adds, and the frames


def show_yields(steps: list[Step]) -> None:
    needed = imports([source for source, _ in steps if source])
    heading = [python("\n".join(needed)), Text()] if needed else []
    drawn = _steps([(source and statement(source), frames) for source, frames in steps], short_ids=False)
    out().print(Fitted(Group(*heading, *drawn)))


def show_yield_types(version: Version) -> None:
    for entry in CATALOG.values():
        heading = Text.assemble((entry.kind, "bold cyan"), "  ", entry.summary)
        out().print(Fitted(Group(heading, *_steps([(entry.source, entry.frames(version))], short_ids=True), Text())))
    out().print(Text.assemble("Try your own values: ", ("agentctl emit KIND VALUE --pretty", "bold")))


def _steps(steps: list[Step], short_ids: bool) -> Iterable[RenderableType]:
    number = 0
    for source, frames in steps:
        if source:
            yield Source(source)
        for frame in frames:
            number += 1
            document = Document(msgspec.json.decode(frame.json), True, True, short_ids)
            yield FrameView(number, headline(frame.result), document, is_yielded=bool(source))
        if source and not frames:
            yield FrameView(None, Text("sends nothing", "dim"), is_yielded=True)
        if source:
            yield END_OF_YIELD
