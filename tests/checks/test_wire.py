import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentctl.checks.wire import decode
from tests.support.peers import Frames, card, envelope, findings_in, found, readings_of, sse

old, new = Frames("0.3"), Frames("1.0")
GONE = object()


def changed(result, path, value):
    *steps, last = [int(step) if step.isdigit() else step for step in re.findall(r"\w+", path)]
    holder = result = json.loads(json.dumps(result))
    for step in steps:
        holder = holder[step]
    holder.pop(last) if value is GONE else holder.__setitem__(last, value)
    return result


FAULTS = [
    (old, "status.message.messageId", GONE, "missing-field"),
    (old, "status.message.role", GONE, "missing-field"),
    (old, "status.message.kind", GONE, "missing-field"),
    (old, "status.message.parts", GONE, "missing-field"),
    (old, "status.message.parts[0].kind", GONE, "missing-field"),
    (old, "status.state", GONE, "missing-field"),
    (old, "status", GONE, "missing-field"),
    (old, "taskId", GONE, "missing-field"),
    (old, "contextId", None, "missing-field"),
    (old, "final", GONE, "missing-field"),
    (old, "kind", GONE, "missing-field"),
    (new, "statusUpdate.taskId", GONE, "missing-field"),
    (new, "statusUpdate.status.message.messageId", GONE, "missing-field"),
    (old, "final", "false", "invalid-field"),
    (old, "kind", "status_update", "invalid-field"),
    (old, "taskId", 7, "invalid-field"),
    (old, "status", "working", "invalid-field"),
    (old, "status.state", "running", "invalid-field"),
    (old, "status.timestamp", 1767225600, "invalid-field"),
    (old, "status.timestamp", "yesterday", "invalid-field"),
    (old, "status.message", "Hi", "invalid-field"),
    (old, "status.message.role", "assistant", "invalid-field"),
    (old, "status.message.parts", {"kind": "text"}, "invalid-field"),
    (old, "status.message.parts[0].text", 5, "invalid-field"),
    (old, "status.message.parts[0]", {"kind": "text"}, "invalid-field"),
    (new, "statusUpdate.status.message.parts[0]", {"text": "a", "url": "b"}, "invalid-field"),
    (old, "status.state", "TASK_STATE_WORKING", "mixed-versions"),
    (old, "status.message.role", "ROLE_AGENT", "mixed-versions"),
    (new, "statusUpdate.status.state", "working", "mixed-versions"),
    (new, "statusUpdate.status.timestamp", "2026-01-01T00:00:00", "time-without-zone"),
]


@pytest.mark.parametrize(("f", "path", "value", "name"), FAULTS)
def test_a_bad_field_gives_one_finding_however_often_it_comes(f, path, value, name):
    bad = changed(f.token("Hi"), path, value)
    [finding] = findings_in(f.turn(bad, bad, f.token("on")))
    assert finding[:4] == (name, "error", 2, f"result.{path}")


def test_a_bad_frame_still_ends_its_stream_and_hides_no_other_fault():
    end = changed(old.status("completed", "Bye"), "status.message.messageId", GONE)
    assert found([old.task(), end]) == [("missing-field", "error", 2)]
    assert found([old.task(), end, old.token("late")]) == [("missing-field", "error", 2), ("after-end", "error", 3)]


def test_what_an_unreadable_frame_may_have_held_is_not_missed(f):
    rest = [f.artifact("a", "two", append=True), f.token("<artifact>x</artifact>"), f.status("completed")]
    assert found(b"data: {oops}\n\n" + sse(rest)) == [("invalid-json", "error", 1)]
    assert found(sse(f.turn())[:-40]) == [("invalid-json", "error", 2)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"[DONE]", "no such marker"),
        (b"{'kind': 'task'}", "Python dict"),
        (rb'{"a": "\ud83d\ude00", "b": NaN}', "near"),
        (rb'{"a": "\ud83d"}', "surrogate pair"),
        (rb'{"a": "\ude00"}', "surrogate pair"),
        (b'{"a": "caf\xe9"}', "not UTF-8"),
        (b'{"a":' * 100_000, "nests too deeply"),
    ],
    ids=range(7),
)
def test_invalid_json_is_named_by_its_cause(data, cause):
    [finding] = findings_in(sse(old.turn()) + b"data: %b\n\n" % data)
    assert finding[:3] == ("invalid-json", "error", 3)
    assert cause in finding.cause


def test_snake_case_is_one_finding_and_the_stream_is_still_read(f):
    snake = re.sub(rb"(?<=[a-z])[A-Z](?=[a-z])", lambda m: b"_" + m[0].lower(), sse(f.turn(f.token("hi"))))
    assert found(snake) == [("snake-case", "error", 1)]
    assert all(reading.result for reading in readings_of(snake) if reading.number)


def test_users_own_keys_may_be_anything(f):
    data = {"task_id": 1, "kind": "x", "status": {"timestamp": "2026-01-01T00:00:00"}}
    assert found(f.turn(f.token(data, metadata=data))) == []


def test_frames_of_both_versions_in_one_stream_are_one_finding():
    assert found([old.task(), new.token("a"), new.status("completed")]) == [("mixed-versions", "error", 2)]


def test_a_time_needs_a_zone():
    assert found(old.turn(old.token("a", time="2026-01-01T00:00:00.5"))) == [("time-without-zone", "warning", 2)]


@pytest.mark.parametrize("time", ["2026-01-01T00:00:00.123456789Z", "2026-01-01T01:00:00-05:30", None])
def test_nanoseconds_offsets_and_no_time_are_fine(f, time):
    assert found([f.task(), f.token("a", time=time), f.status("completed", time=time)]) == []


def test_explicit_nulls_are_fine(f):
    results = [f.task(history=None, metadata=None), f.artifact("a", "b", append=None), f.status("completed")]
    assert found(json.dumps([envelope(result) | {"error": None} for result in results]).encode()) == []


@pytest.mark.parametrize(("text", "names"), [("aGk=", []), ("_-8", []), ("data:x;base64,aGk=", ["bad-base64"])])
def test_bytes_are_base64(f, text, names):
    part = {"kind": "file", "file": {"bytes": text}} if f.is_old else {"raw": text}
    update = f.artifact("a", artifact={"artifactId": "a", "parts": [part]})
    assert [name for name, *_ in found(f.turn(update))] == names


def test_a_1_0_event_needs_its_wrapper_but_a_fetched_task_does_not():
    assert found([new.task(), new.status("completed")["statusUpdate"]]) == [("missing-field", "error", 2)]
    assert found(json.dumps(envelope(new.task("completed")["task"])).encode()) == []


def test_an_envelope_is_whole_or_absent():
    assert found(json.dumps({"id": 1, "result": old.message("a")}).encode()) == [("missing-field", "error", 1)]
    assert found(json.dumps(old.message("a")).encode()) == []


@pytest.mark.parametrize("document", [{"choices": [{"delta": {}}]}, envelope(None), envelope("ok"), 5])
def test_json_of_another_protocol_is_not_a2a(document):
    assert found(b"data: %b\n\n" % json.dumps(document).encode() * 3) == [("not-a2a", "error", 1)]


@pytest.mark.parametrize(
    "error",
    [
        {"jsonrpc": "2.0", "id": 1, "error": {"code": -32603, "message": "No luck"}},
        {"detail": "No luck"},
        {"error": "No luck"},
        {"message": "No luck"},
    ],
)
def test_an_error_is_one_finding_in_place_of_a_stream_or_within_one(error):
    body = json.dumps(error).encode()
    for capture in (body, b"HTTP/1.1 500 Oops\r\n\r\n" + body, sse([old.task()]) + b"data: %b\n\n" % body):
        [finding] = findings_in(capture)
        assert finding[:2] == ("agent-error", "error")
        assert "No luck" in finding.cause


def paths_in(value, path=""):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, item in items for found in (f"{path}.{key}", *paths_in(item, f"{path}.{key}"))]


WORDS = [
    "working",
    "TASK_STATE_WORKING",
    "agent",
    "text",
    "task",
    "",
    "t",
    "2026-01-01T00:00:00",
    "0001-01-01T00:00+01",
]
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(WORDS) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["kind", "a_b", "_", "type"]), inner),
    max_leaves=3,
)


@st.composite
def damaged(draw, documents):
    document = draw(st.sampled_from(documents))
    for _ in range(draw(st.integers(0, 2))):
        document = changed(document, draw(st.sampled_from(paths_in(document))), draw(JUNK | st.just(GONE)))
    return json.dumps(document).encode()


def with_every_field(value, metadata):
    """As a server writes it that leaves out no null, and puts `metadata` on each part."""
    if not isinstance(value, dict):
        return value
    whole = {key: with_every_field(item, metadata) for key, item in value.items()}
    if "parts" in value:
        whole |= {"parts": [part | {"metadata": metadata} for part in value["parts"]], "extensions": None}
    return whole | ({"referenceTaskIds": None} if "role" in value else {})


def plain_frames(f, metadata):
    results = f.token("a", {"value": 1}, metadata={"c": 2}), f.artifact("a", "b", append=True)
    return [envelope(form) for result in results for form in (result, with_every_field(result, metadata))]


PART_METADATA = None, {"thought": True}, {"data_part_compat": True}


def test_tokens_data_and_chunks_are_flawless_with_every_field_or_with_few(f):
    for frame in (frame for metadata in PART_METADATA for frame in plain_frames(f, metadata)):
        decoded = decode(json.dumps(frame).encode(), True, f.version)
        assert (decoded.kind, decoded.faults) == ("result", [])


TOOL = {"type": "tool", "payload": {"tool": "a"}}
EVERY_KIND = [
    card(supportedInterfaces=[{"url": "http://a/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]),
    {"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": "a"}},
    {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": {"taskId": "t"}}},
    *(
        envelope(result)
        for f in (old, new)
        for result in (
            f.task("completed", "a", history=[f.said("b")], artifacts=[f.whole("x", TOOL)]),
            f.token("<artifact>x</artifact>", TOOL),
            f.artifact("x", TOOL),
            f.message("a"),
        )
    ),
]


@settings(max_examples=400)
@given(st.lists(damaged(EVERY_KIND), min_size=1, max_size=3), st.sampled_from([b"%b\n", b"data: %b\n\n"]))
def test_no_damage_to_a_frame_gives_a_traceback(documents, layout):
    findings = findings_in(b"".join(layout % document for document in documents))
    assert all(finding.cause and finding.fix for finding in findings)


def test_an_unknown_key_may_have_an_underscore(f):
    assert found(f.turn(f.token("a", trace_id="x", _links={}))) == []


def test_a_spare_0_3_key_in_1_0_is_a_warning_and_hides_no_error():
    spare, wrong = new.token("a", final=False), new.token("b", kind="status-update")
    assert found(new.turn(changed(new.token("a"), "statusUpdate.status.message.parts[0].kind", "text"))) == [
        ("mixed-versions", "warning", 2)
    ]
    wrong["statusUpdate"]["status"]["state"] = "working"
    assert found(new.turn(spare, wrong)) == [("mixed-versions", "warning", 2), ("mixed-versions", "error", 3)]
