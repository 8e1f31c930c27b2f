"""The kinds of function, and what their parameters ask for."""

import functools
import threading
from typing import Annotated, Optional

import pytest

from agentctl import AgentArtifact, InputRequired, RunContext, Server, Tool, UserMessage
from agentctl.authoring.function import AgentFunction
from agentctl.errors import AuthorError
from agentctl.protocol.errors import ProtocolError
from agentctl.protocol.model import Message, Part
from tests.support.wire import HAS_SDK_1, text_in

HI = Message("m", "user", [Part("text", "hi")])


def where():
    return "loop" if threading.current_thread() is threading.main_thread() else "thread"


async def async_generator(text: str):
    yield text
    yield where()


def generator(text: str):
    yield text
    return where()


async def coroutine(text: str):
    return text + where()


def plain(text: str):
    return text + where()


class Instance:
    async def __call__(self, text: str):
        yield text
        yield where()


@functools.wraps(async_generator)
def decorated(*arguments):
    return async_generator(*arguments)


@pytest.mark.parametrize(
    ("function", "reply"),
    [
        (async_generator, "hiloop"),
        (generator, "hithread"),
        (coroutine, "hiloop"),
        (plain, "hithread"),
        (Instance(), "hiloop"),
        (Instance().__call__, "hiloop"),
        (decorated, "hiloop"),
        (functools.partial(plain), "hithread"),
        (lambda: "no parameters", "no parameters"),
        (lambda: None, ""),
    ],
)
def test_every_kind_of_function_runs_and_sync_code_stays_off_the_loop(converse, function, reply):
    [results] = converse(function)
    assert [results[0].kind, results[1].state, results[-1].state] == ["task", "working", "completed"]
    assert text_in(results) == reply


async def asks_async(text: str):
    city = yield InputRequired(text="Where?")
    yield f"{text} {city}"


def asks_sync(text: str):
    city = yield InputRequired(text="Where?")
    yield f"{text} {city}"


@pytest.mark.parametrize("function", [asks_async, asks_sync])
def test_a_question_returns_the_reply(converse, function):
    first, second = converse(function, "Weather in", "Lima")
    assert (first[-1].state, first[-1].text) == ("input-required", "Where?")
    assert (second[0].kind, text_in(second), second[-1].state) == ("task", "Weather in Lima", "completed")


def test_a_str_parameter_refuses_other_parts(converse):
    with pytest.raises(ProtocolError) as refusal:
        converse(plain, [Part("text", "hi"), Part("data", data={})])
    assert refusal.value.code == -32005


def test_a_user_message_is_the_default_and_holds_real_bytes(converse):
    seen = []
    file = Part("file", raw=b"\x00\xff", filename="a.bin", media_type="application/x-test")
    converse(lambda message: seen.append(message), [*HI.parts, Part("data", data=[1]), file])
    [message] = seen
    assert (message.text, message.data, message.metadata, len(message.parts)) == ("hi", [[1]], {}, 3)
    assert [(f.name, f.media_type, f.bytes) for f in message.files] == [("a.bin", "application/x-test", b"\x00\xff")]


def test_the_context_has_the_ids_and_the_conversation_so_far(converse):
    def agent(context: RunContext, text: str):
        yield "Let me "
        yield "see."
        yield InputRequired("Where?")
        yield {"ids": [context.task_id, context.context_id], "history": [[m.role, m.text] for m in context.history]}

    task, _, update, _ = converse(agent, "hi", "Lima")[1]
    history = [["user", "hi"], ["agent", "Let me see."], ["agent", "Where?"]]
    assert update.parts[0]["data"] == {"ids": [task["id"], task["contextId"]], "history": history}


@pytest.mark.parametrize(
    ("annotation", "kind"),
    [
        (str, str),
        ("str", str),
        (None | str, str),
        (Optional["str"], str),
        (Annotated[str, "note"], str),
        ("UserMessage", UserMessage),
        ("unimported.UserMessage | None", UserMessage),
    ],
)
def test_annotations_are_read_in_any_spelling(annotation, kind):
    def agent(given):
        return given

    agent.__annotations__["given"] = annotation
    assert type(AgentFunction(agent).call(HI, None)) is kind


@pytest.mark.sdk
@pytest.mark.parametrize("home", ["a2a.types", "agentctl.types"])
def test_a_message_imported_only_for_the_type_checker_is_the_class_that_was_meant(tmp_path, home):
    file = tmp_path / "agent.py"
    file.write_text(
        "from __future__ import annotations\n"
        f"if False:\n    from {home} import (\n        Message,\n    )\n"
        "def agent(message: Message, context: RunContext): return message, context\n"
    )
    namespace = {"__file__": str(file)}
    exec(file.read_text(), namespace)
    message, context = AgentFunction(namespace["agent"]).call(HI, "the context")
    assert (message.message_id, context) == ("m", "the context")
    assert hasattr(message, "DESCRIPTOR") == (HAS_SDK_1 and home == "a2a.types")


def test_parameters_with_defaults_keep_them():
    def agent(ctx, /, model: str = "small", *, text: str):
        return ctx, model, text

    assert AgentFunction(agent).call(HI, "the context") == ("the context", "small", "hi")


@pytest.mark.parametrize("source", ["def f(n: int): ...", "def f(a: str, b: str): ...", "def f(a: 'Unknown'): ..."])
def test_a_parameter_that_cannot_be_filled_is_refused_at_once(source):
    namespace = {}
    exec(source, namespace)
    with pytest.raises(AuthorError, match=r"f\(\) has a parameter that cannot be filled"):
        Server().agent()(namespace["f"])


def test_a_generator_that_runs_ahead_on_its_thread_sends_the_frames_of_its_async_twin(converse):
    def mixed():
        for turn in range(2):
            for number in range(150):
                yield from (f"{number} ", AgentArtifact([f"{number}"]), {"n": number}, Tool("t", number), None)
            yield InputRequired(f"{turn}?")
        yield AgentArtifact(["last"])

    async def twin():
        for value in mixed():
            yield value

    turns = converse(mixed, "go", "a", "b")
    assert [len(results) for results in turns] == [753, 753, 4]
    assert turns == converse(twin, "go", "a", "b")
