"""The SQL for tasks and their logs, written once for both databases."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from agentctl.protocol.calls import List
from agentctl.protocol.lifecycle import STATES, TERMINAL
from agentctl.protocol.log import Entry
from agentctl.store.database import Session
from agentctl.store.records import PARKED, TaskRow, damaged, decode_entries

T = TypeVar("T")

_SHARD = os.urandom(1)[0] % 16
_ON_KNOWN_TASK = """ON CONFLICT (id) DO UPDATE
SET state = excluded.state, updated = excluded.updated, owner = excluded.owner, length = excluded.length"""


class Append(NamedTuple):
    """Entries for a task that was last seen as `before`. A task with no entries yet is new."""

    before: TaskRow
    after: TaskRow
    lines: bytes
    must_sync: bool


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + 64] for start in range(0, len(items), 64))


@lru_cache(maxsize=512)
def marks(width: int, rows: int = 1) -> str:
    return ",".join([f"({','.join('?' * width)})"] * rows)


def insert(session: Session, table: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> None:
    # One statement for many rows: the thread gives up Python's lock for each, and waits to get it back.
    for batch in batches(rows):
        sql = f"INSERT INTO {table} VALUES {marks(len(batch[0]), len(batch))} {on_conflict}"
        session.execute(sql, [*chain.from_iterable(batch)])


def append(session: Session, row_lock: str, appends: Sequence[Append]) -> list[bool]:
    """Write each one whose task still has the owner and length that its writer last saw, and say which."""
    current: dict[str, list[Any]] = {}
    for ids in batches(sorted({change.before.id for change in appends if change.before.length})):
        # Joined into one row, for the same reason as in `insert`.
        rows = f"SELECT id, owner, length FROM agentctl_tasks WHERE id IN {marks(len(ids))}{row_lock}"
        joined = "string_agg" if row_lock else "group_concat"
        query = f"SELECT {joined}(id || ' ' || owner || ' ' || length, ',') FROM ({rows}) AS locked"
        for line in filter(None, (session.execute(query, ids).fetchall()[0][0] or "").split(",")):
            task_id, owner, length = line.split(" ")
            current[task_id] = [owner, int(length)]
    verdicts = []
    for before, *_ in appends:
        verdicts.append(not before.length or current.get(before.id) == [before.owner, before.length])
        if verdicts[-1]:
            current.pop(before.id, None)  # a second writer of the same task is too late
    accepted = [change for change, verdict in zip(appends, verdicts, strict=True) if verdict]
    insert(session, "agentctl_tasks", [change.after for change in accepted], _ON_KNOWN_TASK)
    insert(session, "agentctl_log", [(after.id, after.length, lines) for _, after, lines, _ in accepted if lines])
    _count(session, [change.after for change in accepted], +1)
    return verdicts


def _count(session: Session, rows: Sequence[TaskRow], step: int) -> None:
    """Keep totals of finished tasks, so that a list never has to count them. Shards keep replicas off one row."""
    totals = sorted(Counter((row.caller, row.state) for row in rows if row.state in TERMINAL).items())
    on_conflict = "ON CONFLICT (caller, state, shard) DO UPDATE SET tasks = agentctl_counts.tasks + excluded.tasks"
    insert(session, "agentctl_counts", [(*key, _SHARD, step * number) for key, number in totals], on_conflict)


def _rows(session: Session, condition: str, parameters: Sequence[Any]) -> list[TaskRow]:
    found = session.execute(f"SELECT * FROM agentctl_tasks WHERE {condition}", parameters).fetchall()
    return list(map(TaskRow._make, found))


def row(session: Session, task_id: str) -> TaskRow | None:
    return next(iter(_rows(session, "id = ?", [task_id])), None)


def conversation(session: Session, caller: str, context_id: str) -> list[TaskRow]:
    rows = _rows(session, "caller = ? AND context_id = ?", [caller, context_id])
    return sorted(rows, key=lambda found: (found.created, found.id))


def newest(session: Session, limit: int) -> list[TaskRow]:
    """Of every caller, so only for the developer's own tools. Ids rise with time."""
    return _rows(session, "1 = 1 ORDER BY id DESC LIMIT ?", [limit])


def owners(session: Session) -> list[str]:
    query = "SELECT DISTINCT owner FROM agentctl_tasks WHERE owner IS NOT NULL"
    return [owner for (owner,) in session.execute(query).fetchall()]


def owned_by(session: Session, owner: str) -> list[TaskRow]:
    return _rows(session, "owner = ?", [owner])


def parked_before(session: Session, moment: int) -> list[TaskRow]:
    return _rows(session, "owner = ? AND updated < ?", [PARKED, moment])


def lengths(session: Session, task_ids: Sequence[str]) -> dict[str, int]:
    query = "SELECT id, length FROM agentctl_tasks WHERE id IN "
    return dict(chain(*(session.execute(query + marks(len(ids)), ids).fetchall() for ids in batches(task_ids))))


def page(session: Session, caller: str, call: List, after: tuple[int, str] | None) -> tuple[list[TaskRow], int]:
    """Up to one more row than a page holds, newest first, and how many tasks match in all."""
    states = [call.state] if call.state else list(STATES)
    condition, parameters = "caller = ?", list[Any]([caller])
    if call.updated_after is not None:
        condition, parameters = f"{condition} AND updated >= ?", [*parameters, call.updated_after]
    if call.context_id:
        # The `|| ''` steers the planner from the index of states to the far smaller one of this context.
        filters = [
            (f"{condition} AND context_id = ? AND state || '' IN {marks(len(states))}", [call.context_id, *states])
        ]
    else:
        filters = [(f"{condition} AND state = ?", [state]) for state in states]

    rows: list[TaskRow] = []
    total = 0
    for text, values in filters:
        if not call.context_id and call.updated_after is None and values[0] in TERMINAL:
            counting = f"SELECT coalesce(sum(tasks), 0) FROM agentctl_counts WHERE {text}"
        else:
            counting = f"SELECT count(*) FROM agentctl_tasks WHERE {text}"
        if matches := int(session.execute(counting, parameters + values).fetchall()[0][0]):
            total += matches
            rest = f"{' AND (updated, id) < (?, ?)' if after else ''} ORDER BY updated DESC, id DESC LIMIT ?"
            rows += _rows(session, text + rest, [*parameters, *values, *(after or ()), call.page_size + 1])
    return sorted(rows, key=lambda found: (found.updated, found.id), reverse=True)[: call.page_size + 1], total


def entries_from(session: Session, task_id: str, position: int) -> list[Entry]:
    """The next stretch of a log: a bounded amount, and nothing if it has no more yet."""
    query = "SELECT until, entries FROM agentctl_log WHERE task_id = ? AND until > ? ORDER BY until LIMIT 8"
    chunks = session.execute(query, [task_id, position]).fetchall()
    if not chunks:
        return []
    entries = [entry for _, lines in chunks for entry in decode_entries(task_id, lines)]
    wanted = chunks[-1][0] - position
    if wanted > len(entries):
        raise damaged(task_id)
    return entries[-wanted:]


def logs(session: Session, rows: Sequence[TaskRow]) -> dict[str, list[Entry]]:
    """Each task's log, as long as its row says. It is empty if retention has deleted the task since."""
    found: dict[str, list[Entry]] = defaultdict(list)
    for batch in batches(rows):
        query = (
            f"SELECT task_id, entries FROM agentctl_log WHERE task_id IN {marks(len(batch))} ORDER BY task_id, until"
        )
        for task_id, lines in session.execute(query, [task.id for task in batch]).fetchall():
            found[task_id] += decode_entries(task_id, lines)
    for task in rows:
        if len(found[task.id]) < task.length and row(session, task.id):
            raise damaged(task.id)
        del found[task.id][task.length :]
    return found


def snapshots(session: Session, task_ids: Sequence[str]) -> dict[str, bytes]:
    query = "SELECT task_id, task FROM agentctl_snapshots WHERE task_id IN "
    return dict(chain(*(session.execute(query + marks(len(ids)), ids).fetchall() for ids in batches(task_ids))))


def save_snapshots(session: Session, documents: Sequence[tuple[str, bytes]]) -> None:
    for task_id, document in documents:  # unless retention has just removed the task
        query = "INSERT INTO agentctl_snapshots SELECT id, ? FROM agentctl_tasks WHERE id = ? ON CONFLICT DO NOTHING"
        session.execute(query, [document, task_id])


def delete_finished_before(session: Session, row_lock: str, moment: int) -> int:
    """Delete one batch, and say how many that was."""
    condition = f"owner IS NULL AND updated < ?{row_lock} LIMIT 64"
    rows = _rows(session, condition, [moment])
    if ids := [task.id for task in rows]:
        session.execute(f"DELETE FROM agentctl_tasks WHERE id IN {marks(len(ids))}", ids)
        for table in ("agentctl_log", "agentctl_snapshots", "agentctl_webhooks"):
            session.execute(f"DELETE FROM {table} WHERE task_id IN {marks(len(ids))}", ids)
        _count(session, rows, -1)
    return len(rows)
