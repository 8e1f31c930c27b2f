import pytest

from agentctl.checks import check_card
from tests.support.peers import card

INTERFACE = {"url": "https://agent.example/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}


def card_1_0(*interfaces, **changes):
    return card(None, protocolVersion=None, supportedInterfaces=list(interfaces or [INTERFACE]), **changes)


def summary(fields, *context):
    return [(finding.name, finding.severity, finding.path) for finding in check_card(fields, *context)]


def test_a_card_is_checked_against_its_own_version():
    assert summary(card()) == summary(card_1_0()) == []
    assert summary(card(None)) == [("card-field", "error", "card.url")]
    assert summary(card(protocolVersion="1.0")) == [("card-field", "error", "card.supportedInterfaces")]


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        (card(skills=None), "skills"),
        (card(version=1), "version"),
        (card(skills=[{"id": "a", "name": "a", "description": "a"}] * 3), "skills[0].tags"),
        (card(skills=["talk"]), "skills[0]"),
        (card(defaultInputModes=None, default_input_modes=[]), "defaultInputModes"),
        (card_1_0(name=None), "name"),
        (card_1_0({"url": "https://a/", "protocolVersion": "1.0"}), "supportedInterfaces[0].protocolBinding"),
    ],
)
def test_a_required_field_is_there_and_of_its_type(fields, path):
    assert summary(fields) == [("card-field", "error", f"card.{path}")]


def test_what_protojson_leaves_out_when_empty_is_only_a_warning():
    assert summary(card_1_0(skills=None)) == [("card-field", "warning", "card.skills")]


@pytest.mark.parametrize("url", ["http://0.0.0.0:8000/", "http://[::]:80/", "/rpc", "localhost:8000", "http://[/"])
def test_the_url_can_be_called(url):
    assert summary(card(url)) == [("card-url", "error", "card.url")]
    assert len(summary(card(url, supportedInterfaces=[INTERFACE | {"url": url}] * 2))) == 1


def test_a_local_url_is_wrong_only_for_a_remote_agent():
    local = card("http://localhost:8000/")
    assert summary(local) == summary(local, "http://127.0.0.1:8000/card.json") == []
    assert summary(local, "https://agent.example/card.json") == [("card-url", "error", "card.url")]


def test_a_grpc_address_is_no_url():
    assert summary(card_1_0(INTERFACE, INTERFACE | {"url": "agent.example:443", "protocolBinding": "GRPC"})) == []


def test_streaming_is_declared():
    assert summary(card(capabilities={})) == [("streaming-not-declared", "warning", "card.capabilities.streaming")]


def test_a_custom_binding_may_have_a_url_of_its_own_kind():
    def offering(binding):
        return card(additionalInterfaces=[{"url": "wss://agent.example/a2a", "transport": binding}])

    assert check_card(offering("https://example.com/bindings/websocket")) == []
    assert [finding.name for finding in check_card(offering("JSONRPC"))] == ["card-url"]
