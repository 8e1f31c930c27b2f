import pytest

from tests.support.peers import findings_in, found, sse


def test_an_append_needs_an_opened_artifact(f):
    chunks = [f.artifact("a", "one", append=True), f.artifact("a", "two", append=True)]
    assert found(f.turn(*chunks)) == [("append-unopened", "error", 2)]
    assert found(f.turn(f.artifact("a", "zero"), *chunks)) == []
    assert found(chunks, partial=True) == []


def test_an_artifact_may_have_been_opened_in_an_earlier_turn(f):
    rest = [f.artifact("a", "two", append=True), f.status("completed")]
    first = sse(f.turn(f.artifact("a", "one"), end="input-required"))
    assert found(first + sse([f.task("working"), *rest], 2)) == []
    assert found([f.task("working", artifacts=[f.whole("a", "one")]), *rest]) == []
    assert found(rest) == [("append-unopened", "warning", 1), ("no-task-first", "warning", 1)]


def test_no_chunk_follows_the_last_but_a_replacement_may(f):
    last = f.artifact("a", "one", lastChunk=True)
    assert found(f.turn(last, f.artifact("a", "two", append=True))) == [("chunk-after-last", "error", 3)]
    assert found(f.turn(last, f.artifact("a", "new"), f.artifact("a", "two", append=True))) == []


@pytest.mark.parametrize(
    "tokens",
    [
        ["The", "The quick", "The quick fox", "The quick fox ran"],
        ["Searching", "Hi", "Hi there", "Hi there, you"],
        ["Let me think about it", "Let me think about it for a while"],
        ["你好", "你好世界", "你好世界今天"],
        ["a", "a b", "a b c"],
    ],
)
def test_tokens_that_repeat_the_text_so_far_are_told_once(f, tokens):
    assert [name for name, *_ in found(f.turn(*map(f.token, tokens)))] == ["cumulative-text"]


@pytest.mark.parametrize(
    "tokens",
    [
        ["ha"] * 5,
        ["."] * 5,
        ["." * n for n in range(1, 12)],
        ["So", " a", " an", " and"],
        ["1", "10", "100", "1000"],
        ["Still working on that."] * 3,
    ],
)
def test_tokens_that_only_look_alike_are_fine(f, tokens):
    assert found(f.turn(*map(f.token, tokens))) == []


def test_the_closing_update_may_hold_the_whole_reply(f):
    assert found([f.task(), f.token("This is the first half"), f.status("completed", "This is the first half.")]) == []


def test_growing_text_may_replace_an_artifact_but_not_be_appended_to_it(f):
    first, *rest = ["The", "The quick", "The quick fox"]
    assert found(f.turn(f.artifact("a", first), *(f.artifact("a", text) for text in rest))) == []
    appended = [f.artifact("a", text, append=True) for text in rest]
    assert found(f.turn(f.artifact("a", first), *appended)) == [("cumulative-text", "warning", 4)]


def test_text_that_is_only_in_working_messages_gets_a_note_that_names_who_misses_it(f):
    def notes(frames):
        return findings_in(frames, severities=["note"])

    [note] = notes(f.turn(f.token("Bl"), f.artifact("card", {"a": 1}), f.token("ue.")))
    assert note[:3] == ("text-only-in-status", "note", 2)
    assert "ADK" in note.cause and "Strands" in note.cause
    assert notes(f.turn(f.token("Blue."), f.artifact("a", "Blue."))) == []
    assert notes([f.task(), f.token("Blue."), f.status("completed", "Blue.")]) == []
    assert notes([f.task(), f.token("Blue."), f.task("completed", artifacts=[f.whole("a", "Blue.")])]) == []
    assert notes(f.turn(f.token("Blue?"), end="input-required")) == []
    assert notes(f.turn(f.token({"a": 1}))) == []
