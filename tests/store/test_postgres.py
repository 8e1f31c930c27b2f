"""What only PostgreSQL has: leases, restarts and passwords. The rest is in test_contract and runtime/test_ownership."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.postgres import PASSWORD, free_port
from tests.support.processes import LAB_AGENT, agentctl, eventually
from tests.support.wire import RpcFailure, read_until, text_in


@pytest.fixture
def replica(lab, postgres):
    url = postgres.new_database()
    return lambda **env: lab("--store", url, env={"AGENTCTL_LEASE": "2"} | env)


def test_an_owner_frozen_past_its_lease_loses_its_tasks_and_cannot_write_over_them(replica):
    frozen, other = replica(LAB_RESUMABLE="1"), replica(LAB_RESUMABLE="1")
    a, b = frozen.client(), other.client()
    waiting = a.send("ask")["id"]
    with a.open("stream", a.message("gate thaw")) as results:
        running = read_until(results, "before")[0]["id"]
        frozen.process.send_signal(signal.SIGSTOP)
        assert text_in(b.stream("elsewhere", taskId=waiting)) == "[0:elsewhere]"
        failed = b.get(running)
        frozen.touch("thaw")
        frozen.process.send_signal(signal.SIGCONT)
        assert list(results)[-1].state == failed.state == "failed"
    assert a.get(running) == b.get(running) == failed
    eventually(lambda: a.get(waiting).text == "[0:elsewhere]")
    assert a.send().state == "completed"


def test_a_restart_under_load_gives_clear_errors_and_then_recovery(replica, postgres):
    servers = replica(), replica()
    assert servers[1].client().send().state == "completed"  # both are up before PostgreSQL goes down
    waiting = servers[0].client().send("ask")["id"]
    completed, errors, enough = [], [], threading.Event()

    def load(server):
        client = server.client()
        while not enough.wait(0.01):
            try:
                task = client.send("tokens 3")
                assert task.state == "completed"
                completed.append(task["id"])
            except RpcFailure as failure:
                errors.append((failure.code, failure.message.partition(" (")[0]))

    with ThreadPoolExecutor(4) as pool:
        loads = pool.map(load, servers * 2)
        try:
            eventually(lambda: len(completed) > 10)
            postgres.stop()
            eventually(lambda: len(errors) > 10)
            assert servers[0].client().http.get(servers[0].url + "readyz").status_code == 503
        finally:
            postgres.start()
            before = len(completed)
            eventually(lambda: len(completed) > before + 10)
            enough.set()
        list(loads)
    assert set(errors) == {(-32603, "The task store is unavailable")}
    client = servers[1].client()
    assert {client.get(task_id).text for task_id in completed} == {"0 1 2 "}
    assert client.send("yes", taskId=waiting).text == "[0:yes]"
    assert PASSWORD not in servers[0].log + servers[1].log


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("postgresql://tester:{password}@127.0.0.1:{closed}/db", "Connection refused"),
        ("postgresql://tester:{password}x@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgresql://tester:{password}%zz@127.0.0.1:{port}/postgres", "URL is not valid"),
        ("postgresql://tester:x@{password}@127.0.0.1:{port}/postgres", "URL is not valid"),
        ("postgresql://tester:{password}/x@127.0.0.1:{port}/postgres", "URL is not valid"),
        ("mysql://tester:{password}@127.0.0.1/db", "no store of the kind mysql://"),
    ],
)
def test_a_store_that_cannot_be_opened_gives_the_cause_and_never_the_password(postgres, tmp_path, url, said):
    (tmp_path / "agent.py").write_text(LAB_AGENT)
    url = url.format(password=PASSWORD, port=postgres.port, closed=free_port())
    done = agentctl("serve", "--port", "0", "--store", url, cwd=tmp_path)
    assert done.returncode == 1
    assert said in done.stderr
    assert PASSWORD not in done.stderr
