"""The SDK's own types, on whichever line is installed."""

import importlib
import subprocess
import sys

import a2a.types
import pytest

import agentctl.types as types
from agentctl import AgentArtifact, AgentMessage, ArtifactChunk, InputRequired
from agentctl.errors import AuthorError
from agentctl.types import (
    Artifact,
    DataPart,
    FilePart,
    FileWithBytes,
    FileWithUri,
    Message,
    Part,
    Role,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
    TextPart,
)
from tests.support.wire import HAS_SDK_1, text_in

pytestmark = pytest.mark.sdk

LINK = FileWithUri(uri="https://a.test/a.png", mime_type="image/png", name="a.png")
INLINE = FileWithBytes(bytes="aGk=", mime_type="text/plain", name="hi.txt")
OTHER_IDS = {"task_id": "other", "context_id": "other"}


def message(text, **fields):
    return Message(role=Role.agent, message_id="m-1", parts=[Part(root=TextPart(text=text))], **fields)


def test_the_types_are_the_sdks_own():
    assert Message.__module__ == ("a2a.compat.v0_3.types" if HAS_SDK_1 else "a2a.types")
    assert {"AgentSkill", "Role", "Task", "TextPart"} <= set(types.__all__)


def test_wrappers_alone_never_import_the_sdk():
    script = (
        "import sys, agentctl.server; from agentctl.emit.catalog import CATALOG\n"
        "for kind in ('text', 'dict', 'agent-message', 'chunk', 'file', 'input-required', 'tool'):\n"
        "    CATALOG[kind].frames()\n"
        "print([name for name in ('a2a', 'pydantic', 'google.protobuf') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (TextPart(text="a"), "a"),
        (Part(root=TextPart(text="a")), "a"),
        (DataPart(data={"snake_case": None, "n": 2**53 + 1}), {"snake_case": None, "n": 2**53 + 1}),
        (LINK, FilePart(file=LINK)),
        (INLINE, Part(root=FilePart(file=INLINE))),
    ],
)
def test_a_part_is_sent_as_its_plain_twin_is(sent, value, plain):
    assert sent(value) == sent(plain) != []


def test_file_parts_keep_their_name_type_and_metadata(sent, version):
    expected = {
        "0.3": [
            {"file": {"mimeType": "image/png", "name": "a.png", "uri": "https://a.test/a.png"}, "kind": "file"},
            {
                "file": {"bytes": "aGk=", "mimeType": "text/plain", "name": "hi.txt"},
                "kind": "file",
                "metadata": {"a": 1},
            },
        ],
        "1.0": [
            {"filename": "a.png", "mediaType": "image/png", "url": "https://a.test/a.png"},
            {"filename": "hi.txt", "mediaType": "text/plain", "metadata": {"a": 1}, "raw": "aGk="},
        ],
    }
    updates = sent(LINK, FilePart(file=INLINE, metadata={"a": 1}))
    assert [part for update in updates for part in update.parts] == expected[version]


def test_a_message_is_carried_by_a_status_update_with_the_tasks_ids(sent):
    [update] = sent(message("Hi", metadata={"k": 1}, **OTHER_IDS))
    assert (update.kind, update.state, update.text) == ("status-update", "working", "Hi")
    expected = {"messageId": "m-1", "taskId": "T", "contextId": "C", "metadata": {"k": 1}}
    assert update["status"]["message"].items() >= expected.items()


def test_an_artifact_keeps_every_field(sent):
    fields = {"artifact_id": "a", "name": "n", "description": "d", "metadata": {"k": 1}, "extensions": ["urn:x"]}
    [update] = sent(Artifact(parts=[Part(root=TextPart(text="t")), Part(root=FilePart(file=LINK))], **fields))
    assert [update] == sent(AgentArtifact(parts=[TextPart(text="t"), FilePart(file=LINK)], **fields))
    assert len(update["artifact"]) == 6


@pytest.mark.parametrize("state", ["working", "input-required", "auth-required", "completed", "failed", "rejected"])
def test_a_status_sets_the_state(sent, version, state):
    [update] = sent(TaskStatus(state=TaskState(state), message=message("Hi"), timestamp="2030-01-02T04:00:00+01:00"))
    assert (update.state, update.text) == (state, "Hi")
    assert update["status"]["timestamp"].startswith("2030-01-02T03:00:00.000")
    assert update.get("final") == (state != "working" if version == "0.3" else None)


def test_events_take_the_tasks_ids_and_obey_its_lifecycle(sent):
    artifact = Artifact(artifact_id="a", parts=[Part(root=TextPart(text="t"))])
    chunk = TaskArtifactUpdateEvent(artifact=artifact, append=True, metadata={"k": 1}, **OTHER_IDS)
    status = TaskStatusUpdateEvent(status=TaskStatus(state="working"), final=True, metadata={"k": 1}, **OTHER_IDS)
    updates = sent(chunk, chunk, status)
    assert [(u["taskId"], u["contextId"], u["metadata"]) for u in updates] == [("T", "C", {"k": 1})] * 3
    assert (updates[0]["append"], updates[1]["append"], updates[2].get("final", False)) == (False, True, False)


def test_wrappers_fit_inside_the_sdks_types(sent):
    said = AgentMessage(parts=["Who?", {"n": 1}, b"\xff", [1]], metadata={"k": 1})
    question = sent(InputRequired(message=said))
    assert sent(TaskStatus(state=TaskState.input_required, message=said)) == question
    assert sent(TaskStatusUpdateEvent(status=InputRequired(message=said), final=True, **OTHER_IDS)) == question

    artifact = AgentArtifact(parts=["t", LINK], name="n")
    assert sent(TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **OTHER_IDS)) == sent(artifact)


def test_a_terminal_status_ends_the_task_and_closes_the_generator(converse):
    log = []

    async def agent():
        try:
            yield TaskStatus(state=TaskState.rejected, message=AgentMessage(text="No."))
            log.append("went on")
        finally:
            log.append("closed")

    [[_, _, end]] = converse(agent)
    assert (end.state, end.text, log) == ("rejected", "No.", ["closed"])


def test_a_waiting_status_returns_the_reply_as_the_sdks_message(converse):
    async def agent(first: Message):
        reply = yield TaskStatus(state=TaskState.input_required, message=message("And?"))
        yield f"{first.parts[0].root.text} {reply.parts[0].root.text} {reply.role is Role.user}"

    assert text_in(converse(agent, "one", "two")[1]) == "one two True"


cycle = {}
cycle["self"] = cycle


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (TaskStatus(state=TaskState.submitted), "cannot become submitted"),
        (TaskState.completed, r"Yield TaskStatus\(state="),
        (types.Task(id="t", context_id="c", status=TaskStatus(state="working")), "The server makes the Task"),
        (FileWithBytes(bytes="not base64!"), "Expected base64"),
        (TaskStatus(state="working", timestamp="noon"), "ISO 8601"),
        (DataPart(data={"a": [float("nan")]}), r"\['data'\]\['a'\]\[0\] is nan"),
        (DataPart(data={"a": object()}), r"\['a'\] is of type object"),
        (DataPart(data=cycle), "contains itself"),
        (TextPart.model_construct(text="\ud800"), "lone surrogate"),
    ],
)
def test_what_cannot_be_sent_is_explained(sent, value, complaint):
    with pytest.raises(AuthorError, match=complaint):
        sent(value)


if HAS_SDK_1:
    from google.protobuf.struct_pb2 import Value

    proto = a2a.types
    TEXT = [proto.Part(text="t")]
    WAITING = proto.TaskStatus(state="TASK_STATE_INPUT_REQUIRED", message=proto.Message(parts=TEXT))
    ARTIFACT = proto.Artifact(artifact_id="a", name="n", parts=TEXT, metadata={"k": 1})

    @pytest.mark.parametrize(
        ("value", "twin"),
        [
            (TEXT[0], "t"),
            (proto.Part(data=Value(struct_value={"n": [50, 0.5]})), {"n": [50, 0.5]}),
            (proto.Part(data=Value(list_value=[1])), [1]),
            (proto.Part(raw=b"hi", media_type="text/plain", filename="hi.txt"), INLINE),
            (proto.Part(url=LINK.uri, media_type="image/png", filename="a.png"), LINK),
            (proto.Message(message_id="m-1", role=proto.Role.ROLE_AGENT, parts=TEXT), message("t")),
            (proto.Message(parts=TEXT), "t"),
            (ARTIFACT, AgentArtifact(["t"], artifact_id="a", name="n", metadata={"k": 1})),
            (WAITING, InputRequired("t")),
            (InputRequired(message=proto.Message(parts=TEXT)), InputRequired("t")),
            (proto.TaskStatusUpdateEvent(status=WAITING), InputRequired("t")),
            (
                proto.TaskArtifactUpdateEvent(artifact=ARTIFACT, append=True, last_chunk=True),
                ArtifactChunk(TEXT, artifact_id="a", name="n", metadata={"k": 1}, last_chunk=True),
            ),
        ],
    )
    def test_protobuf_types_are_sent_as_their_twins_are(sent, value, twin):
        assert repr(sent(value)) == repr(sent(twin))  # repr tells 50 from 50.0

    def test_protobuf_that_json_cannot_hold_is_explained(sent):
        with pytest.raises(AuthorError, match="NaN"):
            sent(proto.Part(data=Value(number_value=float("nan"))))

    def test_messages_arrive_as_protobuf_when_that_is_the_annotation(converse):
        async def agent(first: proto.Message):
            reply = yield InputRequired("And?")
            yield f"{first.parts[0].text} {reply.parts[0].text} {reply.role == proto.Role.ROLE_USER}"

        assert text_in(converse(agent, "one", "two")[1]) == "one two True"


def test_the_sdks_helpers_read_our_wrappers():
    helpers = importlib.import_module("a2a.helpers" if HAS_SDK_1 else "a2a.utils")
    assert helpers.get_message_text(AgentMessage(text="x")) == "x"
    assert helpers.get_message_text(AgentMessage(parts=["a", {"b": 1}, "c"])) == "a\nc"
    assert helpers.get_message_text(InputRequired(text="Why?").message) == "Why?"
    assert helpers.get_text_parts(AgentArtifact(["whole"]).parts) == ["whole"]
    assert AgentMessage(text="x").parts[0].root.text == "x"


def test_a_wrapper_sends_the_same_after_its_parts_were_read_and_takes_more(converse):
    def agent():
        for message in (AgentMessage(text="a"), AgentMessage(parts=[{"b": 1}, b"c", [2]])):
            yield message
            assert message.parts
            yield message
        message.parts.append("d")
        yield message

    first, read, second, also_read, longer = (result.parts for result in converse(agent)[0][2:7])
    assert (first, second, second) == (read, also_read, longer[:-1])
    assert longer[-1]["text"] == "d"


def test_agent_stacks_own_metadata_and_chunks_mean_what_they_do_there(converse):
    metadata = type("Metadata", (dict,), {"__module__": "agentstack_sdk.a2a.types"})

    class Chunk(types.Artifact):
        last_chunk: bool = False

    def agent():
        yield metadata(step=1)
        for is_last in (False, True):
            yield Chunk(artifact_id="a", parts=[types.Part(root=types.TextPart(text="x"))], last_chunk=is_last)

    noted, *chunks = converse(agent)[0][2:5]
    assert (noted.parts, (noted["status"].get("message") or noted)["metadata"]) == ([], {"step": 1})
    assert [(chunk["append"], chunk["lastChunk"]) for chunk in chunks] == [(False, False), (True, True)]
