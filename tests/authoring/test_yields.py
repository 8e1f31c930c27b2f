import base64
import dataclasses
import enum
import os
from types import MappingProxyType

import pydantic
import pytest

from agentctl import (
    AgentArtifact,
    AgentMessage,
    ArtifactChunk,
    AuthRequired,
    File,
    InputRequired,
    Metadata,
    MiniApp,
    Payment,
    Tool,
    UserMessage,
)
from agentctl.authoring import parts
from agentctl.errors import AuthorError

FIRST_ID = "33333333-0000-4000-a000-000000000001"


def text_part(version, text):
    return {"kind": "text", "text": text} if version == "0.3" else {"text": text}


def file_part(version, raw, media_type, name=None):
    encoded = base64.b64encode(raw).decode()
    if version == "1.0":
        return {"mediaType": media_type, "raw": encoded} | ({"filename": name} if name else {})
    return {"file": {"bytes": encoded, "mimeType": media_type} | ({"name": name} if name else {}), "kind": "file"}


def test_a_str_is_a_working_update_with_one_text_part(sent, version):
    ids = {"contextId": "C", "taskId": "T"}
    message = ids | {"messageId": FIRST_ID, "parts": [text_part(version, "Hi")]}
    expected = {
        "0.3": {
            "final": False,
            "kind": "status-update",
            "status": {
                "message": message | {"kind": "message", "role": "agent"},
                "state": "working",
                "timestamp": "2026-01-01T00:00:00.000000+00:00",
            },
        },
        "1.0": {
            "status": {
                "message": message | {"role": "ROLE_AGENT"},
                "state": "TASK_STATE_WORKING",
                "timestamp": "2026-01-01T00:00:00.000Z",
            }
        },
    }
    assert sent("Hi") == [ids | expected[version]]


class Colour(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize("value", ["red", Colour.RED, AgentMessage(text="red"), AgentMessage(parts=["red"])])
def test_every_spelling_of_text_gives_the_same_frame(sent, value):
    assert sent(value) == sent("red")


@pytest.mark.parametrize("value", [None, "", AgentMessage(text="")])
def test_empty_deltas_send_nothing(sent, value):
    assert sent(value) == []


@dataclasses.dataclass
class Point:
    y: int
    x: int | None


class Model(pydantic.BaseModel):
    y: int
    x: int | None


@pytest.mark.parametrize(
    "value", [{"y": 1, "x": None}, MappingProxyType({"y": 1, "x": None}), Point(1, None), Model(y=1, x=None)]
)
def test_records_are_one_data_part_in_the_authors_order(sent, value):
    [update] = sent(value)
    assert update.state == "working"
    assert [list(part["data"].items()) for part in update.parts] == [[("y", 1), ("x", None)]]


def test_a_list_is_wrapped_only_where_data_must_be_an_object(sent, version):
    wrapped = {"data": {"value": [1, "a"]}, "kind": "data", "metadata": {"data_part_compat": True}}
    assert sent([1, "a"])[0].parts == [wrapped if version == "0.3" else {"data": [1, "a"]}]


def test_an_agent_message_keeps_its_fields_and_takes_the_tasks_ids(sent):
    fields = {"metadata": {"k": 1}, "extensions": ["urn:x"], "reference_task_ids": ["old"], "task_id": "other"}
    [update] = sent(AgentMessage(text="Hi", message_id="m", **fields))
    expected = {"messageId": "m", "metadata": {"k": 1}, "extensions": ["urn:x"], "referenceTaskIds": ["old"]}
    assert update["status"]["message"].items() >= (expected | {"taskId": "T", "contextId": "C"}).items()
    assert (update.state, update.text) == ("working", "Hi")


def test_each_message_has_an_id_of_its_own(sent):
    again = AgentMessage(text="a", metadata={"k": 1})
    updates = sent("a", "é", {"a": 1}, again, again, Metadata(a=1), InputRequired("?"))
    ids = [message["messageId"] for update in updates if (message := update["status"].get("message"))]
    assert len(ids) == len(set(ids)) >= 6


def test_an_artifact_keeps_every_field_and_takes_plain_values_as_parts(sent, version, tmp_path):
    (tmp_path / "a.csv").write_bytes(b"1,2")
    fields = {"name": "n", "description": "d", "metadata": {"k": 1}, "extensions": ["urn:x"]}
    [update] = sent(AgentArtifact(parts=["t", {"a": 1}, b"\xff", tmp_path / "a.csv"], artifact_id="unnamed", **fields))
    data = {"data": {"a": 1}} | ({"kind": "data"} if version == "0.3" else {})
    files = [file_part(version, b"\xff", "application/octet-stream"), file_part(version, b"1,2", "text/csv", "a.csv")]
    assert update["artifact"] == {"artifactId": "unnamed", "parts": [text_part(version, "t"), data, *files], **fields}
    assert (update["append"], update["lastChunk"]) == (False, True)


@pytest.mark.parametrize(
    ("name", "media_type"),
    [
        ("café menu.PDF", "application/pdf"),
        ("notes.v2.md", "text/markdown"),
        ("site.tar.gz", "application/gzip"),
        ("site.tgz", "application/octet-stream"),
        ("README", "application/octet-stream"),
    ],
)
def test_a_path_is_an_artifact_with_the_files_bytes(sent, version, tmp_path, name, media_type):
    (tmp_path / name).write_bytes(b"\xef\xbb\xbf\r\n\x00")
    [update] = sent(tmp_path / name)
    assert update["artifact"]["name"] == name
    assert update.parts == [file_part(version, b"\xef\xbb\xbf\r\n\x00", media_type, name)]


def test_a_path_that_cannot_be_sent_says_why(sent, tmp_path):
    (tmp_path / "big").touch()
    os.truncate(tmp_path / "big", parts.MAX_FILE_BYTES + 1)
    for path, cause in [(tmp_path, "is not a file"), (tmp_path / "no", "is not a file"), (tmp_path / "big", "limit")]:
        with pytest.raises(AuthorError, match=cause):
            sent(path)


def test_chunks_append_from_the_second_of_each_id(sent):
    chunks = [ArtifactChunk(["x"], artifact_id=name) for name in "aba"]
    updates = sent(*chunks, ArtifactChunk([], artifact_id="b", last_chunk=True))
    flags = [(update["append"], update["lastChunk"]) for update in updates]
    assert flags == [(False, False), (False, False), (True, False), (True, True)]


def test_a_chunk_after_the_last_is_refused(sent):
    with pytest.raises(AuthorError, match="already had its last chunk"):
        sent(ArtifactChunk(["x"], artifact_id="a", last_chunk=True), ArtifactChunk(["y"], artifact_id="a"))


def test_metadata_goes_where_each_version_allows(sent, version):
    [update] = sent(Metadata({"step": 1}))
    if version == "0.3":
        assert (update["status"]["message"]["metadata"], update["status"]["message"]["parts"]) == ({"step": 1}, [])
    else:
        assert (update["metadata"], update["status"].get("message")) == ({"step": 1}, None)


@pytest.mark.parametrize(("kind", "state"), [(InputRequired, "input-required"), (AuthRequired, "auth-required")])
def test_a_question_closes_the_stream_however_its_message_is_given(sent, version, kind, state):
    forms = [{"text": "Who?"}, {"parts": ["Who?"]}, {"message": AgentMessage(text="Who?")}]
    for form in [*forms, {"text": "Who?", "state": state}]:
        [update] = sent(kind(**form))
        assert (update.state, update.text, update.get("final", version == "1.0")) == (state, "Who?", True)


@pytest.mark.parametrize(
    ("card", "data"),
    [
        (Tool("sum", result="3"), {"type": "tool", "payload": {"tool": "sum", "result": "3"}}),
        (MiniApp("app", url="https://a.test"), {"type": "miniapp", "payload": {"id": "app", "url": "https://a.test"}}),
        (Payment("pi_1"), {"type": "payment", "payload": {"intent_id": "pi_1"}}),
    ],
)
def test_a_card_is_a_placeholder_and_then_its_artifact(sent, card, data):
    placeholder, update = sent(card)
    assert placeholder.text == f"<artifact>{update['artifact']['artifactId']}</artifact>"
    assert [part["data"] for part in update.parts] == [data]
    assert update["append"] is False and "lastChunk" not in update


@pytest.mark.parametrize("text", ["Done.", "Done. "])
def test_a_cards_text_comes_one_space_before_its_placeholder(sent, text):
    assert sent(Tool("t", text=text, artifact_id="a"))[0].text == "Done. <artifact>a</artifact>"


def test_a_card_yielded_again_is_replaced_and_repeats_no_text(sent):
    steps = [("1%", "Looking."), ("50%", "Looking."), ("100%", "Found it.")]
    updates = sent(*(Tool("t", result=result, text=text, artifact_id="a") for result, text in steps))
    assert [update.text for update in updates if update.text] == ["Looking. <artifact>a</artifact>", "Found it."]
    cards = [(update["append"], update.parts[0]["data"]["payload"]["result"]) for update in updates if not update.text]
    assert cards == [(False, "1%"), (False, "50%"), (False, "100%")]


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (42, r"type int\. Yield str\(value\)"),
        (b"x", r"type bytes\. Yield AgentArtifact"),
        (("a", "b"), "type tuple"),
        (Tool, r"the class Tool\. Call it: Tool\(\.\.\.\)"),
        (Payment(None), "Payment has no intent_id"),
        (MiniApp("app", url=""), "MiniApp has no url"),
        ((text for text in "ab"), "type generator"),
        (Point, "the class Point"),
        (UserMessage([], {}, "m"), r"Yield its \.text"),
        (AgentMessage(text=5), "text is of type int"),
        (AgentMessage(parts="text"), "Make it a list"),
        (AgentMessage(parts=[AgentMessage(text="a")]), r"parts\[0\] is of type AgentMessage"),
        (AgentMessage(text="a", metadata=["x"]), "metadata"),
        (AgentArtifact([]), "at least one part"),
        (AgentArtifact(["a", Tool("t")]), r"parts\[1\] is of type Tool"),
        (File(name="a"), "both or neither"),
        (File(name="\ud800", bytes=b""), "lone surrogate"),
        (InputRequired(message="text"), "message is of type str"),
        (InputRequired("?", timestamp="noon"), "'noon' is not a time"),
        (Tool("t", artifact_id="<a>"), "cannot be a card's id"),
    ],
)
def test_a_value_that_cannot_be_sent_is_explained(sent, value, complaint):
    with pytest.raises(AuthorError, match=complaint):
        sent(value)


def test_an_unsupported_value_fails_the_task_with_its_file_and_line(converse):
    def agent():
        yield 42

    [[*_, end]] = converse(agent)
    assert end.state == "failed"
    assert f"test_yields.py:{agent.__code__.co_firstlineno + 1}: Cannot send a value of type int. Yield" in end.text


def test_a_yielded_exception_fails_the_task(converse):
    def agent():
        yield ValueError("no")
        yield "never"

    [[_, _, end]] = converse(agent)
    assert (end.state, end.text) == ("failed", "ValueError: no")
