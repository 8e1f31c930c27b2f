import base64
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentctl.client.credentials import Credentials, secrets_in
from agentctl.client.peer import user_message
from agentctl.client.saving import CaptureFile
from agentctl.client.transport import Chunk
from agentctl.errors import AuthenticationError, UsageError
from agentctl.printable import StreamRedactor
from agentctl.protocol.calls import Send
from agentctl.protocol.model import Part
from tests.support.client import connected
from tests.support.peers import Frames, card

TOKEN = "s3cret/t0ken"
HI = [Part("text", "Hi")]
OURS = {"authorization", "x-tenant", "x-api-key"}


def connect(url):
    return connected(url, Credentials(["X-Tenant: acme"], TOKEN, "key-12345"))


def send(url):
    with connect(url) as agent:
        return list(agent.send(Send(user_message(HI), stream=True)))


def test_they_go_with_the_card_and_the_call_even_through_a_redirect_at_home(stub):
    stub.pages["/card.json"] = lambda handler: handler.answer(b"", 308, location="/.well-known/agent-card.json")
    send(f"{stub.url}card.json")
    assert [seen.headers.keys() & OURS for seen in stub.requests] == [OURS] * 3
    assert stub.requests[-1].headers["authorization"] == f"Bearer {TOKEN}"


@pytest.mark.parametrize("way", ["card names it", "card redirects", "call redirects"])
def test_they_never_go_to_another_origin(stub, elsewhere, way):
    def redirect(handler):
        handler.answer(b"", 307, location=elsewhere.url + handler.path[1:], **{"set-cookie": "session=1"})

    stub.on_post = redirect
    stub.show({"card names it": card(elsewhere.url), "card redirects": redirect}.get(way, card(stub.url)))
    send(stub.url)
    assert elsewhere.requests[-1].body["method"] == "message/stream"
    assert not any(seen.headers.keys() & {*OURS, "cookie"} for seen in elsewhere.requests)


def test_a_refusal_by_another_origin_says_that_they_were_withheld(stub, elsewhere):
    stub.show(card(elsewhere.url))
    elsewhere.answers(b"", 401)
    with pytest.raises(AuthenticationError, match="were not sent"):
        send(stub.url)


def test_a_card_that_spells_this_machine_another_way_is_still_home(stub):
    stub.show(card(stub.url.replace("127.0.0.1", "localhost")))
    send(stub.url)
    assert stub.requests[-1].headers.keys() >= OURS


def test_an_api_key_goes_in_the_header_that_the_card_names(stub):
    stub.show(card(stub.url, securitySchemes={"k": {"type": "apiKey", "in": "header", "name": "X-Acme"}}))
    send(stub.url)
    assert stub.requests[-1].headers["x-acme"] == "key-12345"


def test_secrets_in_the_url_are_sent_and_never_shown(stub):
    stub.answers(b"Not hunter22 nor abcdef12", 401)
    with pytest.raises(AuthenticationError) as refusal:
        send(stub.url.replace("//", "//ann:hunter22@") + "?api_key=abcdef12")
    assert base64.b64decode(stub.requests[-1].headers["authorization"].split()[1]) == b"ann:hunter22"
    assert "hunter22" not in str(refusal.value) and "abcdef12" not in str(refusal.value)


def test_an_echoed_token_is_neither_shown_nor_saved(stub, tmp_path):
    stub.streams(Frames().turn(Frames().token(f"acme sent Bearer {TOKEN}")))
    with connect(stub.url) as agent, CaptureFile(tmp_path / "out.sse") as capture:
        shown = b"".join(item.data for item in agent.probe(capture)("Hi") if isinstance(item, Chunk))
    for output in (shown, (tmp_path / "out.sse").read_bytes()):
        assert TOKEN.encode() not in output
        assert b"acme sent Bearer [redacted]" in output


@given(st.lists(st.sampled_from([TOKEN, "s3", "s", "\n"])).map("".join), st.lists(st.integers(0, 60)))
def test_no_split_hides_a_token_from_redaction(text, cuts):
    chunks = [text.encode()[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    redactor = StreamRedactor(Credentials(bearer=TOKEN).redactor)
    assert b"".join([*map(redactor.feed, chunks), redactor.flush()]).decode() == text.replace(TOKEN, "[redacted]")


@pytest.mark.parametrize("header", [f"Bearer {TOKEN}", f"Authorization: {TOKEN}\r\nHost: b", f"A {TOKEN}: b"])
def test_a_malformed_header_is_refused_without_being_shown(header):
    with pytest.raises(UsageError) as refusal:
        Credentials([header])
    assert TOKEN not in str(refusal.value)


@pytest.mark.parametrize(
    "scheme",
    [
        {"type": "apiKey", "in": "header", "name": "X-Door"},
        {"apiKeySecurityScheme": {"location": "header", "name": "X-Door"}},
        {"in": "header", "name": "X-Door"},
        {"type": "api_key", "location": "Header", "name": "X-Door"},
    ],
)
def test_a_key_is_a_secret_however_loosely_the_card_names_its_place(scheme):
    secrets = secrets_in({b"x-door": b"open-sesame-42"}, "", {"securitySchemes": {"key": scheme, "odd": 1}})
    assert "open-sesame-42" not in secrets.text("It was open-sesame-42.")
