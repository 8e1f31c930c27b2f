import json
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentctl.errors import AgentctlError
from agentctl.protocol.wire.capture import CaptureReader, Head
from tests.support.peers import Frames, card, envelope, found, readings_of, sse

TEXT = 'é\u2028 } { " \\ ] data: \n'
HEAD = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"


def each(layout, **options):
    return lambda items: "".join(layout.format(json.dumps(item, ensure_ascii=False, **options)) for item in items)


events = each("data: {}\n\n")
FORMS = {
    "LF": events,
    "CRLF": each("data: {}\r\n\r\n"),
    "CR": each("data: {}\r\r"),
    "no space": each("data:{}\n\n"),
    "other fields": each(": ping\n\nid: 1\nevent: message\ndata: {}\n: note\nretry: 5\n\n"),
    "multi-line data": lambda items: "".join(
        "".join(f"data: {line}\n" for line in json.dumps(item, indent=1).split("\n")) + "\n" for item in items
    ),
    "no last blank line": lambda items: events(items).rstrip(),
    "BOM": lambda items: "\ufeff" + events(items),
    "indented, with spaces on blank lines": each("  data: {} \n \n\n"),
    "curl -i": lambda items: HEAD + events(items),
    "curl -iL": lambda items: f"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 307\r\nlocation: /\r\n\r\n{HEAD}{events(items)}",
    "JSON Lines": each("{}\n"),
    "JSON Lines, CRLF": each("{}\r\n\r\n"),
    "jq": each("{}\n", indent=2),
    "run together": each("{}"),
    "array": json.dumps,
    "pretty array": lambda items: "\ufeff" + json.dumps(items, indent=2),
    "array with no indent": lambda items: json.dumps(items, indent=0),
    "events with no envelope": lambda items: events([item["result"] for item in items]),
    "array with no envelopes": lambda items: json.dumps([item["result"] for item in items]),
}


def capture(form, version="0.3"):
    f = Frames(version)
    return FORMS[form]([envelope(result) for result in f.turn(f.token(TEXT), f.artifact("a", {"b": [{}]}))]).encode()


def pieces(*chunks, **options):
    reader = CaptureReader(**options)
    return [*(piece for chunk in chunks for piece in reader.feed(chunk)), *reader.close()]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_frames_and_no_problem(form, version):
    *readings, end = readings_of(capture(form, version))
    assert [reading.result for reading in readings] == [reading.result for reading in readings_of(capture("LF"))[:-1]]
    assert [finding.severity for finding in end.findings] == ["note"]
    assert [(reading.version, reading.findings) for reading in readings] == [(version, [])] * 4
    assert readings[1].result.status.message.parts[0].text == TEXT


@pytest.mark.parametrize("form", FORMS)
def test_one_byte_at_a_time_gives_the_same_pieces(form):
    data = capture(form)
    assert pieces(*(bytes([byte]) for byte in data)) == pieces(data)


def test_a_card_may_stand_alone_or_on_top():
    document = json.dumps(card(), indent=2).encode()
    assert [(reading.card, reading.findings) for reading in readings_of(document)] == [(card(), [])]
    assert found(document + sse(Frames().turn())) == []


def test_a_blocking_response_may_start_with_spaces():
    assert found(b"    " + json.dumps(envelope(Frames().task("completed"))).encode()) == []


def test_headers_may_follow_a_body_that_has_no_line_end():
    assert pieces(b"{}" + HEAD.encode())[1] == Head(200, "text/event-stream")


@pytest.mark.parametrize("cut", [15, 18, 19, 60])
def test_a_cut_line_of_json_lines_costs_only_that_line(cut):
    lines = capture("JSON Lines").split(b"\n")
    lines[1] = lines[1][:cut]
    readings = readings_of(b"\n".join(lines))
    assert [bool(reading.result) for reading in readings] == [True, False, True, True]


@pytest.mark.parametrize("start", [b"data: ", b'{"a": "', b"x", b"data: [\n", b"{\n"])
def test_a_frame_past_the_limit_is_refused_before_it_ends(start):
    reader = CaptureReader(limit=1000)
    filler = b"data: 1,\n" if start == b"data: [\n" else b"a"
    with pytest.raises(AgentctlError, match="larger than the limit"):
        for chunk in (start, *[filler * 100] * 20):
            list(reader.feed(chunk))


def test_the_limit_is_on_a_frame_and_not_on_the_input():
    assert len(pieces(b"[" + b'{"a": 1},' * 1000, limit=100)) == 1000


SHARDS = [
    b"data:",
    b"data: {",
    b"{",
    b"}",
    b"[",
    b"]",
    b'"',
    b"\\",
    b"\n",
    b"\r",
    b" ",
    b",",
    b":",
    b"a",
    b"\xef\xbb\xbf",
]
NOISE = st.lists(st.sampled_from([*SHARDS, b"}\n\n", b"HTTP/1.1 200", b'{"a":1}']) | st.binary(max_size=2), max_size=30)


@settings(max_examples=400)
@given(NOISE.map(b"".join) | st.sampled_from(list(FORMS)).map(capture), st.lists(st.floats(0, 1), max_size=6))
@example(b'{"a":1}, \n', [0.5])
def test_any_split_gives_the_same_pieces_and_no_input_a_traceback(data, cuts):
    edges = [0, *sorted(int(cut * len(data)) for cut in cuts), len(data)]
    assert pieces(*(data[start:end] for start, end in pairwise(edges))) == pieces(data)
    assert readings_of(data)
