"""The saved file, and the comparison of two texts."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentctl import RunContext, Tool
from agentctl.errors import AgentctlError
from agentctl.replay.conversation import Conversation, Item, SavedCall, Turn, read_conversation, write_conversation
from agentctl.replay.differences import changes_in, word_diff

SAVED = """{
  "format": 1,
  "turns": [
    {
      "message": [{"text": "Grüße"}],
      "calls": [{"kind": "stream", "key": "model", "items": ["One", " line.\\n", "Another."]}],
      "output": [{"text": ["One line.\\n", "Another."]}, {"card": "tool", "data": {"tool": "sum", "result": 4}}],
      "state": "completed"
    }
  ]
}
"""

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=30)


def test_a_file_is_short_and_plain(record):
    async def agent(context: RunContext):
        async for token in context.stream("model", lambda: ["One", " line.\n", "Another."]):
            yield token
        yield Tool("sum", result=4)

    assert record(agent, "Grüße") == SAVED


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
@given(st.text(), values, st.lists(values, max_size=4), st.binary(min_size=1))
def test_a_conversation_reads_back_as_it_was_written(file, text, value, items, content):
    message = [Item(text=text), Item(data=value), Item(file="a", base64=content)]
    turn = Turn(message=message, calls=[SavedCall("stream", text, value=value, items=items)], state="completed")
    write_conversation(conversation := Conversation(format=1, turns=[turn]), file)
    assert read_conversation(file) == conversation


@pytest.mark.parametrize("resave", [lambda text: text.replace("\n", "\r\n"), lambda text: f"\ufeff\n{text}\n\n"])
def test_line_ends_and_a_bom_change_nothing(tmp_path, resave):
    (clean := tmp_path / "clean.json").write_text(SAVED, "utf-8")
    (other := tmp_path / "thé copy.json").write_bytes(resave(SAVED).encode())
    assert read_conversation(other) == read_conversation(clean)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SAVED[:90].encode(), "not valid JSON: .* line 6"),
        (SAVED.replace('  "turns"', '<<<<<<< HEAD\n  "turns"').encode(), "merge conflict"),
        (SAVED.encode("utf-16"), "not UTF-8"),
        (b"[]", 'no "format"'),
        (b"[" * 100_000, "nests more than"),
        (SAVED.replace('"format": 1', '"format": 2').encode(), "has format 2"),
        (SAVED.replace("completed", "done").encode(), r"'done' - at `\$.turns\[0\].state`"),
        (SAVED.replace("output", "outptu").encode(), "unknown field `outptu`"),
        (SAVED.replace('"message"', '"reply_to": 1, "message"').encode(), "turn 1 answers turn 1"),
        (json.dumps({"format": 1, "turns": []}).encode(), "no turns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_names_the_cause(tmp_path, content, cause):
    (file := tmp_path / "a.json").write_bytes(content)
    with pytest.raises(AgentctlError, match=cause):
        read_conversation(file)


texts = st.lists(st.sampled_from(["a", "bc", " ", " ", ".", "\n", "字", "é"]), max_size=400).map("".join)


@given(texts, texts)
def test_a_diff_holds_both_texts(before, after):
    words = word_diff(before, after)
    assert "".join(text for mark, text in words if mark != "added") == before
    assert "".join(text for mark, text in words if mark != "removed") == after
    turns = (Turn(message=[], output=[Item(text=text)], state="completed") for text in (before, after))
    assert bool(changes_in(*turns)) == (before != after)


def test_edits_far_apart_in_a_long_text_are_found():
    before = " ".join(f"word{number}" for number in range(50_000))
    after = before.replace("word100 ", "first ").replace("word40000 ", "second ")
    edits = [text for mark, text in word_diff(before, after) if mark != "same"]
    assert edits == ["word100", "first", "word40000", "second"]
