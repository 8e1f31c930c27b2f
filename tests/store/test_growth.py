"""The store, and what is read from it, grow only as the job does."""

import asyncio
import base64
import gc
import os
import sqlite3
from contextlib import closing

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentctl import AgentArtifact, InputRequired, Metadata, RunContext, Server, UserMessage
from agentctl.authoring.context import LazyList
from agentctl.protocol import calls
from agentctl.protocol.log import Received
from agentctl.protocol.model import Message, Part, Status, StatusUpdate, Token
from agentctl.protocol.stamps import Stamps, random_id
from agentctl.runtime.manager import TaskManager
from agentctl.runtime.observer import Observer
from agentctl.runtime.operations import Operations, Requester
from agentctl.settings import Settings
from agentctl.store import logs
from agentctl.store.records import TaskRow
from agentctl.store.store import Store
from tests.support.processes import eventually
from tests.support.requirements import unix_only


async def agent(message: UserMessage, context: RunContext):
    if message.files:
        yield AgentArtifact(message.files)
    if message.text == "first file":
        yield AgentArtifact(context.history[0].parts)
    if message.text == "talk":
        yield AgentArtifact([b"early"])
        yield Metadata(early=True)
    while message.text in ("talk", "more"):
        yield f"After {context.history[-1].text if context.history else 'nothing'}."
        message = yield InputRequired("More?")
    yield f"Last: {[each.text[:5] for each in context.history[-2:]]}"


@pytest.fixture
def store(store_location):
    with closing(Store(Settings(store=store_location))) as opened:
        yield opened


def operations_on(store, **options):
    server = Server()
    server.agent(**options)(agent)
    return Operations(TaskManager(server.definition, store, Settings(), Stamps(), Observer()))


def send(operations, content, task_id=None, context_id=None, history_length=None):
    part = Part("text", content) if isinstance(content, str) else Part("file", raw=content)
    message = Message(random_id(), "user", [part], task_id, context_id)
    return operations.call(calls.Send(message, history_length=history_length), Requester())


def scalar(store, query):
    return store.run(lambda session: session.execute(query).fetchall()[0][0])


@pytest.fixture
def counted(monkeypatch):
    """The entries and the files that have been read from the store."""
    seen = {"entries": 0, "files": 0}

    def counting(name, function):
        def call(*arguments):
            seen[name] += len(found := function(*arguments))
            return found

        return call

    monkeypatch.setattr(logs, "decode_entries", counting("entries", logs.decode_entries))
    monkeypatch.setattr(logs, "_contents", counting("files", logs._contents))
    return seen


@pytest.mark.asyncio
@pytest.mark.parametrize("shape", ["one task", "one task, per turn", "a task for each turn"])
async def test_a_late_turn_reads_no_more_than_an_early_one(store, counted, shape):
    operations = operations_on(store, per_turn="per turn" in shape)
    task, reads = await send(operations, "talk" if "one" in shape else "hi"), []
    for _ in range(45):
        before = counted["entries"]
        task = await send(operations, *(("more", task.id) if "one" in shape else ("hi", None)), task.context_id)
        reads.append(counted["entries"] - before)
    assert 0 < reads[-1] <= reads[12]
    if "one" in shape:
        assert (len(task.history), task.history[-2].parts[0].text) == (30, "After More?.")
        assert (task.artifacts[0].parts[0].raw, task.metadata) == (b"early", {"early": True})
        assert len((await operations.call(calls.Get(task.id), Requester())).history) == 46 * 3 + 1
        assert len((await send(operations, "more", task.id, history_length=100)).history) == 100
    await operations.manager.stop()


@pytest.mark.asyncio
async def test_a_file_is_kept_once_read_only_when_it_is_wanted_and_deleted_with_its_last_task(store, counted):
    operations, content = operations_on(store), os.urandom(100_000)
    first = await send(operations, content)
    second = await send(operations, content, context_id=first.context_id)
    assert scalar(store, "SELECT count(*) FROM agentctl_files") == 1
    assert scalar(store, "SELECT sum(length(entries)) FROM agentctl_log_2") < 10_000

    await send(operations, "hi", context_id=first.context_id)
    await operations.call(calls.List(first.context_id, history_length=0), Requester(is_developer=True))
    assert counted["files"] == 0
    assert await operations.call(calls.Get(first.id), Requester()) == first
    recalled = await send(operations, "first file", context_id=first.context_id)
    assert recalled.artifacts[0].parts[0].raw == content

    assert await store.delete_finished_before(second.status.timestamp) == 1
    assert await operations.call(calls.Get(second.id), Requester()) == second
    await store.delete_finished_before(2**62)
    assert scalar(store, "SELECT count(*) FROM agentctl_files") == 0


@pytest.mark.asyncio
async def test_the_small_rows_of_a_slow_stream_are_merged(store):
    entries = [Received(Message("m", "user", [Part("text", "hi")]), 1), StatusUpdate("t", "c", Status("working", 1))]
    entries += [Token("word", message_id, 10**15 + n) for n in range(400) for message_id in [f"{n:036}"]]
    entries.append(StatusUpdate("t", "c", Status("completed", 2)))
    writer = store.writer(TaskRow("t", "c", "", 1))
    for entry in entries:
        committed = asyncio.get_running_loop().create_future()
        writer.add([entry], committed.set_result)
        assert await committed is None
    assert await store.entries(writer.row) == entries
    assert (await store.entries_from("t", 123))[:5] == entries[123:128]
    assert scalar(store, "SELECT count(*) FROM agentctl_log_2") < len(entries) / 40
    assert scalar(store, "SELECT sum(length(entries)) FROM agentctl_log_2") < 25 * 400


@unix_only
def test_retention_shrinks_the_file(lab, tmp_path):
    def size():
        return sum(file.stat().st_size for file in tmp_path.glob("store.db*") if file.is_file())

    server = lab("--store", "store.db")
    file = {"kind": "file", "file": {"bytes": base64.b64encode(os.urandom(12 * 2**20)).decode()}}
    server.client().send(parts=[{"kind": "text", "text": "hi"}, file])
    server.client().send("tokens 100000")
    server.process.terminate()
    server.process.wait()
    assert 12 * 2**20 < size() < 12 * 2**20 + 25 * 100_000
    lab("--store", "store.db", env={"AGENTCTL_RETENTION_DAYS": "0.0000001"}).wait_for_log("Serving")
    eventually(lambda: size() < 2**19)
    with closing(sqlite3.connect(tmp_path / "store.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.asyncio
async def test_a_commit_wakes_only_the_replicas_that_follow_its_task(postgres):
    url = postgres.new_database()
    stores = owner, follower, other = [Store(Settings(store=url)) for _ in range(3)]
    with psycopg.connect(url, autocommit=True) as listener:
        for each in stores:
            listener.execute(f'LISTEN "{each.process_id}"')
        row = await owner.append(TaskRow("t", "c", "", 1), [Token("a", "m", 1)])
        row = await owner.append(row, [Token("b", "m", 2)])
        follower.database.follow("t")
        other.database.follow("another")
        await owner.append(row, [Token("c", "m", 3)])
        listener.execute(f'NOTIFY "{owner.process_id}"')  # Notifications come in order, so this one is the last.
        woken = [note.channel for note in listener.notifies(stop_after=2)]
    assert woken == [follower.process_id, owner.process_id]
    for each in stores:
        each.close()


bounds = st.none() | st.integers(-12, 12)


@given(st.lists(st.integers(), max_size=40), bounds, bounds, st.sampled_from([None, 1, 2, -1]))
def test_a_lazy_list_reads_as_the_list_would(items, start, stop, step):
    def lazy():
        return LazyList(lambda count: items[-count:] if count else list(items))

    assert lazy()[start:stop:step] == items[start:stop:step]
    assert list(reversed(lazy())) == items[::-1]
    assert (bool(lazy()), len(lazy())) == (bool(items), len(items))
    assert lazy() + items == items + lazy() == items * 2
    assert lazy() == items


@pytest.mark.asyncio
async def test_an_open_stream_lets_go_of_what_is_stored_and_its_task_is_still_whole(store):
    has_paused, goes_on, server = asyncio.Event(), asyncio.Event(), Server()

    @server.agent()
    async def slow():
        for number in range(200):
            yield f"kept {number} "
            yield AgentArtifact([{"sent": number}], artifact_id="count")  # This commits, as time would.
        has_paused.set()
        await goes_on.wait()

    operations = Operations(TaskManager(server.definition, store, Settings(), Stamps(), Observer()))
    sending = asyncio.ensure_future(send(operations, "hi"))
    await asyncio.wait_for(has_paused.wait(), 30)
    lists = [each for each in gc.get_objects() if type(each) is list]
    assert sum(type(item) is Token and item.text.startswith("kept") for each in lists for item in each) < 50
    goes_on.set()
    assert (await sending).artifacts[-1].parts[0].text == "".join(f"kept {number} " for number in range(200))
