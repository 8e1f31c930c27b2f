"""Frames that agentctl made itself, on their way to a report."""

from agentctl.cli.inspect.script import Outcome
from agentctl.cli.views.report import Report, Seen
from agentctl.client.capture_file import CaptureFile
from agentctl.protocol.checks import Checker
from agentctl.protocol.codec import Version
from agentctl.protocol.frames import Frame
from agentctl.protocol.model import Part


class Feed:
    """Checks frames that need no parsing, and passes them on."""

    def __init__(self, report: Report, capture: CaptureFile) -> None:
        self._report, self._capture = report, capture
        self._checker = Checker()
        self.outcome = Outcome()

    def begin(self, said: list[Part], version: Version) -> None:
        self._checker.begin_stream(version)
        self._report.begin_turn(said)

    def add(self, frame: Frame) -> None:
        findings = self._checker.add_result(frame.result, frame.origin)
        self.outcome.add(frame.result)
        self._capture.write(frame.data)
        self._report.wire(frame.data)
        self._report.frame(Seen(self._checker.frames, frame.json, frame.result, findings, frame.origin))

    def end(self, is_whole: bool = True) -> None:
        self._report.found(self._checker.end_stream() if is_whole else [])
        self._report.end_turn()
