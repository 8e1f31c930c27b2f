"""Who may call, and what each caller may see."""

import json
import time
import uuid

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from agentctl.errors import UsageError
from agentctl.http.guards import require_auth_if_exposed
from agentctl.settings import Settings
from tests.support.processes import LAB_AGENT
from tests.support.receiver import Receiver
from tests.support.wire import HAS_SDK_1, refused

TOKENS = {"AGENTCTL_TOKENS": "ada:token-of-ada, bob:token-of-bob"}


def with_auth(setup):
    return LAB_AGENT.replace("server = Server()", f"from agentctl.auth import *\n{setup}\nserver = Server(auth=auth)")


def caller_seen(server, token):
    client = server.client(Authorization=f"Bearer {token}")
    response = client.http.post(client.url, json=client.request("send", client.message("context")))
    if response.status_code == 401:
        assert response.headers["www-authenticate"] == "Bearer"
        return None
    return response.json()["result"]["status"]["message"]["parts"][0]["data"]["caller"]


def test_tokens_from_the_environment_name_the_caller_and_go_on_the_card(lab):
    from agentctl.types import AgentCard

    server = lab(env=TOKENS)
    assert caller_seen(server, "token-of-bob") == ["bob", {}]
    assert caller_seen(server, "ada:token-of-ada") is caller_seen(server, "wrong") is None
    anonymous = server.client()
    assert anonymous.http.post(server.url, json=anonymous.request("stream", anonymous.message())).status_code == 401
    card = anonymous.http.get(server.url + ".well-known/agent-card.json").json()
    assert AgentCard.model_validate(card).security_schemes["default"].root.scheme == "bearer"
    if HAS_SDK_1:
        from a2a.client.card_resolver import parse_agent_card

        assert parse_agent_card(card).security_schemes["default"].http_auth_security_scheme.scheme == "bearer"


def test_another_callers_tasks_conversations_and_webhooks_look_as_if_they_did_not_exist(lab, store_location, version):
    server = lab("--store", store_location, env=TOKENS | {"LAB_PUSH": "1"})
    ada, bob = (server.client(version, Authorization=f"Bearer token-of-{name}") for name in ("ada", "bob"))
    finished, waiting = (ada.send(text, contextId="shared")["id"] for text in ("a secret", "ask"))
    for task_id in (finished, waiting):
        for operation, params in [
            ("get", {"id": task_id}),
            ("cancel", {"id": task_id}),
            ("send", bob.message(taskId=task_id)),
            ("list_push", {bob.pick("id", "taskId"): task_id}),
        ]:
            with refused(-32001, "There is no task"):
                bob.call(operation, params)
        with refused(-32001), bob.open("subscribe", {"id": task_id}) as results:
            next(results)
    assert bob.list()["totalSize"] == bob.list(contextId="shared")["totalSize"] == 0
    assert bob.send("history", contextId="shared").parts[0]["data"] == {"history": []}
    assert [task["id"] for task in ada.list()["tasks"]] == [waiting, finished]


def test_an_anonymous_caller_lists_only_a_conversation_whose_id_cannot_be_guessed(shared_lab):
    client, secret = shared_lab.client("1.0"), str(uuid.uuid4())
    client.send(contextId="default")
    client.send(contextId=secret)
    assert [client.list(contextId=name)["totalSize"] for name in (None, "default", secret)] == [0, 0, 1]


def token(key, algorithm, headers=None, **claims):
    claims = {"sub": "ada", "aud": "agent", "exp": time.time() + 600} | claims
    return jwt.encode({name: value for name, value in claims.items() if value}, key, algorithm, headers)


@pytest.mark.parametrize("kind", ["secret", "public key", "jwks"])
def test_a_jwt_must_be_signed_current_and_for_this_agent(serve, kind):
    key, other, algorithm = ed25519.Ed25519PrivateKey.generate(), ed25519.Ed25519PrivateKey.generate(), "EdDSA"
    pem = key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    jwk = json.loads(jwt.algorithms.OKPAlgorithm.to_jwk(key.public_key())) | {"kid": "k"}
    with Receiver(lambda request: (200, {}, json.dumps({"keys": [jwk]}))) as issuer:
        source = f"jwks_url={issuer.url!r}" if kind == "jwks" else repr(pem)
        if kind == "secret":
            key, other, algorithm = "k" * 32, "o" * 32, "HS256"
            source = repr(key)
        server = serve(with_auth(f"auth = JWT({source}, audience='agent')"))
        name, claims = caller_seen(server, token(key, algorithm, {"kid": "k"}, plan="pro"))
        assert (name, claims["plan"]) == ("ada", "pro")
        for bad in (
            token(other, algorithm, {"kid": "k"}),
            token(None, "none", {"kid": "k"}),
            token("x" * 32, "HS256", {"kid": "k"}),
            *(token(key, algorithm, {"kid": "k"}, **c) for c in ({"exp": 1}, {"exp": 0}, {"aud": "x"}, {"sub": ""})),
            "garbage",
        ):
            assert caller_seen(server, bad) is None


def test_a_hook_that_fails_or_gives_no_identity_lets_no_one_in(serve):
    server = serve(with_auth("auth = lambda request: {'ok': 'ada', 'true': True}[bearer_token(request)]"))
    assert caller_seen(server, "ok") == ["ada", {}]
    for bad in ("true", "unknown-to-the-hook"):
        with refused(-32603, "reference"):
            server.client(Authorization=f"Bearer {bad}").send()


@pytest.mark.parametrize(("host", "is_open"), [("0.0.0.0", True), ("::", True), ("", True), ("::1", False)])
def test_binding_beyond_loopback_needs_auth_or_saying_so(host, is_open):
    require_auth_if_exposed(Settings(host=host), has_auth=True)
    require_auth_if_exposed(Settings(host=host, no_auth=True), has_auth=False)
    if is_open:
        with pytest.raises(UsageError, match="--no-auth"):
            require_auth_if_exposed(Settings(host=host), has_auth=False)
    else:
        require_auth_if_exposed(Settings(host=host), has_auth=False)
