import pytest

from agentctl.authoring.yields import Translator
from agentctl.protocol.stamps import StableStamps
from agentctl.protocol.wire.frames import Framer
from agentctl.protocol.wire.versions import CODECS
from tests.support.wire import results_in


@pytest.fixture
def sent(version):
    """The results that these yields put on the wire, each parsed strictly by the SDK."""

    def send(*values):
        translator, framer = Translator("T", "C", StableStamps()), Framer(CODECS[version], 1, "T", "C")
        events = [event for value in values for event in translator.events(value)]
        return results_in(b"".join(map(framer.encode, events)), version)

    return send
