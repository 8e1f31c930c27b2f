import json

import pytest

from agentctl.checks import Asked, CaptureChecker
from agentctl.protocol.wire.capture import Head
from tests.support.peers import Frames, envelope, findings_in, found, readings_of, sse

old = Frames()
EVENTS = Head(200, "text/event-stream; charset=utf-8")


def live(arrivals, head=EVENTS, version="0.3"):
    """The findings for (seconds since the request, bytes) pairs."""
    checker = CaptureChecker()
    checker.expect(Asked(version, 1), head)
    readings = [reading for at, data in arrivals for reading in checker.feed(data, at)]
    findings = [finding for reading in [*readings, *checker.close()] for finding in reading.findings]
    return [finding[:2] for finding in findings if finding.severity != "note"]


def made_at(*seconds):
    times = [None if second is None else f"2026-01-01T00:00:{second:06.3f}Z" for second in seconds]
    return [old.task(), *(old.token("a", time=time) for time in times[:-1]), old.status("completed", time=times[-1])]


@pytest.mark.parametrize(
    ("made", "arrived", "is_buffered"),
    [
        ((0, 1, 2), (2, 2, 2, 2), True),
        ((None, None, None), (2, 2, 2, 2), True),
        ((0, 1, 2), (0, 0, 1, 2), False),
        ((0, 0.001, 0.002), (0.01, 0.01, 0.01, 0.01), False),  # a quick agent
        ((0, 0.001, 0.002), (3, 3, 3, 3), False),  # a quick agent on a slow server
        ((0, 2, 2), (0, 0, 2, 2), False),  # an agent that thinks first
        ((0, 10, 20), (0.01, 0.01, 0.01, 0.01), False),  # a replay
    ],
)
def test_a_buffered_response_is_told_from_a_quick_one(made, arrived, is_buffered):
    arrivals = [(at, sse([result])) for at, result in zip(arrived, made_at(*made), strict=True)]
    assert live(arrivals) == [("buffered", "warning")] * is_buffered


def test_plain_json_in_place_of_a_stream_is_buffered():
    document = json.dumps(envelope(old.task("completed"))).encode()
    assert live([(0, document)], Head(200, "application/json")) == [("buffered", "warning")]
    assert found(document) == []


def test_the_request_id_may_not_change(f):
    [finding] = findings_in(sse([f.task()]) + sse([f.token("a")], "1") + sse([f.status("completed")], 3))
    assert finding[:4] == ("request-id-changed", "error", 2, "id")
    assert live([(0, sse(old.turn(), 9))]) == [("request-id-changed", "error")]


def test_a_live_stream_is_one_turn_in_the_version_that_was_asked_for():
    assert live([(0, sse([*old.turn(end="input-required"), old.token("a")]))]) == [("after-end", "error")]
    assert live([(0, sse(old.turn()))], version="1.0") == [("mixed-versions", "error")]


def test_a_live_frame_needs_its_envelope():
    assert live([(0, b"data: %b\n\n" % json.dumps(old.message("a")).encode())]) == [("missing-field", "error")]


def test_events_need_their_content_type():
    assert live([(0, sse(old.turn()))], Head(200, "text/plain")) == [("content-type", "error")]


def test_events_need_a_blank_line_between_them():
    squeezed = sse(old.turn(old.token("a"))).replace(b"\n\n", b"\n")
    assert live([(0, squeezed)]) == [("sse-framing", "error")]
    assert found(squeezed) == [("sse-framing", "warning", 1)]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    ("change", "is_lost"),
    [
        (lambda data: data[:-1], True),
        (lambda data: data[:-2], True),
        (lambda data: data[:-1] + b": ping\n", True),
        (lambda data: data.replace(b"\n\n", b"\n \n"), True),
        (lambda data: data[:-1] + b"\t\n", True),
        (lambda data: data.replace(b"\n\n", b"\n \n\n"), False),
        (lambda data: data + b": bye", False),
    ],
)
def test_an_event_that_no_blank_line_ends_is_an_error_only_from_a_running_agent(change, is_lost, line_end):
    data = change(sse(old.turn(old.token("a")))).replace(b"\n", line_end)
    assert live([(0, data)]) == live([(0, bytes([byte])) for byte in data]) == [("sse-framing", "error")] * is_lost
    assert found(data) == []


@pytest.mark.parametrize("kind", ["application/x-ndjson", "application/json", "text/event-stream"])
@pytest.mark.parametrize("layout", [lambda documents: "\n".join(map(json.dumps, documents)), json.dumps])
def test_a_running_agent_must_frame_its_stream_as_sse(kind, layout):
    data = layout([envelope(result) for result in old.turn(old.token("a"))]).encode()
    assert live([(0, data)], Head(200, kind)) == [("sse-framing", "error")]
    assert found(data) == []


def test_one_plain_document_may_not_be_labelled_as_events():
    assert live([(0, json.dumps(envelope(old.message("a"))).encode())]) == [("sse-framing", "error")]


@pytest.mark.parametrize("time", ["2026-01-01T00:00:00+00:00", "2026-01-01T01:00:00-05:30"])
def test_a_running_agent_may_give_a_time_offset_only_in_0_3(f, time):
    data = sse(f.turn(f.token("a", time=time)))
    assert live([(0, data)], version=f.version) == ([] if f.is_old else [("time-offset", "error")])
    assert found(data) == []


def test_a_running_agent_may_not_send_empty_parts(f):
    def status_with(message):
        update = f.token("a")
        update.get("statusUpdate", update)["status"]["message"] = message
        return update

    last_chunk = [f.artifact("a", "text"), f.artifact("a", append=True, lastChunk=True)]
    for frames, severity in [
        (f.turn(status_with(f.said())), "error"),
        (f.turn(f.artifact("a")), "error"),
        ([f.message()], "error"),
        (f.turn(*last_chunk), "warning"),
        (f.turn(status_with(f.said() | {"metadata": {"step": 1}})), None if f.is_old else "warning"),
    ]:
        assert live([(0, sse(frames))], version=f.version) == [("empty-parts", severity)] * bool(severity)
        assert found(frames) == []


def test_bare_messages_are_answers_of_their_own_in_a_capture_and_an_error_in_one_live_stream(f):
    data = sse([f.message("a"), f.message("b"), f.message("c")])
    assert live([(0, data)], version=f.version) == [("after-end", "error")]
    assert [(reading.turn, reading.findings) for reading in readings_of(data)] == [(1, []), (2, []), (3, [])]


def test_every_line_of_an_event_needs_its_prefix():
    pretty = json.dumps(envelope(old.message("a")), indent=2).encode()
    assert found(b"data: %b\n\n" % pretty) == [("sse-framing", "error", 1)]
    assert found(b"data: %b\n\n" % pretty.replace(b"\n", b"\ndata: ")) == []


def test_stray_text_is_passed_over_and_told_once():
    assert found(b"INFO started\nINFO called\n" + sse(old.turn())) == [("stray-text", "warning", None)]


@pytest.mark.parametrize(
    ("capture", "cause"),
    [
        (b"", "empty"),
        (b": keep-alive\n\n", "empty"),
        (b"<!doctype html>\n<style>\nbody\n{ color: red }\n</style>", "a web page"),
        (b"hello\nworld\n", "'hello'"),
        (sse(old.turn()).decode().encode("utf-16"), "UTF-16"),
        (b"HTTP/1.1 307 Temporary Redirect\r\nlocation: /a/\r\n\r\n", "redirect"),
    ],
    ids=range(6),
)
def test_input_with_no_frame_says_what_it_is(capture, cause):
    [finding] = findings_in(capture)
    assert finding[:3] == ("no-frames", "error", None)
    assert cause in finding.cause


def test_an_http_error_with_no_json_is_one_finding():
    assert found(b"HTTP/2 502\r\n\r\n<html>Bad gateway</html>") == [("agent-error", "error", None)]
