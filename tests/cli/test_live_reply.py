import json

import pytest

from agentctl.checks.wire import decode
from agentctl.cli.views.live_reply import Heading, LiveLayout
from agentctl.protocol.sensespace import SenseSpaceCard
from agentctl.transcript.reply import Reply, Unresolved
from tests.support.peers import Frames

f = Frames()
TOOL = {"type": "tool", "payload": {"tool": "a", "result": "b"}}
CARD = SenseSpaceCard("x", "tool", TOOL["payload"])


def shown(*results, catches_up=False):
    """The blocks, with neighbouring text joined."""
    reply, layout, blocks = Reply(catches_up), LiveLayout(), []
    frames = [decode(json.dumps(result).encode(), True, None) for result in results]
    news = [update for frame in frames for update in reply.add(frame.result)] + reply.finish()
    for block in [*layout.add(news), *layout.finish(reply)]:
        if isinstance(block, str) and blocks and isinstance(blocks[-1], str):
            blocks[-1] += block
        elif block:
            blocks.append(block)
    return blocks


@pytest.mark.parametrize("size", [1, 4, 100])
def test_a_card_takes_the_place_of_its_placeholder_however_that_is_split(size):
    text = "a <b> <art <artifact>x</artifact> z <"
    tokens = [f.token(text[start : start + size]) for start in range(0, len(text), size)]
    assert shown(*f.turn(f.artifact("x", TOOL), *tokens)) == ["a <b> <art ", CARD, " z <"]


def test_a_card_may_come_late_never_or_with_no_placeholder():
    assert shown(*f.turn(f.token("a<artifact>x</artifact>"), f.artifact("x", TOOL))) == ["a", CARD]
    assert shown(*f.turn(f.token("<artifact>x</artifact>"))) == [Unresolved("x")]
    assert shown(*f.turn(f.artifact("x", TOOL), f.token("a"))) == ["a", CARD]


def test_an_artifact_is_shown_as_its_chunks_come():
    chunks = f.artifact("s", "one "), f.artifact("s", "two", append=True)
    assert shown(*f.turn(*chunks, f.token("Done"))) == [Heading("s"), "one two", Heading(None), "Done"]


def test_an_artifact_that_keeps_being_replaced_is_shown_once_more_at_the_end():
    versions = [f.artifact("s", text) for text in ("a", "xy", "abc")]
    assert shown(*f.turn(*versions)) == [Heading("s"), "a", Heading("s (replaced)"), "abc"]


def test_an_artifact_that_is_sent_whole_again_and_again_is_shown_once():
    versions = [f.artifact("s", text) for text in ("a", "ab", "abc", "abc")]
    assert shown(*f.turn(*versions)) == [Heading("s"), "abc"]


def test_what_the_last_frame_repeats_is_shown_once():
    start = f.task(), f.token("Hel"), f.token("lo")
    assert shown(*start, f.status("completed", "Hello")) == shown(*start, f.task("completed", "Hello")) == ["Hello"]
    assert shown(*start, f.status("completed", "!")) == shown(*start, f.task("completed", "Hello!")) == ["Hello!"]


def test_a_whole_task_is_an_answer_and_an_opening_one_is_not():
    earlier = {"history": [f.said("Earlier. ")]}
    assert shown(f.task("completed", "Hi", artifacts=[f.whole("s", "one")])) == ["Hi", Heading("s"), "one"]
    assert shown(f.task("working", **earlier), f.status("completed", "Now.")) == ["Now."]
    assert shown(f.task("working", **earlier), f.status("completed", "Now."), catches_up=True) == ["Earlier. Now."]
