"""Other people's frameworks call the templates, and `send` calls their servers. Each has an environment of its own."""

import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.support.processes import AGENTCTL, agentctl, environment
from tests.support.receiver import Receiver
from tests.support.requirements import require

pytestmark = pytest.mark.frameworks

HERE = Path(__file__).parent
NO_TELEMETRY = {"OTEL_SDK_DISABLED": "true", "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true"}
CALLERS = ["adk remote", "adk tool", "strands call", "microsoft run", "microsoft stream"]
SKY = "The sky is blue."
CALLS = {
    "strawberry": {"name": "count_letter", "arguments": '{"text": "strawberry", "letter": "r"}'},
    "refund": {"name": "refund", "arguments": '{"order": "7"}'},
}


def python_of(framework):
    python = HERE.parents[1] / ".venv-frameworks" / framework / "bin" / "python"
    require(python.exists(), "the environments that tests/frameworks/install makes")
    return python


def peer(framework, *arguments):
    return [python_of(framework), "-P", HERE / "peers" / f"{framework}.py", *arguments]


def answer_to(caller, url, text):
    done = subprocess.run(peer(*caller.split(), url, text), env=environment(**NO_TELEMETRY), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def chat_completion(request):
    """A model that calls a tool if it is asked to, and else talks of the sky."""
    last = json.loads(request.body)["messages"][-1]
    deltas = [{"content": token} for token in ["The ", "sky ", "is ", "blue."]]
    if last["role"] == "tool":
        deltas = [{"content": "There are "}, {"content": last["content"]}, {"content": "."}]
    elif function := next((call for word, call in CALLS.items() if word in str(last["content"])), None):
        deltas = [{"tool_calls": [{"index": 0, "id": "call-1", "type": "function", "function": function}]}]
    choices = [{"index": 0, "delta": delta} for delta in [{"role": "assistant"}, *deltas]]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    chunks = [json.dumps({"object": "chat.completion.chunk", "choices": [choice]}) for choice in choices]
    return 200, {"content-type": "text/event-stream"}, "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"])


@pytest.fixture(scope="module")
def with_model():
    with Receiver(chat_completion) as model:
        yield {"OPENAI_BASE_URL": model.url, "OPENAI_MODEL": "stub", "OPENAI_API_KEY": "stub", **NO_TELEMETRY}


@pytest.fixture(scope="module")
def template_url(launch_for_module, tmp_path_factory, with_model):
    @cache
    def start(template, answer=None):
        folder = tmp_path_factory.mktemp("new") / "agent"
        assert agentctl("new", "agent", "-t", template, cwd=folder.parent).returncode == 0
        if answer:
            source = (folder / "agent.py").read_text()
            (folder / "agent.py").write_text(source.replace("@server.agent(", f"@server.agent(answer={answer!r},"))
        return launch_for_module([*AGENTCTL, "serve", "--port", "0"], folder, with_model).url

    return start


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(
    ("template", "text", "card", "answer"),
    [
        ("basic", "6 * 7", {"tool": "calculator", "result": "42"}, "Working on it. The answer is 42."),
        ("llm", "What colour is the sky?", None, SKY),
        ("llm", "How many r's are in strawberry?", {"tool": "count_letter", "result": "3"}, "There are 3."),
    ],
    ids=["basic", "llm", "llm with a tool"],
)
def test_each_caller_gets_a_templates_answer_once(template_url, caller, template, text, card, answer):
    got = answer_to(caller, template_url(template), text)
    cards = []
    while caller.startswith("microsoft") and got.startswith("{"):  # It gives each data part as text.
        data, end = json.JSONDecoder().raw_decode(got)
        cards, got = [*cards, data["payload"]], got[end:].lstrip("\n")
    assert got == answer
    assert cards[-1:] == ([card] if card and caller.startswith("microsoft") else [])


@pytest.mark.parametrize("caller", CALLERS)
def test_the_other_kinds_of_answer_give_what_the_docs_say(template_url, caller):
    assert answer_to(caller, template_url("llm", "artifact"), "Sky?") == SKY
    assert answer_to(caller, template_url("llm", "status"), "Sky?") == (SKY if caller.startswith("microsoft") else "")


@pytest.mark.parametrize("way", ["serve", "executor"])
@pytest.mark.parametrize("server", ["adk {}", "strands {}", "strands {} compliant"])
def test_send_prints_the_answer_of_each_server_once(launch, tmp_path, with_model, server, way):
    url = launch(peer(*server.format(way).split()), tmp_path, with_model).url
    for flags in ([], ["--stream"]):
        done = agentctl("send", "What colour is the sky?", "-a", url, *flags)
        assert (done.returncode, done.stdout) == (0, f"{SKY}\n"), done.stderr
    if way == "executor":  # Strands' client puts a line break between an artifact's chunks.
        assert answer_to("adk remote" if "adk" in server else "strands call", url, "Sky?").split() == SKY.split()


def test_the_langgraph_example_pays_an_approved_refund_once_across_a_restart(launch, tmp_path, with_model):
    page = (HERE.parents[1] / "docs/frameworks.md").read_text()
    (tmp_path / "agent.py").write_text(re.search("```python\n(.*?)```", page, re.DOTALL)[1])
    command = [python_of("langgraph"), "-m", "agentctl", "serve", "--port", "0"]
    first = launch(command, tmp_path, with_model | {"GRAPH_DB": "graph.db"})
    asked = first.client().send("Please refund order 7.")
    assert asked.text == "Refund order 7?"
    first.kill()
    second = launch(command, tmp_path, with_model | {"GRAPH_DB": "graph.db"})
    assert second.client().send("yes", taskId=asked["id"]).text.endswith("The refund is paid..")
    assert (first.log + second.log).count("Paying order 7 back.") == 1


@pytest.fixture
def graph_project(tmp_path):
    assert agentctl("new", "shop", "-t", "langgraph", cwd=tmp_path).returncode == 0
    return tmp_path / "shop"


def test_the_langgraph_template_passes_its_tests_and_mypy(graph_project):
    python = python_of("langgraph")
    mypy = [sys.executable, "-m", "mypy", "--python-executable", python, "--check-untyped-defs", "."]
    for command in ([python, "-m", "pytest", "-q"], mypy):
        variables = environment(MYPYPATH=str(HERE.parents[1]), **NO_TELEMETRY)
        done = subprocess.run(command, cwd=graph_project, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("has_model", [False, True])
def test_the_langgraph_template_pays_once_across_a_restart(launch, graph_project, with_model, has_model):
    command = [python_of("langgraph"), "-m", "agentctl", "serve", "--port", "0"]
    variables = with_model if has_model else NO_TELEMETRY
    first = launch(command, graph_project, variables)
    asked = first.client().send("Please refund order 7.")
    assert asked.text == "Refund order 7?"
    first.close()
    results = launch(command, graph_project, variables).client().stream("yes", taskId=asked["id"])
    tokens = [result.text for result in results if result.state == "working" and result.text]
    assert len(tokens) > 3
    assert "Order 7 is refunded." in "".join(tokens)
    assert (graph_project / ".agentctl/data/refunds.txt").read_text() == "7\n"
