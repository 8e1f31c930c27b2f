import json

import pytest

from tests.support.peers import Frames, envelope, findings_in, found, readings_of, sse

old, new = Frames("0.3"), Frames("1.0")


def request(method, **message):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}).encode()


@pytest.mark.parametrize("end", ["completed", "failed", "canceled", "rejected", "input-required", "auth-required"])
def test_every_closing_state_ends_a_stream(f, end):
    assert found(f.turn(f.token("Hi"), end=end)) == []


def test_a_stream_must_end(f):
    cut = [f.task(), f.token("Hi")]
    assert found(cut) == [("no-end", "error", 2)]
    assert found([f.task()]) == [("no-end", "error", 1)]
    assert found(cut, partial=True) == []


def test_a_lone_message_or_a_fetched_task_is_a_whole_answer(f):
    assert found([f.message("Hi")]) == []
    assert found(json.dumps(envelope(f.task("working"))).encode()) == []


def test_nothing_may_follow_the_end_and_it_is_told_once(f):
    assert found([*f.turn(), f.token("a"), f.artifact("a", "b")]) == [("after-end", "error", 3)]
    assert found([f.task("completed"), f.token("a")]) == [("after-end", "error", 2)]


def test_a_last_snapshot_may_follow_the_end(f):
    assert found([*f.turn(), f.task("completed")]) == []


def test_a_stream_may_go_on_after_auth_required():
    assert found(old.turn(old.status("auth-required", final=False), old.token("In."))) == []
    assert found(new.turn(new.status("auth-required"), new.token("In."))) == []


def test_final_must_agree_with_the_state():
    assert found(old.turn(old.token("a", final=True))) == [("final-mismatch", "error", 2)]
    assert found([old.task(), old.token("a", final=True)]) == [("final-mismatch", "warning", 2)]
    assert found([old.task(), old.status("completed", final=False)]) == [("final-mismatch", "error", 2)]
    assert found([old.task(), old.status("input-required", final=False)]) == [("final-mismatch", "warning", 2)]


def test_a_bare_message_may_not_come_in_mid_task(f):
    severity = "warning" if f.is_old else "error"
    assert found(f.turn(f.message("Hi", taskId="t"), f.token("on"))) == [("message-in-task", severity, 2)]
    assert found([f.task(), f.message("Hi")]) == [("message-in-task", severity, 2)]


def test_no_task_first_is_an_error_only_for_a_new_task_in_1_0(f):
    updates = sse([f.token("Hi"), f.status("completed")])
    method = "message/stream" if f.is_old else "SendStreamingMessage"
    assert found(updates) == [("no-task-first", "warning", 1)]
    assert found(request(method, taskId="t") + updates) == [("no-task-first", "warning", 1)]
    assert found(request(method) + updates) == [("no-task-first", "warning" if f.is_old else "error", 1)]
    assert found(updates, partial=True) == []


def test_an_opening_task_in_a_waiting_state_is_not_the_end(f):
    resumed = [f.task("input-required"), f.token("Thanks")]
    assert found([*resumed, f.status("completed")]) == []
    assert found(resumed) == [("no-end", "error", 2)]


def test_the_state_follows_the_lifecycle(f):
    assert found(f.turn(f.token("a"), f.status("submitted"))) == [("illegal-transition", "warning", 3)]
    assert found(f.turn(f.status("submitted"), f.token("a"))) == []
    revived = sse(f.turn()) + sse([f.task("completed")], 2) + sse([f.token("a"), f.status("completed")], 3)
    assert ("illegal-transition", "error", 4) in found(revived)


@pytest.mark.parametrize("field", ["taskId", "contextId"])
def test_ids_may_not_change(f, field):
    [finding] = findings_in(f.turn(f.token("a", **{field: "x"}), f.token("b", **{field: "y"})))
    assert finding[:3] == ("id-changed", "error", 2)
    assert finding.path == ("result." if f.is_old else "result.statusUpdate.") + field


def test_a_status_message_has_the_ids_of_its_update():
    token = old.token("a")
    token["status"]["message"]["taskId"] = "other"
    assert [finding.path for finding in findings_in(old.turn(token))] == ["result.status.message.taskId"]


def test_a_new_context_in_a_later_turn_is_a_warning(f):
    later = [f.task("working", contextId="d"), f.status("completed", contextId="d")]
    assert found(sse(f.turn(end="input-required")) + sse(later, 2)) == [("id-changed", "warning", 3)]


@pytest.mark.parametrize("request_ids", [(1, 2, 3), (1, 1, 1)])
def test_turns_in_one_file_are_told_apart(f, request_ids):
    other = [f.task(id="u"), f.status("completed", taskId="u")]
    turns = [f.turn(end="input-required"), other, [f.task("input-required"), f.status("completed")]]
    readings = readings_of(b"".join(map(sse, turns, request_ids)))
    assert [(reading.turn, reading.findings) for reading in readings] == [(n, []) for n in (1, 1, 2, 2, 3, 3)]


def test_a_cut_turn_is_not_hidden_by_the_next(f):
    assert found(sse([f.task(), f.token("a")]) + sse(f.turn(), 2)) == [("no-end", "error", 2)]


def test_each_turn_may_have_its_own_version():
    assert found(sse(old.turn(end="input-required")) + sse(new.turn(), 2)) == []
