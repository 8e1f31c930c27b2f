"""Tasks outlive saves, and broken code gives errors rather than old answers."""

import re
import sys

import psutil
import pytest

from tests.support.processes import agentctl, eventually
from tests.support.wire import RpcFailure, read_until, refused, text_in


@pytest.mark.parametrize("flags", [[], ["--store", "memory"]], ids=["file", "memory"])
def test_tasks_finish_on_the_code_that_they_began_with_and_then_their_worker_exits(dev, project, flags):
    project.save("[1, os.getpid()]")
    server = dev(*flags)
    client = server.client()
    waiting = client.send("ask", contextId="talk")["id"]
    with client.open("stream", client.message("gate")) as results:
        read_until(results, "before")
        for number in (2, 3):
            project.save(f"[{number}, len(context.history)]")
            assert client.send(contextId="talk").text == f"[{number}, {2 * number - 2}]"
        project.open_gate()
        old_answer = text_in(results)
    assert old_answer.startswith("[1, ")
    assert text_in(client.stream("yes", taskId=waiting)) == old_answer
    eventually(lambda: not psutil.pid_exists(int(old_answer[4:-1])))
    assert (project.folder / ".agentctl").exists() == (not flags)


def test_no_number_of_saves_drops_a_waiting_task(dev, project):
    client, tasks = dev().client(), []
    for number in range(19):
        project.save(number, options=f"resumable={number == 1}")
        tasks.append(client.send("ask")["id"])
    assert [client.send("yes", taskId=task_id).text for task_id in tasks] == list(map(str, range(19)))


def test_at_the_limit_of_old_workers_a_new_task_is_refused_and_the_old_ones_live(launch, project):
    lowered = "from agentctl.dev import supervisor; supervisor.MAX_OLD_WORKERS = 2; import agentctl.__main__"
    client = launch([sys.executable, "-c", lowered, "dev", "--port", "0"], project.folder).client()
    tasks = []
    for number in (2, 3):
        tasks.append(client.send("ask")["id"])
        project.save(number)
    with refused(-32603, "Answer or cancel some of them"):
        client.send()
    assert [client.send("yes", taskId=task_id).text for task_id in tasks] == ["1", "2"]
    assert client.send().text == "3"


def test_a_broken_save_is_an_error_for_new_tasks_and_only_local_callers_learn_why(dev, project, version):
    server = dev("--public-url", "https://tunnel.example", "--no-auth")
    client = server.client(version)
    waiting = client.send("ask")["id"]
    project.save(2, "private = = 1")
    for call in (client.send, client.stream):
        with refused(-32603, 'agent.py", line 4\n    private = = 1'):
            call()
    server.wait_for_log('agent.py", line 4\n    private = = 1')
    for headers in ({"X_Forwarded_For": "203.0.113.9"}, {"Host": "tunnel.example"}):
        remote = server.client(version, **headers)
        with pytest.raises(RpcFailure) as caught:
            remote.send()
        server.wait_for_log(re.fullmatch(r"The agent is not available \(reference (\w+)\)\.", caught.value.message)[1])
        assert remote.list()["tasks"] == []
    assert [task["id"] for task in client.list()["tasks"]] == [waiting]
    assert client.send("yes", taskId=waiting).text == "1"

    project.save("1 / 0")
    assert client.send().text == "ZeroDivisionError: division by zero"
    assert remote.send().text.startswith("The agent failed (reference")


@pytest.mark.parametrize(
    ("top", "said"),
    [
        ("import nothing_by_this_name", "-m pip install"),
        ("second = Server()", "2 servers"),
        ("import time\ntime.sleep(1000)", "time.sleep(1000)"),
        ("os._exit(7)", "exited with code 7"),
    ],
)
def test_an_agent_that_is_broken_from_the_start_recovers_at_the_next_good_save(dev, project, top, said):
    project.save(1, top)
    server = dev(env={"AGENTCTL_LOAD_TIMEOUT": "2.5"} if "sleep" in top else {})
    client = server.client()
    assert client.http.get(client.url + ".well-known/agent-card.json").json()["url"] == client.url
    with refused(-32603, said):
        client.send()
    server.wait_for_log(re.escape(said))
    project.save(2)
    server.wait_for_log(" loaded agent.py")
    assert client.send().text == "2"


def test_a_task_that_crashes_its_worker_gets_an_error_and_the_next_one_a_new_worker(dev):
    server = dev()
    client = server.client()
    with refused(-32603, "ended in the middle"):
        client.stream("crash")
    server.wait_for_log("exited with code 9")
    assert client.send().text == "1"
    assert sorted(task.state for task in client.list()["tasks"]) == ["completed", "failed"]


def test_a_stalled_reader_gets_every_frame_through_the_supervisor(lab):
    server = lab(command="dev")
    client = server.client()
    with client.open("stream", client.message("flood 20000"), strict=False) as results:
        server.wait_for_file("flooded-20000")
        assert text_in(results).split() == [str(number) for number in range(20_000)]


def test_with_no_agent_at_all_dev_says_how_to_make_one(tmp_path):
    done = agentctl("dev", "--port", "0", cwd=tmp_path)
    assert done.returncode == 1
    assert "agentctl new" in done.stderr
