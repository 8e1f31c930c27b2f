import json

import pytest

from tests.support.peers import start_own
from tests.support.processes import AGENTCTL, agentctl


@pytest.fixture(scope="module")
def server(launch_for_module, tmp_path_factory):
    return start_own(launch_for_module, tmp_path_factory.mktemp("agent"))


def test_a_task_is_started_followed_and_canceled(server, launch, tmp_path):
    started = agentctl("send", "hang", "--async", "-a", server.url)
    task_id = started.stdout.split()[3]
    follower = launch([*AGENTCTL, "task", "subscribe", task_id, "-a", server.url], tmp_path)
    follower.wait_for_log("You said")
    canceled = agentctl("task", "cancel", task_id, "-a", server.url)

    assert canceled.stdout.split()[:4] == ["state", "canceled", "task", task_id]
    assert follower.process.wait() == 0
    assert follower.log.count("You said") == 1 and "state   canceled" in follower.log


def test_a_finished_task_is_got_or_subscribed_to_but_not_canceled(server):
    task_id = server.client().send("Hi")["id"]
    got = agentctl("task", "get", task_id, "--history", "2", "-a", server.url)
    subscribed = agentctl("task", "subscribe", task_id, "-o", "json", "-a", server.url)
    canceled = agentctl("task", "cancel", task_id, "-o", "json", "-a", server.url)

    assert got.stdout.startswith(f"state   completed\ntask    {task_id}\n")
    assert got.stdout.endswith("user   Hi\nagent  You said Hi.\n\nYou said Hi.\n")
    assert json.loads(subscribed.stdout)["task"]["id"] == task_id
    assert (canceled.returncode, json.loads(canceled.stdout)["error"]["code"]) == (1, "TaskNotCancelableError")


def test_a_conversations_tasks_are_listed_and_filtered(server):
    client = server.client()
    done = client.send("Hi")
    waiting = client.send("ask", contextId=done["contextId"])
    listing = ["task", "list", "--context-id", done["contextId"], "-a", server.url]
    rows = [line.split() for line in agentctl(*listing).stdout.splitlines()[1:]]
    filtered = json.loads(agentctl(*listing, "--state", "completed", "-o", "json").stdout)

    assert [(*row[:2], row[-1]) for row in rows] == [
        (waiting["id"], "input-required", "ask"),
        (done["id"], "completed", "Hi"),
    ]
    assert [task["id"] for task in filtered["tasks"]] == [done["id"]]


def test_an_empty_list_says_why_it_may_be(server):
    done = agentctl("task", "list", "-a", server.url)
    assert (done.returncode, done.stdout, "--context-id" in done.stderr) == (0, "", True)
