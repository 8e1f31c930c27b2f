"""Several processes on one store, and processes that die. Every test runs on SQLite and on PostgreSQL."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import eventually
from tests.support.wire import RpcFailure, read_until, refused, text_in

RESUMABLE = {"LAB_RESUMABLE": "1"}


@pytest.fixture
def replica(lab, store_location):
    return lambda **env: lab("--store", store_location, env={"AGENTCTL_LEASE": "2"} | env)


def test_every_operation_works_through_a_process_that_does_not_own_the_task(replica):
    first, second = replica(), replica()  # both start at once, on an empty store
    a, b = first.client("0.3"), second.client("1.0")

    task_id = a.send("ask 2")["id"]
    assert b.get(task_id).text == "question 0"
    with a.open("subscribe", {"id": task_id}) as on_a, b.open("subscribe", {"id": task_id}) as on_b:
        assert next(on_a).state == next(on_b).state == "input-required"
        replied = b.stream("one", taskId=task_id, messageId="m-1")
        assert text_in(on_a) == text_in(on_b) == text_in(replied) == "[0:one]"
    assert b.stream("one", taskId=task_id, messageId="m-1") == replied
    assert b.send("two", taskId=task_id).text == "[1:two]"
    assert a.get(task_id).history == b.get(task_id).history

    with a.open("stream", a.message("gate never")) as results:
        working = read_until(results, "before")[0]["id"]
        assert b.get(working).state == "working"
        assert b.cancel(working).history[-1] == ("agent", "before ")
        assert [result.state for result in results] == ["canceled"]
    first.wait_for_file(f"finally-{working}")

    streaming = a.start("until enough")["id"]
    eventually(lambda: "5 " in str(b.get(streaming).history))
    with b.open("subscribe", {"id": streaming}, strict=False) as results:
        snapshot, live = next(results), [next(results) for _ in range(50)]
        first.touch("enough")
        assert snapshot.history[-1][1] + text_in([*live, *results]) == a.get(streaming).text

    contested = a.send("ask-then-gate never")["id"]

    def reply(client):
        try:
            return client.start(taskId=contested).state
        except RpcFailure as failure:
            return failure.code

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(reply, [b, b, b, a]), key=str) == [-32004] * 3 + ["working"]


def test_after_kill_9_finished_tasks_are_whole_and_unfinished_ones_fail_with_the_reason(replica):
    doomed, witness = replica(), replica()
    client, other = doomed.client(), witness.client()
    finished, waiting, running = client.send("tokens 1000"), client.send("ask"), client.start("gate never")
    eventually(lambda: other.get(running["id"]).history[-1] == ("agent", "before "))
    with other.open("subscribe", {"id": running["id"]}) as results:
        next(results)
        doomed.kill()
        assert [result.state for result in results] == ["failed"]

    client = replica().client()
    assert client.get(finished["id"]) == finished
    failed = client.get(running["id"])
    assert failed.text == "The process that ran this task stopped while it was working."
    assert failed.history[-1] == ("agent", "before ")
    with refused(-32004, "the agent is not resumable"):
        client.stream(taskId=waiting["id"])
    assert client.send("history", contextId=finished["contextId"]).parts[0]["data"]["history"][0][1] == "tokens 1000"


def test_sigterm_tells_those_who_follow_another_process_task_to_come_back(replica):
    owner, stopping = replica(), replica()
    task_id, client = owner.client().send("ask")["id"], stopping.client()
    with client.open("subscribe", {"id": task_id}) as results:
        next(results)
        stopping.process.terminate()
        with refused(-32603, "stopping"):
            next(results)
    assert owner.client().get(task_id).state == "input-required"


def test_a_resumable_task_carries_on_without_repeating_frames_or_side_effects(replica):
    first, second, third = replica(**RESUMABLE), replica(**RESUMABLE), replica(**RESUMABLE)
    opening = first.client().stream("pay once")
    task_id, card_id = opening[0]["id"], opening[3]["artifact"]["artifactId"]
    first.kill()

    middle = second.client().stream("Ada", taskId=task_id)
    assert [result.text for result in middle] == ["", "", "hello Ada ", "code?"]
    second.process.terminate()
    second.process.wait()

    last = third.client().stream("1234", taskId=task_id)
    assert [result["artifact"]["artifactId"] for result in last if "artifact" in result] == [
        card_id,
        f"{task_id}-answer",
    ]
    assert (text_in(last), last[-1].state) == ("receipt 1 for Ada with 1234 after 6", "completed")
    assert (first.folder / "charged-once").read_text() == "x"


def test_a_replay_fails_clearly_at_a_different_question_or_an_unfinished_step(replica):
    first, changed = replica(**RESUMABLE), replica(**RESUMABLE, LAB_QUESTION="PIN?")
    client = first.client()
    paying, unfinished = client.send("pay once")["id"], client.send("unfinished once")["id"]
    client.send("Ada", taskId=paying)
    first.kill()

    diverged = changed.client().send("1234", taskId=paying)
    assert diverged.state == "failed"
    assert "said 'PIN?' where it had asked 'code?'" in diverged.text
    stopped = changed.client().send(taskId=unfinished)
    assert stopped.state == "failed"
    assert "'slow' was started earlier and did not finish" in stopped.text
    assert (first.folder / "started-once").read_text() == "x"


def test_a_frozen_owner_cannot_write_over_a_task_that_was_ended_without_it(replica):
    frozen, other = replica(), replica()
    client = frozen.client()
    with client.open("stream", client.message("gate thaw")) as results:
        task_id = read_until(results, "before")[0]["id"]
        eventually(lambda: other.client().get(task_id).history[-1] == ("agent", "before "))
        frozen.process.send_signal(signal.SIGSTOP)
        canceled = other.client().cancel(task_id)
        frozen.touch("thaw")
        frozen.process.send_signal(signal.SIGCONT)
        assert list(results)[-1].state == canceled.state == "canceled"
    assert client.get(task_id) == other.client().get(task_id) == canceled


def test_an_agent_that_blocks_its_event_loop_past_the_lease_keeps_its_task(replica):
    blocked, other = replica(), replica()
    client, watcher = blocked.client(), other.client()
    with client.open("stream", client.message("block unblock")) as results:
        task_id = read_until(results, "a")[0]["id"]
        # Each comment on a quiet stream means two seconds, and so a whole lease.
        with watcher.http.stream("POST", watcher.url, json=watcher.request("subscribe", {"id": task_id})) as response:
            comments = (line for line in response.iter_lines() if line.startswith(":"))
            assert [next(comments), next(comments)] == [": keep-alive"] * 2
        assert watcher.get(task_id).history[-1] == ("agent", "a")  # committed though the loop never ran
        blocked.touch("unblock")
        assert list(results)[-1].state == "completed"
    assert watcher.get(task_id).text == "ab"


def test_a_parked_task_expires_and_retention_deletes_only_what_has_ended(replica):
    first = replica(**RESUMABLE)
    parked, finished = first.client().send("ask")["id"], first.client().send()["id"]
    first.process.terminate()
    first.process.wait()

    client = replica(**RESUMABLE, AGENTCTL_WAIT_TIMEOUT="0.001").client()
    assert "expired" in client.get(parked).text
    assert client.get(finished).state == "completed"

    client = replica(AGENTCTL_RETENTION_DAYS="0.0000001", AGENTCTL_TOKENS="ada:token").client(
        Authorization="Bearer token"
    )
    waiting = client.send("ask")["id"]
    client.send()
    eventually(lambda: client.list()["totalSize"] == 1)
    assert [task["id"] for task in client.list()["tasks"]] == [waiting]
