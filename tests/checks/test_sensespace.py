import pytest

from tests.support.peers import findings_in, found, sse

TAG = "<artifact>x</artifact>"
TOOL = {"type": "tool", "payload": {"tool": "calculator", "result": "4"}}


def test_a_card_may_come_before_or_after_its_placeholder(f):
    assert found(f.turn(f.token(TAG), f.artifact("x", TOOL))) == []
    assert found(f.turn(f.artifact("x", TOOL), f.token(f"Done. {TAG}"))) == []


def test_a_placeholder_needs_its_artifact(f):
    [finding] = findings_in(f.turn(f.token("a"), f.token(TAG), f.token(TAG), f.artifact("y", "text")))
    assert finding[:3] == ("placeholder-without-artifact", "error", 3)
    assert finding.path.endswith("status.message.parts[0].text")


@pytest.mark.parametrize("size", [1, 3, 11])
def test_a_placeholder_is_found_across_tokens(f, size):
    text = f"a < b {TAG} c"
    tokens = [f.token(text[start : start + size]) for start in range(0, len(text), size)]
    assert [name for name, *_ in found(f.turn(*tokens))] == ["placeholder-without-artifact"]
    assert found(f.turn(*tokens, f.artifact("x", TOOL))) == []


def test_a_canceled_task_is_not_blamed_for_half_a_card(f):
    assert found(f.turn(f.token(TAG), end="canceled")) == []


def test_a_card_needs_a_placeholder_and_other_data_does_not(f):
    assert found(f.turn(f.artifact("x", TOOL))) == [("card-without-placeholder", "warning", 2)]
    assert found(f.turn(f.artifact("x", {"type": "event", "payload": {}}), f.artifact("y", {"type": "payment"}))) == []


def test_a_card_may_be_updated_in_a_later_turn(f):
    update = [f.artifact("x", TOOL), f.status("completed")]
    first = sse(f.turn(f.token(TAG), f.artifact("x", TOOL), end="input-required"))
    assert found(first + sse([f.task("working"), *update], 2)) == []
    assert found([f.task("working", artifacts=[f.whole("x", TOOL)]), *update]) == []
    assert found([f.task("working", history=[f.said(TAG)]), *update]) == []


def test_a_finished_task_is_checked_like_a_stream(f):
    assert found([f.task("completed", TAG)]) == [("placeholder-without-artifact", "error", 1)]
    assert found([f.task("completed", TAG, artifacts=[f.whole("x", TOOL)])]) == []
    assert found([f.task("completed", artifacts=[f.whole("x", TOOL), f.whole("y", {"type": "event"})])]) == []


def test_a_card_has_a_known_type(f):
    chart = f.artifact("x", {"type": "chart", "payload": {}})
    assert found(f.turn(f.token(TAG), chart)) == [("unknown-card-type", "warning", 3)]


@pytest.mark.parametrize(
    ("card", "lacks"),
    [
        ({"type": "miniapp", "payload": {"id": "a"}}, "no url"),
        ({"type": "payment", "payload": {"intentId": "a"}}, "no intent_id"),
        ({"type": "tool"}, "no tool or result"),
    ],
)
def test_a_payload_has_its_fields(f, card, lacks):
    [finding] = findings_in(f.turn(f.token(TAG), f.artifact("x", card)))
    assert finding[:3] == ("card-payload", "error", 3)
    assert lacks in finding.cause


def test_card_data_does_not_go_in_a_status_update(f):
    assert found(f.turn(f.token(TOOL))) == [("card-in-status", "warning", 2)]
    assert found(f.turn(f.token({"type": "tool", "name": "hammer"}))) == []


def test_inline_xml_is_deprecated(f):
    assert found(f.turn(f.token("<mini"), f.token("app>a</miniapp>"))) == [("inline-xml", "warning", 3)]
    assert found(f.turn(f.token("<tooltip> and <payments>"))) == []


def test_one_check_reports_at_most_twenty_causes(f):
    assert len(found(f.turn(*(f.token(f"<artifact>{n}</artifact>") for n in range(50))))) == 20
