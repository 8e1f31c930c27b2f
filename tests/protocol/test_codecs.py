import base64
import json

import a2a.types
import msgspec
import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given
from hypothesis import strategies as st

from agentctl.authoring import sdk
from agentctl.checks.wire import decode
from agentctl.protocol import calls
from agentctl.protocol.model import STATES, Artifact, ArtifactUpdate, Message, Part, Status, StatusUpdate, Task, Token
from agentctl.protocol.values import nests_past
from agentctl.protocol.wire.frames import Framer, as_frame
from agentctl.protocol.wire.jsonrpc import dump, dump_result
from agentctl.protocol.wire.versions import CODECS
from tests.support.wire import HAS_SDK_1, results_in

codecs = st.sampled_from(list(CODECS.values()))
texts = st.text(st.sampled_from('ab%"\\[]{}\n\x00\x85\u2028\u2029é漢🙂_'), max_size=6)
names = texts.filter(bool)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**80), 2**80) | st.floats(-1e30, 1e30) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
metadata = st.none() | st.dictionaries(texts, values, min_size=1, max_size=2)
times = st.integers(0, 4 * 10**12).map(lambda milliseconds: milliseconds * 1000)
files = {"filename": st.none() | names, "media_type": st.none() | names, "metadata": metadata}
parts = st.lists(
    st.builds(Part, st.just("text"), texts, metadata=metadata)
    | st.builds(Part, st.just("data"), data=values, metadata=metadata)
    | st.builds(Part, st.just("file"), raw=st.binary(max_size=5), **files)
    | st.builds(Part, st.just("file"), url=names, **files),
    min_size=1,
    max_size=2,
)
messages = st.builds(Message, names, st.sampled_from(["user", "agent"]), parts, names, names, metadata)
artifacts = st.builds(Artifact, names, parts, st.none() | names, metadata=metadata)
statuses = st.builds(Status, st.sampled_from(STATES), times, st.none() | messages)
results = (
    messages
    | st.builds(
        Task, names, names, statuses, st.lists(messages, min_size=1, max_size=1), st.lists(artifacts, max_size=1)
    )
    | st.builds(StatusUpdate, names, names, statuses, metadata)
    | st.builds(ArtifactUpdate, names, names, artifacts, st.booleans(), st.none() | st.booleans(), metadata)
)


def keys_are_sorted(value):
    if isinstance(value, dict):
        ours = [item for key, item in value.items() if key not in ("data", "metadata")]
        return list(value) == sorted(value) and keys_are_sorted(ours)
    return all(map(keys_are_sorted, value)) if isinstance(value, list) else True


@given(codecs, results)
def test_any_result_is_one_line_that_the_sdk_parses_and_that_reads_back_the_same(codec, result):
    frame = Framer(codec, 1, "t", "c").encode(result)
    assert len(frame.decode().splitlines()) == 2
    assert len(results_in(frame, codec.version)) == 1
    document = json.loads(frame.removeprefix(b"data: "))
    assert keys_are_sorted(document)
    assert decode(frame.removeprefix(b"data: "), True, None).result == result


@given(codecs, texts | st.integers() | st.none(), names, names, st.builds(Token, texts, names, st.integers(0, 2**52)))
def test_a_token_is_written_exactly_as_the_status_update_that_it_stands_for(codec, request_id, task, context, token):
    framer = Framer(codec, request_id, task, context)
    assert framer.encode(token) == framer.encode(token.as_update(task, context))


@given(codecs, names, names, st.sampled_from(STATES), times)
def test_a_bare_state_is_written_exactly_as_the_codec_writes_it(codec, task, context, state, time):
    update = StatusUpdate(task, context, Status(state, time))
    assert Framer(codec, "%b", task, context).encode(update) == as_frame(dump_result("%b", codec.result(update)))


def test_each_version_writes_time_in_its_own_way():
    assert CODECS["0.3"].time(1764066325916036) == "2025-11-25T10:25:25.916036+00:00"
    assert CODECS["1.0"].time(1764066325916036) == "2025-11-25T10:25:25.916Z"


def depth(value):
    members = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, members), default=0) if isinstance(value, dict | list) else 0


@given(values, st.integers(0, 4))
def test_nesting_is_measured_without_being_fooled_by_strings(value, limit):
    assert nests_past(msgspec.json.encode(value), limit) == (depth(value) > limit)


@given(st.binary(max_size=200), st.sampled_from([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes]))
def test_bytes_are_read_in_either_alphabet_wrapped_or_not_and_padded_or_not(raw, encode):
    text = encode(raw).decode()
    for written in (text, text.replace("=", ""), text.replace("\n", "\r\n")):
        assert CODECS["1.0"].read("part", {"raw": written}).raw == raw


@pytest.mark.sdk
@given(
    messages | st.builds(Task, names, names, statuses, st.lists(messages, max_size=2), st.lists(artifacts, max_size=2))
)
def test_an_executor_gets_what_the_sdk_would_have_read_from_the_wire(value):
    kind = getattr(a2a.types, type(value).__name__)
    document = json.loads(dump(CODECS["1.0" if HAS_SDK_1 else "0.3"].result(value)))
    expected = ParseDict(*document.values(), kind()) if HAS_SDK_1 else kind.model_validate(document)
    assert sdk.from_model(value, kind) == expected


@pytest.mark.sdk
@given(messages, st.booleans(), st.none() | st.integers(0, 9), metadata, st.none() | st.lists(names, min_size=1))
def test_an_executor_gets_the_request_that_the_sdk_would_have_read(message, blocking, length, extra, modes):
    call = calls.Send(message, False, blocking, length, None, extra, modes)
    kind = a2a.types.SendMessageRequest if HAS_SDK_1 else a2a.types.MessageSendParams
    document = json.loads(dump(CODECS["1.0" if HAS_SDK_1 else "0.3"].call(call)[1]))
    assert sdk.from_model(call, kind) == (ParseDict(document, kind()) if HAS_SDK_1 else kind.model_validate(document))
