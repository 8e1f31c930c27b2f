import asyncio

import pytest

from agentctl import AgentArtifact, ArtifactChunk, Tool
from agentctl.authoring.yields import Translator
from agentctl.protocol.model import ArtifactUpdate
from agentctl.protocol.stamps import Stamps
from agentctl.runtime.driver import drive


class SlowOutput:
    """It is slower than the agent, as a commit is, so that yields pile up behind it."""

    is_traced = is_over = False

    def __init__(self):
        self.translator = Translator("T", "C", Stamps())
        self.artifacts_at_once = []

    def translate(self, value, generator):
        return self.translator.events(value)

    def emit(self, events):
        self.artifacts_at_once.append(sum(isinstance(event, ArtifactUpdate) for event in events))
        return asyncio.sleep(0.02)


@pytest.mark.parametrize(
    "large",
    [
        lambda: AgentArtifact([bytes(2**20)]),
        lambda: ArtifactChunk(["x" * 2**20], artifact_id="a"),
        lambda: Tool("t", result={"rows": ["x" * 2**20]}),
    ],
    ids=["file", "text", "data"],
)
def test_large_yields_of_a_thread_never_pile_up_into_one_commit(large):
    def agent():
        for _ in range(6):
            yield large()

    output = SlowOutput()
    asyncio.run(drive(agent, False, output))
    assert output.artifacts_at_once == [1] * 6
