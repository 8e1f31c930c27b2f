"""`agentctl dev URL`, in front of the official SDKs' servers and of a stub that does what those would not."""

import json
import re
import sys
from functools import partial
from urllib.parse import urlsplit

import httpx
import pytest

from tests.support.peers import HERE, Frames, Stub, card, envelope, sse, start_js_sdk, start_python_sdk
from tests.support.processes import AGENTCTL, agentctl, eventually
from tests.support.receiver import Receiver
from tests.support.wire import HAS_SDK_1, refused, text_in

CARD_PATH = ".well-known/agent-card.json"
F = Frames()
get, post = partial(httpx.get, trust_env=False), partial(httpx.post, trust_env=False)


class Front:
    def __init__(self, launch, folder, url, *flags):
        self.server = launch([*AGENTCTL, "dev", url, "--port", "0", "--store", "tasks.db", *flags], folder)
        self.url = self.server.wait_for_log(r"URL +(http://\S+)")[1]

    def client(self, version="0.3", **headers):
        client = self.server.client(version, **headers)
        client.url = self.url
        return client


@pytest.fixture
def front(launch, tmp_path):
    return partial(Front, launch, tmp_path)


@pytest.fixture
def last(tmp_path):
    return partial(agentctl, "inspect", "--last", "--store", "tasks.db", cwd=tmp_path, text=False)


@pytest.fixture
def stub():
    with Stub() as stub:
        yield stub


@pytest.mark.parametrize("peer", [pytest.param("python", marks=pytest.mark.sdk), "0.3", "1.0"])
def test_a_conversation_with_an_official_server_is_passed_on_shown_and_kept(launch, front, last, tmp_path, peer):
    agent = start_python_sdk(launch) if peer == "python" else start_js_sdk(launch, peer)
    version = peer if peer != "python" else "1.0" if HAS_SDK_1 else "0.3"
    first = front(agent.url)
    assert urlsplit(agent.url).netloc not in get(first.url + CARD_PATH).text
    asked = first.client(version).stream("ask")
    first.server.wait_for_log(r"→ ask(.|\n)*Which city\?(.|\n)*input-required in")
    first.server.kill()

    second = front(agent.url)
    ids = {"taskId": asked[0]["id"], "contextId": asked[0]["contextId"]}
    assert text_in(second.client(version).stream("Oslo", **ids)) == "You said Oslo."
    shown = last("--pretty").stdout.decode()
    assert re.search(rf"(?s){asked[0]['id']}.*Which city\?.*Oslo.*completed", shown)
    sent = agentctl("send", "Hello", "-a", second.url, cwd=tmp_path)
    assert (sent.returncode, "one two" in sent.stdout) == (0, True), sent.stderr
    assert b"You said " in last().stdout


def test_bytes_pass_unchanged_and_before_the_agent_has_sent_the_rest(front, stub, last):
    frames = [json.dumps(envelope(result), indent=1).encode() for result in F.turn(F.token("é"))]
    pieces = [b"event: x\r\ndata:%b\r\n\r\n: ping\r\n" % frame.replace(b"\n", b"\r\ndata: ") for frame in frames]
    early, late = pieces[0] + pieces[1][:30], pieces[1][30:] + pieces[2]

    def on_post(handler):
        handler.answer(early, kind="text/event-stream", extra_length=len(late), **{"x-own": "1"})
        handler.wfile.flush()
        stub.released.wait()
        handler.wfile.write(late)

    stub.on_post = on_post
    client = front(stub.url).client(x_trace="7")
    request = client.request("stream", client.message())
    with client.http.stream("POST", client.url, json=request) as response:
        chunks, got = response.iter_raw(), b""
        while len(got) < len(early):
            got += next(chunks)
        stub.released.set()
        assert (got, b"".join(chunks), response.headers["x-own"]) == (early, late, "1")
    assert (stub.requests[-1].body, stub.requests[-1].headers["x-trace"]) == (request, "7")
    assert last().stdout.replace(b"\ndata: ", b"\n") == b"data: " + b"\n\n".join(frames) + b"\n\n"


@pytest.mark.parametrize("answer", ["a whole stream", "a whole task", "half a stream"])
def test_a_client_that_hangs_up_cuts_short_only_an_answer_that_was_not_whole(front, stub, last, answer):
    operation, kind, body = {
        "a whole stream": ("stream", "text/event-stream", sse(F.turn(F.token("Hi")))),
        "a whole task": ("send", "application/json", json.dumps(envelope(F.task())).encode()),
        "half a stream": ("stream", "text/event-stream", sse([F.task(), F.token("Hi")])),
    }[answer]

    def stall(handler):
        handler.answer(body, kind=kind, extra_length=1)
        stub.released.wait()

    stub.on_post = stall
    dev = front(stub.url)
    client = dev.client()
    with client.http.stream("POST", client.url, json=client.request(operation, client.message())) as response:
        chunks, got = response.iter_raw(), b""
        while got != body:
            got += next(chunks)
    dev.server.wait_for_log(r" in [\d.]+ m?s")
    dev.server.process.terminate()
    dev.server.process.wait()
    assert (b"cut-short" in last("--pretty").stdout) == (answer == "half a stream")


def test_faults_are_found_as_they_pass_and_kept(front, stub, last):
    body = sse([F.task(), F.token("Hi")]) + b"data: {'a': 1}\n\n"
    stub.on_post = lambda handler: handler.answer(body, kind="text/event-stream")
    dev = front(stub.url)
    client = dev.client()
    assert client.http.post(dev.url, json=client.request("stream", client.message())).content == body
    dev.server.wait_for_log("invalid-json")
    report = last("-o", "json")
    assert [(each["name"], each["frame"]) for each in json.loads(report.stdout)["findings"]] == [("invalid-json", 3)]
    assert report.returncode == 1


def test_a_request_that_is_not_valid_is_the_agents_to_refuse(front, stub):
    stub.on_post = lambda handler: handler.answer(b"No.", 400, "text/html")
    answer = post(front(stub.url).url, json={"method": 3})
    assert (answer.status_code, answer.text, answer.headers["content-security-policy"]) == (400, "No.", "sandbox")


def test_no_credential_is_stored_or_shown(front, stub, tmp_path, last):
    secrets = [f"secret-number-{number}" for number in range(5)]
    scheme = {"type": "apiKey", "in": "header", "name": "X-Pass"}
    stub.pages["/" + CARD_PATH] = card(stub.url, securitySchemes={"k": scheme})
    echo = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32600, "message": " ".join(secrets[:4])}}
    stub.on_post = lambda handler: handler.answer(echo)
    dev = front(stub.url)
    client = dev.client(authorization=f"Bearer {secrets[0]}", x_pass=secrets[1], cookie=f"session={secrets[2]}")
    client.url += f"?api_key={secrets[3]}"
    with refused(-32600, secrets[0]):
        client.send(configuration={"pushNotificationConfig": {"url": stub.url, "token": secrets[4]}})
    assert all(secret in str(stub.requests[-1]) for secret in secrets)
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("tasks.db*") if file.is_file())
    assert b"-32600" in last().stdout
    assert b"secret-number" not in stored + last().stdout + dev.server.log.encode()


def test_it_calls_only_the_agent_that_was_named(front, stub):
    with Receiver() as other:
        more = [{"url": other.url, "transport": "GRPC"}, {"url": other.url, "transport": "JSONRPC"}]
        stub.pages["/" + CARD_PATH] = card(other.url + "rpc", additionalInterfaces=more, signatures=[{}])
        dev = front(stub.url)
        served = get(dev.url + CARD_PATH).json()
        assert (served["url"], served["additionalInterfaces"]) == (dev.url, [{"url": dev.url, "transport": "JSONRPC"}])
        assert "signatures" not in served
        assert (text_in(dev.client().stream()), stub.requests[-1].path) == ("Hi.", "/rpc")
        assert get(dev.url + "admin").status_code == 404

        stub.on_post = lambda handler: handler.answer(b"", 307, location=other.url)
        assert post(dev.url, json={}).status_code == 307
        stub.pages["/" + CARD_PATH] = stub.on_post
        front(stub.url).server.wait_for_log("The agent redirects to")
        assert not other.requests


def test_it_keeps_the_guards_of_dev(front, stub, tmp_path):
    dev = front(stub.url)
    before = len(stub.requests)
    assert post(dev.url, json={}, headers={"origin": "https://evil.example"}).status_code == 403
    assert post(dev.url, json={}, headers={"host": "evil.example"}).status_code == 403
    assert post(dev.url, content=b"{}", headers={"content-type": "text/plain"}).status_code == 415
    assert len(stub.requests) == before
    post(dev.url, json={}, headers={"via": "a tunnel", "sec-fetch-site": "same-origin", "cookie": "other=app"})
    assert stub.requests[-1].headers.keys() & {"x-forwarded-for", "cookie"} == {"x-forwarded-for"}
    for flags, cause in [
        ([stub.url, "--public-url", "https://agent.example"], "adds no authentication"),
        ([stub.url.replace("//", "//user:password@")], "has credentials"),
        ([stub.url, "--port", urlsplit(stub.url).port], "which is dev's too"),
    ]:
        assert cause in agentctl("dev", *flags, cwd=tmp_path).stderr


def test_it_carries_on_when_the_agent_restarts(launch, front, last):
    agent = start_python_sdk(launch)
    dev = front(agent.url)
    client = dev.client()
    with pytest.raises(httpx.RemoteProtocolError), client.open("stream", client.message("hang")) as results:
        next(results)
        agent.kill()
        list(results)
    dev.server.wait_for_log("Cannot reach")
    eventually(lambda: b"broke in mid-stream" in last("--pretty").stdout)
    with refused(-32603, "does not answer"):
        client.send()
    launch([sys.executable, "-P", HERE / "peers_sdk.py", urlsplit(agent.url).port], HERE)
    dev.server.wait_for_log("reached")
    assert client.send().state == "completed"
    assert "Traceback" not in dev.server.log


def test_a_cancel_of_a_waiting_task_is_kept(launch, front, last):
    client = front(start_python_sdk(launch).url).client()
    assert client.cancel(client.stream("ask")[0]["id"]).state == "canceled"
    assert b"canceled" in last("--pretty").stdout


def test_http_json_is_passed_on_shown_and_kept_too(launch, front, last, version):
    dev = front(start_js_sdk(launch, version).url)
    sent = agentctl("send", "Hello", "-a", dev.url, "--binding", "rest", "--stream")
    assert (sent.returncode, "one two" in sent.stdout) == (0, True), sent.stderr
    dev.server.wait_for_log(r"→ Hello(.|\n)*completed in")
    kept = last()
    assert (kept.returncode, b"You said " in kept.stdout, b"jsonrpc" in kept.stdout) == (0, True, False)
