"""What `send`, `chat` and `task` take for the answer of someone else's agent."""

import json

import pytest

from tests.support.peers import Frames, Stub, card, envelope, sse
from tests.support.processes import agentctl


@pytest.fixture
def stub():
    with Stub() as stub:
        yield stub


def with_message(update, change):
    update.get("statusUpdate", update)["status"]["message"] |= change
    return update


def streams(f):
    tokens = [f.token("Bl"), f.token("ue.")]
    chunks = [f.artifact("a", "Bl"), f.artifact("a", "ue.", append=True)]
    echo = with_message(f.token("Sky?"), {"role": "user" if f.is_old else "ROLE_USER"})
    thought = with_message(f.token(""), {"parts": [f.part("Hm.") | {"metadata": {"adk_thought": True}}]})
    return {
        "tokens, then an artifact": f.turn(*tokens, f.artifact("a", "Blue.")),
        "tokens, then an artifact with a line feed": f.turn(*tokens, f.artifact("a", "Blue.\n")),
        "tokens, then chunks": f.turn(*tokens, *chunks),
        "tokens, then a closing message": [f.task(), *tokens, f.status("completed", "Blue.")],
        "an artifact, then a closing message": [f.task(), f.artifact("a", "Blue."), f.status("completed", "Blue.")],
        "chunks, then the whole artifact": f.turn(*chunks, f.artifact("a", "Blue.")),
        "chunks, then a Task": [f.task(), *chunks, f.task("completed", artifacts=[f.whole("a", "Blue.")])],
        "an echo of the user": f.turn(echo, *tokens),
        "a thought": f.turn(thought, *tokens),
        "signing in meanwhile": f.turn(f.status("auth-required", **{"final": False} if f.is_old else {}), *tokens),
    }


@pytest.mark.parametrize("name", streams(Frames()))
def test_a_pipe_gets_the_answer_once_and_nothing_else(stub, version, name):
    stub.streams(streams(Frames(version))[name])
    done = agentctl("send", "Sky?", "-a", stub.url, "--stream", "--a2a-version", version)
    assert (done.returncode, done.stdout) == (0, "Blue.\n")


f = Frames()


def test_chat_and_task_read_by_the_same_rule(stub):
    stub.streams(streams(f)["tokens, then an artifact"])
    assert agentctl("chat", "-a", stub.url, stdin=b"Sky?\n").stdout.count("Blue.") == 1
    stub.answers(envelope(f.task("completed", "Blue.", artifacts=[f.whole("a", "Blue.")])))
    assert agentctl("task", "get", "t", "-a", stub.url).stdout.count("Blue.") == 1


def test_an_artifact_that_only_starts_like_the_tokens_is_not_lost(stub):
    stub.streams(f.turn(f.token("Blue."), f.artifact("a", "Blue."), f.artifact("a", " And red.", append=True)))
    assert "Blue. And red." in agentctl("send", "Sky?", "-a", stub.url, "--stream").stdout


def test_a_pipe_gets_the_text_of_an_artifact_exactly(stub):
    text = "# Notes\n\n\tif __name__ == '__main__':\r\n\x1b[1m**é**  \n"
    stub.streams(f.turn(f.artifact("a", text)))
    assert agentctl("send", "Sky?", "-a", stub.url, "--stream", text=False).stdout == text.encode()


def test_a_bare_message_for_each_token_is_printed_with_a_warning(stub):
    stub.streams([f.message("Bl"), f.message("ue.")])
    done = agentctl("send", "Sky?", "-a", stub.url, "--stream")
    assert (done.returncode, done.stdout, "warning" in done.stderr.lower()) == (0, "Blue.\n", True)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (sse(f.turn(f.token("Blue.")))[:-1], "text/event-stream"),
        (sse(f.turn(f.token("Blue."))).replace(b"\n\n", b"\n \n"), "text/event-stream"),
        ("\n".join(json.dumps(envelope(each)) for each in f.turn(f.token("Blue."))).encode(), "application/x-ndjson"),
    ],
    ids=["no last blank line", "space on the blank line", "JSON lines"],
)
def test_send_reads_a_badly_framed_stream_and_inspect_fails_it(stub, body, kind):
    stub.answers(body, kind=kind)
    assert agentctl("send", "Sky?", "-a", stub.url, "--stream").stdout == "Blue.\n"
    checked = agentctl("inspect", stub.url, "--check")
    assert (checked.returncode, "sse-framing" in checked.stdout) == (1, True)


def test_a_note_fails_no_strict_run(stub):
    checked = agentctl("inspect", stub.url, "--check", "--strict", "-o", "json")
    report = json.loads(checked.stdout)
    assert (checked.returncode, report["ok"], report["warnings"]) == (0, True, 0)
    assert [finding["name"] for finding in report["findings"]] == ["text-only-in-status"]


def test_a_named_url_is_the_card_though_the_paths_under_it_are_forbidden(stub):
    forbid = lambda handler: handler.answer(b"", 403)  # noqa: E731
    stub.pages = {"/cards/sky": card(stub.url)}
    stub.pages |= {f"/cards/sky/.well-known/{name}.json": forbid for name in ("agent-card", "agent")}
    assert agentctl("send", "Sky?", "-a", f"{stub.url}cards/sky").stdout == "Hi.\n"


def interfaces(url, *versions):
    offers = [{"url": f"{url}v{each}", "protocolBinding": "JSONRPC", "protocolVersion": each} for each in versions]
    return card(None, protocolVersion=None, supportedInterfaces=offers)


@pytest.mark.parametrize(("versions", "path"), [(["1.1", "1.0"], "/v1.0"), (["2.0", "0.3", "1.0"], "/v0.3")])
def test_the_first_interface_that_we_support_is_called(stub, versions, path):
    stub.show(interfaces(stub.url, *versions))
    agentctl("send", "Sky?", "-a", stub.url)
    assert stub.requests[-1].path == path


def test_a_1_0_card_before_a_0_3_server_gets_the_flag_suggested(stub):
    stub.show(interfaces(stub.url, "1.0"))
    stub.answers({"jsonrpc": "2.0", "id": 1, "error": {"code": -32601, "message": "Method not found"}})
    assert "--a2a-version 0.3" in agentctl("send", "Sky?", "-a", stub.url).stderr


@pytest.mark.parametrize(("place", "path", "cookie"), [("query", "/?key=s3cr3t", None), ("cookie", "/", "key=s3cr3t")])
def test_an_api_key_goes_where_the_card_says(stub, place, path, cookie):
    stub.show(card(stub.url, securitySchemes={"main": {"type": "apiKey", "in": place, "name": "key"}}))
    agentctl("send", "Sky?", "-a", stub.url, "--api-key", "s3cr3t")
    seen = stub.requests[-1]
    assert (seen.path, seen.headers.get("cookie"), seen.headers.get("x-api-key")) == (path, cookie, None)


@pytest.mark.parametrize("command", [["send", "Sky?", "-a"], ["chat", "-a"], ["inspect"]])
def test_each_command_sets_the_messages_metadata_and_asks_for_extensions(stub, command):
    flags = ["--message-metadata", '{"urn:mood": {"level": 3}}', "--extension", "urn:mood", "--extension", "urn:b"]
    assert agentctl(*command, stub.url, *flags, stdin=b"Sky?\n").returncode == 0
    seen = stub.requests[-1]
    assert seen.body["params"]["message"]["metadata"] == {"urn:mood": {"level": 3}}
    assert seen.headers["x-a2a-extensions"].replace(" ", "") == "urn:mood,urn:b"
