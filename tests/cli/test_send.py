import json
import shlex
import signal
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from tests.support.peers import Frames, Stub, card, envelope, heed_ctrl_c, sse, start_own
from tests.support.processes import AGENTCTL, agentctl
from tests.support.requirements import unix_only

f = Frames()


@pytest.fixture(scope="module")
def url(launch_for_module, tmp_path_factory):
    return start_own(launch_for_module, tmp_path_factory.mktemp("agent")).url


def test_with_no_agent_named_it_talks_to_the_projects_port(tmp_path):
    with Stub() as stub:
        stub.show(card(f"{stub.url}public-url"))
        (tmp_path / "pyproject.toml").write_text(f"[tool.agentctl]\nport = {urlsplit(stub.url).port}\n")
        done = agentctl("send", "2+2", "--stream", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "Hi.\n")
    assert done.stderr.split() == ["state", "completed", "task", "t", "context", "c"]
    assert (stub.requests[-1].path, stub.requests[-1].body["params"]["message"]["parts"][0]["text"]) == ("/", "2+2")


def test_the_printed_command_answers_the_question(url):
    asked = agentctl("send", "ask", "-a", url)
    command = shlex.split(asked.stderr.partition("Answer with: ")[2])
    answered = agentctl(*command[1:])
    assert (asked.returncode, asked.stdout) == (0, "? Which city?\n")
    assert answered.stdout == "You said your answer.\n"


@pytest.mark.parametrize("flags", [[], ["--stream"]])
def test_an_answer_shows_only_what_its_own_turn_made(url, flags):
    asked = agentctl("send", "draft", "-a", url)
    assert "First draft" in asked.stdout and "tool search" in asked.stdout
    answered = agentctl(*shlex.split(asked.stderr.partition("Answer with: ")[2])[1:], *flags)
    assert "Last draft" in answered.stdout
    assert "First draft" not in answered.stdout and "search" not in answered.stdout


@pytest.mark.parametrize("status", [200, 403, 502])
def test_an_answer_is_sent_to_an_agent_whose_get_does_not_work(status):
    with Stub() as stub:
        usual = stub.on_post
        stub.on_post = lambda post: (
            usual(post) if "message" in stub.requests[-1].body["params"] else post.answer(b"<html>", status)
        )
        done = agentctl("send", "Yes", "-a", stub.url, "--task-id", "t", "--context-id", "c")
    assert (done.returncode, done.stdout) == (0, "Hi.\n")


@pytest.mark.parametrize("flags", [[], ["--stream"]])
def test_an_answer_on_0_3_gets_the_task_once_and_without_its_history(flags):
    with Stub() as stub:
        usual, task = stub.on_post, f.task("input-required")
        stub.on_post = lambda post: (
            usual(post) if "message" in stub.requests[-1].body["params"] else post.answer(envelope(task))
        )
        assert agentctl("send", "Yes", "-a", stub.url, "--task-id", task["id"], *flags).stdout == "Hi.\n"
    got, sent = (seen.body["params"] for seen in stub.requests if seen.body)
    assert got == {"id": task["id"], "historyLength": 0}
    assert sent["message"]["contextId"] == task["contextId"]


@pytest.mark.parametrize(("status", "suggests_the_old_version"), [(200, True), (400, True), (413, False)])
def test_only_an_invalid_request_that_may_be_the_versions_fault_suggests_the_old_one(status, suggests_the_old_version):
    with Stub() as stub:
        refusal = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32600, "message": "No."}}
        stub.on_post = lambda post: post.answer(refusal, status=status)
        done = agentctl("send", "Hi", "-a", stub.url, "--a2a-version", "1.0")
    assert "No (-32600)" in done.stderr
    assert ("--a2a-version 0.3" in done.stderr) == suggests_the_old_version


@pytest.mark.parametrize("flags", [["--stream"], ["--a2a-version", "0.3"]])
def test_cards_and_artifacts_are_shown_and_nothing_is_saved(url, tmp_path, flags):
    done = agentctl("send", "everything", "-a", url, *flags, cwd=tmp_path)
    for expected in (
        "hahaha...",
        '"progress": 50',
        "tool search",
        "found",
        "payment pi_1",
        "one ",
        "2 bytes",
    ):
        assert expected in done.stdout
    assert "<artifact>" not in done.stdout and "--save-files" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_files_are_saved_on_request_inside_the_folder(url, tmp_path):
    agentctl("send", "file", "-a", url, "--save-files", "a/b", cwd=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.bin")} == {tmp_path / "a/b/notes.bin": b"\x00\x01"}


def test_files_and_data_arrive_exactly_and_json_is_the_agents_own(url, tmp_path):
    (tmp_path / "é 1.png").write_bytes(b"\x89\r\n")
    (tmp_path / "d.json").write_bytes(b'\xef\xbb\xbf{"n": 9007199254740993}\r\n')
    attached = ["--file", "é 1.png", "--data", "d.json", "--data", "[1]", "--data", "-"]
    done = agentctl("send", "parts", *attached, "-a", url, "-o", "json", cwd=tmp_path, stdin=b'{"a": 1}')
    files, data = (part["data"] for part in json.loads(done.stdout)["task"]["status"]["message"]["parts"])
    assert files == {"files": [["é 1.png", "image/png", "890d0a"]]}
    assert data == {"data": [{"n": 9007199254740993}, [1], {"a": 1}]}


def test_a_stream_in_json_is_a_line_for_each_frame(url):
    done = agentctl("send", "-", "-a", url, "-o", "json", "--stream", stdin=b"Hi")
    assert [[*json.loads(line)] for line in done.stdout.splitlines()] == [
        ["task"],
        *[["statusUpdate"]] * 3,
        ["artifactUpdate"],
        ["statusUpdate"],
    ]


def test_a_link_in_a_question_is_never_broken_over_lines():
    link = "https://example.com/sign-in?" + "x" * 300
    with Stub() as stub:
        stub.streams([f.task(), f.status("auth-required", f"Open {link}")])
        assert agentctl("send", "Hi", "-a", stub.url, "--stream").stdout == f"sign in: Open {link}\n"


def test_a_failed_task_is_a_warning_and_not_an_error(url):
    done = agentctl("send", "fail", "-a", url)
    assert (done.returncode, "warning: The task failed." in done.stderr) == (0, True)


def test_a_cut_stream_keeps_its_text_and_a_pipe_gets_it_exactly():
    with Stub() as stub:
        stub.streams([f.task(), f.token("\x1b[2J[bold]So far")], extra_length=9)
        cut, refusal = stub.on_post, {"jsonrpc": "2.0", "id": 1, "error": {"code": -32601, "message": "No."}}
        stub.on_post = lambda post: cut(post) if "message" in stub.requests[-1].body["params"] else post.answer(refusal)
        done = agentctl("send", "Hi", "-a", stub.url, "--stream")
    assert (done.returncode, done.stdout) == (3, "\x1b[2J[bold]So far\n")
    assert f"agentctl task subscribe t -a {stub.url}" in done.stderr


def test_a_refusal_in_json_is_an_error_object_without_the_token():
    with Stub() as stub:
        stub.answers({"error": "Bad token s3cret-token"}, 401)
        done = agentctl("send", "Hi", "-a", stub.url, "-o", "json", env={"A2ACLI_BEARER": "s3cret-token"})
    assert stub.requests[-1].headers["authorization"] == "Bearer s3cret-token"
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (4, "A2ACLI_ERR_AUTH_FAILED")
    assert "s3cret-token" not in done.stdout + done.stderr


def test_a_slow_agent_times_out(url):
    done = agentctl("send", "hang", "-a", url, "--timeout", "300ms")
    assert (done.returncode, "Timed out after 0.3 s" in done.stderr) == (5, True)


@unix_only
def test_ctrl_c_leaves_the_task_running_and_says_how_to_follow_it(url, launch, tmp_path):
    sender = launch([*AGENTCTL, "send", "hang", "-a", url, "--stream"], tmp_path, preexec_fn=heed_ctrl_c)
    sender.wait_for_log("You said")
    sender.process.send_signal(signal.SIGINT)
    assert sender.process.wait() == 130
    assert "task subscribe" in sender.log and "Traceback" not in sender.log


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "nothing to send"),
        (["--data", "{a: 1}"], "not valid JSON"),
        (["--file", "missing.pdf"], "missing.pdf is not a file"),
        (["--data", "key=value"], "--data: Cannot read key=value"),
        (["Hi", "--timeout", "soon"], "not a length of time"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(arguments, cause):
    with Stub() as stub:
        done = agentctl("send", *arguments, "-a", stub.url)
    assert (done.returncode, cause in done.stderr, stub.requests) == (2, True, [])


def test_only_real_credentials_are_redacted_and_never_in_files_or_in_what_is_sent_back(tmp_path):
    report = f.artifact("r", {"limit": 1000000, "token": "s3cret-token"})
    report["artifact"]["name"] = "report"
    headers = "-H", "X-Max-Tokens: 100000", "-H", "X-Session-Id: context-7", "-H", "X-Auth-Token: context-7-secret"
    with Stub() as stub:
        stub.streams([f.task(), f.token("100000 context-7 s3cret-token"), report, f.status("completed")])
        done = agentctl("send", "Hi", "-a", stub.url, "--bearer", "s3cret-token", *headers, "--save-files", tmp_path)
        assert "100000 context-7 [redacted]" in done.stdout and "s3cret-token" not in done.stdout + done.stderr
        assert json.loads((tmp_path / "report.json").read_text()) == {"limit": 1000000, "token": "s3cret-token"}

        stub.streams([f.message("Hi.", contextId="context-7-secret")])
        agentctl("chat", "-a", stub.url, *headers, stdin=b"one\ntwo\n")
        assert stub.requests[-1].body["params"]["message"]["contextId"] == "context-7-secret"


@pytest.mark.parametrize("command", [["send", "Hi"], ["inspect", "--pretty"], ["inspect"]], ids=" ".join)
@pytest.mark.parametrize("output", [[], ["-o", "json"]], ids=["text", "json"])
def test_no_view_shows_an_echoed_credential_or_changes_a_number(command, output):
    with Stub() as stub:
        stub.streams([f.task("completed", "It is s3cret-token.", {"n": [123456, 1234567]})])
        address = ["-a", stub.url] if command[0] == "send" else [stub.url]
        flags = [] if "--pretty" in command else output
        done = agentctl(*command, *address, *flags, "--bearer", "s3cret-token", "--api-key", "123456")
    assert "It is [redacted]." in done.stdout and "s3cret-token" not in done.stdout + done.stderr
    assert "1234567" in done.stdout
    if flags:
        assert "[123456, 1234567]" in json.dumps(json.loads(done.stdout))


def test_a_plain_send_gives_up_on_an_endless_stream():
    def flood(handler):
        handler.answer(sse([f.task()]), kind="text/event-stream", extra_length=10**12)
        with suppress(OSError):
            for _ in range(10_000):
                handler.wfile.write(sse([f.token("x" * 2**16)]))

    with Stub() as stub:
        stub.on_post = flood
        done = agentctl("send", "Hi", "-a", stub.url, "-o", "json")
    assert done.returncode == 1
    assert "with over 16 MiB of frames" in done.stderr
