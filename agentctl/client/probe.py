"""Sending a running agent a message, and checking the exact bytes that come back."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

from agentctl.client.capture_file import CaptureFile
from agentctl.client.connection import UnreachableEndpointError
from agentctl.client.failures import http_error, is_out_of_reach
from agentctl.client.remote import RemoteAgent
from agentctl.client.transport import Chunk, CutOffError, Response
from agentctl.client.turn import user_message
from agentctl.protocol import calls
from agentctl.protocol.checks import CaptureChecker, Finding, Reading, check_card
from agentctl.protocol.model import Part


class Probe:
    def __init__(self, agent: RemoteAgent, save: Path | None = None) -> None:
        self.agent = agent
        self._checker = CaptureChecker()
        self._file = CaptureFile(save)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.__exit__()

    def card_findings(self) -> list[Finding]:
        return check_card(self.agent.card, self.agent.card_url)

    def turn(
        self, parts: list[Part], task_id: str | None = None, context_id: str | None = None
    ) -> Iterator[Chunk | Reading]:
        """Each chunk, then the frames that it completes. An agent that declares no streaming gets a plain send."""
        agent = self.agent
        agent.transport.restart_clock()
        try:
            asked, response = agent.open(calls.Send(user_message(parts, task_id, context_id), agent.streams))
        except UnreachableEndpointError:
            findings = check_card(agent.card, agent.card_url, agent.endpoint.listed.url)
            yield Reading([finding for finding in findings if finding not in self.card_findings()])
            raise
        if is_out_of_reach(response.head.status):
            raise http_error(agent.transport, response, response.start(2**16))
        self._checker.expect(asked, response.head)
        yield from self._read(response)

    def _read(self, response: Response) -> Iterator[Chunk | Reading]:
        at = None
        self._file.next_response()
        try:
            for chunk in response:
                self._file.write(chunk.data)
                yield chunk
                yield from self._checker.feed(chunk.data, at := chunk.at)
        except CutOffError:
            yield from self._checker.close(at)
            raise
        yield from self._checker.close(at)
