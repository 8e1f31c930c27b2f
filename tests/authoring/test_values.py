"""Values inside data keep their meaning, and are captured when they are yielded."""

import dataclasses
import enum
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentctl import AgentArtifact, AgentMessage, InputRequired, Metadata, Tool
from agentctl.authoring.yields import Translator
from agentctl.errors import AuthorError
from agentctl.protocol.stamps import StableStamps
from agentctl.protocol.wire.frames import Framer
from agentctl.protocol.wire.versions import CODECS
from agentctl.types import DataPart
from tests.support.wire import VERSIONS, unwrap

SCALARS = st.none() | st.booleans() | st.integers(-(10**30), 10**30) | st.floats(allow_nan=False, allow_infinity=False)
JSON = st.recursive(
    SCALARS | st.text(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


@dataclasses.dataclass
class Box:
    v: object


class Model(pydantic.BaseModel):
    v: object


HOLDERS = [
    lambda value: {"v": value},
    lambda value: [value],
    Box,
    lambda value: Model(v=value),
    lambda value: DataPart(data={"v": value}),
    lambda value: Metadata(v=value),
    lambda value: AgentMessage(text="t", metadata={"v": value}),
    lambda value: AgentArtifact([{"v": value}], artifact_id="a"),
    lambda value: InputRequired(parts=[{"v": value}]),
    lambda value: Tool("t", result=value, artifact_id="a"),
]


def events_of(value):
    return Translator("T", "C", StableStamps()).events(value)


def encoded(events, version="0.3"):
    return b"".join(map(Framer(CODECS[version], 1, "T", "C").encode, events))


def only_result(value, version):
    [line] = filter(None, encoded(events_of(value), version).decode().splitlines())  # splits on U+2028 too
    return unwrap(json.loads(line.removeprefix("data: ")), version, strict=False)


@given(st.dictionaries(st.text(), JSON, max_size=3), st.sampled_from(VERSIONS))
def test_any_json_arrives_exactly_and_in_order(data, version):
    assert repr(only_result(data, version).parts[0]["data"]) == repr(data)


@given(st.text(min_size=1) | st.text('\x85\u2028\u2029\r\n%"\\', min_size=1), st.sampled_from(VERSIONS))
def test_any_text_arrives_exactly_on_one_line(text, version):
    assert only_result(text, version).text == text


class Size(enum.Enum):
    LARGE = 3


@pytest.mark.parametrize("hold", HOLDERS)
def test_values_keep_their_meaning(hold, version):
    values = [50, 50.0, 2**53 + 1, date(2030, 1, 2), datetime(2030, 1, 2, tzinfo=UTC), Decimal("1.10"), Size.LARGE]
    expected = b'[50,50.0,9007199254740993,"2030-01-02","2030-01-02T00:00:00Z","1.10",3,"00000000-0000-0000-0000-0'
    assert expected in encoded(events_of(hold([*values, UUID(int=1)])), version)


@pytest.mark.parametrize("hold", HOLDERS)
def test_changing_a_value_after_its_yield_changes_nothing(hold):
    inner = {"list": ["before"]}
    events = events_of(hold(inner))
    inner["list"][0] = "after"
    assert b'{"list":["before"]}' in encoded(events)


def test_changing_bytes_or_a_file_after_the_yield_changes_nothing(tmp_path):
    buffer, file = bytearray(b"hi"), tmp_path / "a"
    file.write_bytes(b"hi")
    events = events_of(AgentArtifact([buffer, file]))
    buffer.clear()
    file.unlink()
    assert encoded(events).count(b'"aGk="') == 2


def cycle():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize("hold", HOLDERS)
@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: float("nan"), "is nan"),
        (lambda: float("-inf"), "is -inf"),
        (lambda: "a\ud800", "holds a lone surrogate"),
        (cycle, "contains itself"),
        (object, "is of type object"),
    ],
)
def test_what_json_cannot_hold_is_refused_with_its_path(hold, make, complaint):
    with pytest.raises(AuthorError, match=rf"\['deep'\]\[1\](\[0\])* {complaint}"):
        events_of(hold({"deep": [None, make()]}))


def test_a_lone_surrogate_in_text_is_refused():
    with pytest.raises(AuthorError, match="lone surrogate"):
        events_of("a\udc80")
