"""The answer reaches every kind of caller, once."""

import asyncio
import html
import json
import re
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentctl import AgentMessage, Server
from agentctl.client.results import AgentReply
from agentctl.errors import AuthorError
from agentctl.playground.recording import Recordings
from agentctl.protocol.calls import Send
from agentctl.protocol.model import Part
from agentctl.protocol.wire.versions import CODECS
from agentctl.runtime.local import LocalAgent
from agentctl.transcript.reply import Reply
from agentctl.transcript.task import MAX_REPEATED_TEXT
from tests.support import scripted_agent
from tests.support.processes import AGENTCTL, agentctl, environment, eventually
from tests.support.receiver import Receiver
from tests.support.wire import Result, results_in, text_in, unwrap

MODES = ["both", "status", "artifact"]
SKY = [["progress", "Looking"], ["token", "The sky "], ["card", "sky"], ["token", "is blue."]]


@pytest.fixture(scope="module")
def served(launch_for_module, tmp_path_factory):
    """Gives the server of one `answer`. With none, the agent does not set it."""

    @cache
    def start(mode=""):
        folder = tmp_path_factory.mktemp("scripted")
        (folder / "agent.py").write_bytes(Path(scripted_agent.__file__).read_bytes())
        env = {"ANSWER": mode, "AGENTCTL_ALLOW_PRIVATE_WEBHOOKS": "true"}
        return launch_for_module([*AGENTCTL, "serve", "--port", "0", "--store", "tasks.db"], folder, env)

    return start


def plain(text):
    return re.sub("<artifact>[^<>]*</artifact>", "", text)


def answers_in(results):
    """The text of each artifact named `answer`, in updates or in Tasks."""
    artifacts = [each for result in results for each in result.get("artifacts") or [result.get("artifact", {})]]
    return [Result(each).text for each in artifacts if each.get("name") == "answer"]


def test_by_default_a_stream_a_send_a_get_a_subscription_and_a_push_have_the_same_artifact(served, version):
    client = served().client(version)
    with Receiver() as receiver:
        hook = {client.pick("pushNotificationConfig", "taskPushNotificationConfig"): {"url": receiver.url}}
        stream = client.stream(json.dumps(SKY), configuration=hook)
        eventually(lambda: any(b"completed" in request.body.lower() for request in receiver.requests))
    pushed = [unwrap({"result": json.loads(request.body)}, version) for request in receiver.requests]
    got = client.get(stream[0]["id"])
    asking = client.send(json.dumps([["question", "Go?"], *SKY]))
    with client.open("subscribe", {"id": asking["id"]}) as results:
        next(results)
        sent = client.send("yes", taskId=asking["id"])
        subscribed = list(results)

    assert [answers_in(each) for each in (stream, [sent], [got], subscribed, pushed)] == [["The sky is blue."]] * 5
    assert (stream[-2]["artifact"], stream[-2]["lastChunk"], stream[-1].state) == (
        got["artifacts"][-1],
        True,
        "completed",
    )


@pytest.mark.parametrize(
    ("mode", "in_status", "answers"),
    [("status", "LookingThe sky is blue.", []), ("artifact", "Looking", ["The sky is blue."])],
)
def test_an_agent_may_choose_tokens_only_or_the_artifact_only(served, version, mode, in_status, answers):
    client = served(mode).client(version)
    stream, sent = client.stream(json.dumps(SKY)), client.send(json.dumps(SKY))
    assert (text_in(stream).count("<artifact>"), plain(text_in(stream))) == (mode == "status", in_status)
    assert answers_in(stream) == answers_in([sent]) == answers
    assert plain(sent.text) == in_status.removeprefix("Looking")


def test_with_the_artifact_only_the_text_before_a_question_is_one_message(served):
    client = served("artifact").client()
    asked = client.stream(json.dumps([["token", "10 "], ["token", "EUR."], ["question", "Send?"], ["token", "Sent."]]))
    assert [result.text for result in asked[2:]] == ["10 EUR.", "Send?"]
    assert answers_in(client.stream("yes", taskId=asked[0]["id"])) == ["Sent."]


@pytest.mark.parametrize(
    "steps",
    [
        [["data", "a"]],
        [["card", "a"]],
        [["progress", "Looking"]],
        [["token", "Here it is."], ["artifact", "A report."]],
        [["token", "Hm."], ["fail", "No."]],
        [["token", "a", MAX_REPEATED_TEXT], ["token", "b"]],
    ],
)
def test_there_is_no_artifact_without_text_beside_a_text_artifact_or_past_the_limit(served, steps):
    client = served().client()
    stream = client.stream(json.dumps(steps))
    assert answers_in(stream) == answers_in([client.get(stream[0]["id"])]) == []


def unpacked(value):
    return zlib.decompress(value) if isinstance(value, bytes) and value.startswith(b"x") else value


def test_the_artifact_is_not_stored_and_the_agent_recalls_neither_it_nor_progress(served):
    client = served().client()
    task = client.send(json.dumps([["progress", "Looking"], ["status", "Thinking"], ["token", "ab", 50]]))
    recalled = client.send("recall", contextId=task["contextId"]).parts[0]["data"]
    assert recalled == {"history": ["ab" * 50], "artifacts": 0}
    with closing(sqlite3.connect(served().folder / "tasks.db")) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        rows = [repr(list(map(unpacked, row))) for name in tables for row in database.execute(f"SELECT * FROM {name}")]
    assert sum(row.count("ab" * 50) for row in rows if repr(task["id"]) in row) == 1


@pytest.mark.parametrize("flags", [[], ["--stream"]])
@pytest.mark.parametrize("mode", MODES)
def test_send_prints_the_text_once(served, mode, flags):
    steps = [step for step in SKY if step[0] != "card"]
    done = agentctl("send", json.dumps(steps), "-a", served(mode).url, *flags)
    assert (done.returncode, done.stdout) == (0, "The sky is blue.\n")


def test_an_unknown_answer_is_refused_at_load():
    with pytest.raises(AuthorError, match="answer='tokens'"):
        Server().agent(answer="tokens")(lambda: "hi")


def expected_text(steps):
    said = "".join(text for kind, text in steps if kind in ("token", "message"))
    closing_text = "".join(text for kind, text in steps if kind == "complete")
    said += "" if closing_text.strip() == said.strip() else closing_text
    return said or "".join(text for kind, text in steps if kind == "status")


async def in_process(mode, text, version):
    """What the pytest plugin and the playground make of one message."""
    async with LocalAgent(scripted_agent.scripted(mode).definition) as agent:
        call = Send(agent.message([Part("text", text)]), stream=True)
        frames = [frame async for frame in agent.exchange(call, version)]
        reply = Reply()
        for frame in frames:
            reply.add(frame.result)
        reply.finish()
        run = AgentReply(reply)
        recording = await Recordings(agent.store).get(run.task_id)
    pieces = [block["html"] for block in recording.views[0]["blocks"] if block["type"] == "markdown"]
    return run.text, html.unescape(re.sub("<[^>]*>|\n", "", "".join(pieces)))


WORDS = st.sampled_from(["Hello", "Hel", "lo", "é", "Rates"])
KINDS = st.sampled_from(["token", "token", "message", "progress", "status", "data", "card", "artifact"])
STEPS = st.builds(
    list.__add__,
    st.lists(st.tuples(KINDS, WORDS), max_size=6),
    st.lists(st.tuples(st.just("complete"), WORDS), max_size=1),
)


@pytest.mark.parametrize("mode", MODES)
def test_every_view_agrees_on_any_yields(served, mode, version):
    remote = served(mode).client(version)

    @settings(max_examples=30)
    @given(STEPS)
    @example([("token", "Hel"), ("token", "lo"), ("complete", "Hello")])
    @example([("status", "Rates"), ("token", "Hello")])
    def check(steps):
        text = json.dumps(steps)
        stream, sent = remote.stream(text), remote.send(text)
        got = remote.get(stream[0]["id"])
        views = [read(stream, version), read([sent], version), read([got], version)]
        if "status" in dict(steps) and not answers_in(stream):
            views[0] = views[
                1
            ]  # On the wire a yielded TaskStatus looks like a token, and no artifact tells them apart.
        assert [*views, *asyncio.run(in_process(mode, text, version))] == [expected_text(steps)] * 5
        assert answers_in(stream) == answers_in([sent]) == answers_in([got])
        assert answers_in(stream) in ([], [expected_text(steps)])

    check()


def read(results, version):
    """The text that agentctl's client makes of results that came over the wire."""
    reply = Reply()
    for result in results:
        reply.add(CODECS[version].read(result.kind.replace("-update", "Update"), result))
    reply.finish()
    return reply.plain_text


def test_the_plugin_and_the_reading_view_show_progress_as_a_step_and_a_tools_arguments(tmp_path):
    (tmp_path / "agent.py").write_bytes(Path(scripted_agent.__file__).read_bytes())
    (tmp_path / "test_it.py").write_text(f"""
def test_it(agent):
    run = agent.send({json.dumps(SKY)!r})
    assert (run.text, run.progress, run.artifacts) == ("The sky is blue.", ["Looking"], [])
    assert run.cards[0].payload == {{"tool": "search", "args": {{"q": "sky"}}, "result": "sky"}}
""")
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, env=environment(), capture_output=True)
    assert b"1 passed" in done.stdout
    seen = agentctl("inspect", "--pretty", "-m", json.dumps(SKY), cwd=tmp_path).stdout.partition("What the user sees")[
        2
    ]
    lines = [line.strip("│ ") for line in seen.splitlines()]
    assert (lines[1], seen.count("is blue.")) == ("· Looking", 1)
    assert 'args {"q":"sky"}' in lines


def test_a_message_whose_progress_mark_is_false_is_answer_text_everywhere():
    server = Server()

    @server.agent(answer="artifact")
    async def agent():
        yield AgentMessage("Blue.", metadata={"agentctl.progress": False})

    async def frames():
        async with LocalAgent(server.definition) as local:
            call = Send(local.message([Part("text", "Sky?")]), stream=True)
            return [frame.data async for frame in local.exchange(call)]

    results = results_in(b"".join(asyncio.run(frames())), "0.3")
    assert (text_in(results), answers_in(results)) == ("", ["Blue."])
