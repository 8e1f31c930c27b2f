"""What `inspect` reads as bytes that anyone may have written: a capture, or a running agent's responses."""

from collections.abc import Callable, Iterable
from io import BufferedReader
from typing import TYPE_CHECKING

from agentctl.cli.inspect_script import Outcome, Script
from agentctl.cli.views.report import Pace, Report, Seen
from agentctl.protocol.checks import CaptureChecker, Reading
from agentctl.protocol.frames import as_frame

if TYPE_CHECKING:
    from agentctl.client.probe import Probe

_CHUNK_BYTES = 2**16


def read_capture(
    file: BufferedReader, name: str, is_partial: bool, report: Report, save: Callable[[bytes], object]
) -> None:
    """Whatever form it has, its frames are passed on as plain SSE."""
    checker, turn = CaptureChecker(is_partial), 1

    def pass_on(readings: Iterable[Reading]) -> None:
        nonlocal turn
        for reading in readings:
            if reading.turn != turn:
                turn = reading.turn
                report.end_turn()
                report.begin_turn()
            if reading.data:
                report.wire(as_frame(reading.data.replace(b"\n", b"\ndata: ")))
            _tell(reading, report)
        report.flush()

    report.start(name, "capture")
    report.begin_turn()
    while chunk := file.read1(_CHUNK_BYTES):
        save(chunk)
        pass_on(checker.feed(chunk))
    pass_on(checker.close())
    report.end_turn()


def read_remote(probe: "Probe", script: Script, outcome: Outcome, report: Report) -> None:
    """`outcome` starts with the task and the context to go on with, if any."""
    agent = probe.agent
    name = str(agent.card.get("name") or "An agent with no name")
    report.card(agent.card)
    try:
        report.start(name, f"{agent.address} · A2A {agent.endpoint.version}")
    finally:  # also when the card is too broken to say where to call
        report.found(probe.card_findings())
    for parts in script.messages(agent.example, outcome):
        report.begin_turn(parts)
        pace = Pace()
        try:
            for item in probe.turn(parts, outcome.task_id, outcome.context_id):
                if not isinstance(item, Reading):
                    report.wire(item.data)
                    report.flush()
                    continue
                _tell(item, report, pace.add(item.number, item.at or 0) if item.number else None)
                if item.result:
                    outcome.add(item.result)
        finally:
            report.end_turn(pace)
    script.conclude(outcome, report)


def _tell(reading: Reading, report: Report, gap: float | None = None) -> None:
    if reading.number:
        report.frame(Seen(reading.number, reading.data, reading.result, reading.findings, None, gap))
        return
    if reading.card is not None:
        report.card(reading.card)
    report.found(reading.findings)
