"""The SQL for tasks and their logs, written once for both databases."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from agentctl.protocol.calls import List
from agentctl.protocol.log import Entry
from agentctl.protocol.model import STATES, TERMINAL
from agentctl.store.database import Session
from agentctl.store.records import PARKED, ConversationRow, TaskRow, damaged, decode_entries

T = TypeVar("T")

_SHARD = os.urandom(1)[0] % 16
_QUICK_REPLY = "message"  # The state column holds this for a quick reply, which keeps it out of lists and totals.
_ON_KNOWN_TASK = """ON CONFLICT (id) DO UPDATE
SET state = excluded.state, updated = excluded.updated, owner = excluded.owner, length = excluded.length"""


class Opening(NamedTuple):
    """What the store must know to add a new task."""

    joins_conversation: bool = False  # The client chose the context id, so earlier tasks may have it.
    digest: str | None = None  # This identifies the first message. Only one task is added for each digest.


class Append(NamedTuple):
    """New entries for a task that its writer last saw as `before`. A task with no entries yet is new."""

    before: TaskRow
    after: TaskRow
    lines: bytes
    must_sync: bool
    opening: Opening | None = None
    is_retry: bool = False  # An earlier attempt may have been committed, though its answer was lost.


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + 64] for start in range(0, len(items), 64))


@lru_cache(maxsize=512)
def _marks(width: int, rows: int = 1) -> str:
    return ",".join([f"({','.join('?' * width)})"] * rows)


def _insert(session: Session, table: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> int:
    # Many rows share a statement, because the thread gives up Python's lock for each, and waits to get it back.
    inserted = 0
    for batch in _batches(rows):
        sql = f"INSERT INTO {table} VALUES {_marks(len(batch[0]), len(batch))} {on_conflict}"
        inserted += session.execute(sql, [*chain.from_iterable(batch)]).rowcount
    return inserted


def _select_pairs(session: Session, query: str, keys: Sequence[str]) -> dict[str, Any]:
    """Run a query of two columns that ends in `IN`, for any number of keys."""
    return dict(chain(*(session.execute(f"{query} {_marks(len(some))}", some).fetchall() for some in _batches(keys))))


def _rows(session: Session, condition: str, parameters: Sequence[Any]) -> list[TaskRow]:
    found = session.execute(f"SELECT * FROM agentctl_tasks WHERE {condition}", parameters).fetchall()
    rows = [TaskRow(*columns) for columns in found]
    return [r._replace(state="completed", is_quick_reply=True) if str(r.state) == _QUICK_REPLY else r for r in rows]


def _columns(task: TaskRow) -> Sequence[Any]:
    return (*task[:6], _QUICK_REPLY, *task[7:10]) if task.is_quick_reply else task[:10]


# Writing logs


def append(session: Session, changes: Sequence[Append]) -> list[TaskRow | None]:
    """Write each change whose task still has the owner and length that its writer last saw.

    Returns the task's new row for each change that is now stored, and None for each that came too late.
    """
    current = _lock_tasks(session, sorted({change.before.id for change in changes if change.before.length}))
    holders = _claim_digests(session, changes)
    newest: dict[tuple[str, str], int] = {}
    results: list[TaskRow | None] = []
    written: list[tuple[TaskRow, bytes]] = []
    for before, after, lines, _, opening, is_retry in changes:
        if is_retry and _has_lines(session, after, lines):
            results.append(after._replace(created=(row(session, after.id) or after).created))
            continue
        if before.length:
            is_accepted = current.get(before.id) == (before.owner, before.length)
        else:
            is_accepted = not (opening and opening.digest) or holders[opening.digest] == after.id
        if is_accepted:
            current.pop(before.id, None)  # A second writer of the same task is too late.
            if opening and opening.joins_conversation:
                after = _after_its_conversation(session, after, newest)
            written.append((after, lines))
        results.append(after if is_accepted else None)
    _insert(session, "agentctl_tasks", [_columns(task) for task, _ in written], _ON_KNOWN_TASK)
    _insert(session, "agentctl_log", [(task.id, task.length, lines) for task, lines in written if lines])
    _count(session, [task for task, _ in written], +1)
    return results


def _lock_tasks(session: Session, task_ids: Sequence[str]) -> dict[str, tuple[str, int]]:
    """Return the owner and length of each task that has not ended, and hold its row."""
    current = {}
    for ids in _batches(task_ids):
        # The result is joined into one row, for the same reason as in `_insert`.
        rows = f"SELECT id, owner, length FROM agentctl_tasks WHERE id IN {_marks(len(ids))}{session.row_lock}"
        query = f"SELECT {session.join_function}(id || ' ' || owner || ' ' || length, ',') FROM ({rows}) AS locked"
        for line in filter(None, (session.execute(query, ids).fetchall()[0][0] or "").split(",")):
            task_id, owner, length = line.split(" ")
            current[task_id] = owner, int(length)
    return current


def _claim_digests(session: Session, changes: Sequence[Append]) -> dict[str, str]:
    """Record the first messages of new tasks. Returns the id of the task that holds each digest."""
    claims = sorted((c.opening.digest, c.after.id, c.after.created) for c in changes if c.opening and c.opening.digest)
    holders = {digest: task_id for digest, task_id, _ in claims}
    if _insert(session, "agentctl_first_messages", claims, "ON CONFLICT DO NOTHING") == len(claims):
        return holders
    return _select_pairs(session, "SELECT digest, task_id FROM agentctl_first_messages WHERE digest IN", list(holders))


def _has_lines(session: Session, task: TaskRow, lines: bytes) -> bool:
    query = "SELECT 1 FROM agentctl_log WHERE task_id = ? AND until = ? AND entries = ?"
    return bool(session.execute(query, [task.id, task.length, lines]).fetchall())


def _after_its_conversation(session: Session, task: TaskRow, newest: dict[tuple[str, str], int]) -> TaskRow:
    """Put a new task last in its conversation, even if this machine's clock is coarse or behind another's."""
    key = task.caller, task.context_id
    if key not in newest:
        query = "SELECT coalesce(max(created), 0) FROM agentctl_tasks WHERE caller = ? AND context_id = ?"
        newest[key] = session.execute(query, key).fetchall()[0][0]
    newest[key] = max(task.created, newest[key] + 1)
    return task._replace(created=newest[key])


def _count(session: Session, rows: Sequence[TaskRow], step: int) -> None:
    """Keep totals of finished tasks, so that a list never has to count them. Shards keep replicas off one row."""
    totals = Counter((task.caller, task.state) for task in rows if task.state in TERMINAL and not task.is_quick_reply)
    on_conflict = "ON CONFLICT (caller, state, shard) DO UPDATE SET tasks = agentctl_counts.tasks + excluded.tasks"
    _insert(session, "agentctl_counts", [(*key, _SHARD, step * n) for key, n in sorted(totals.items())], on_conflict)


# Finding tasks


def row(session: Session, task_id: str) -> TaskRow | None:
    return next(iter(_rows(session, "id = ?", [task_id])), None)


def row_of_first_message(session: Session, digest: str, since: int) -> TaskRow | None:
    """Return the task that this first message started, unless it is older than `since`."""
    condition = "id = (SELECT task_id FROM agentctl_first_messages WHERE digest = ? AND created >= ?)"
    return next(iter(_rows(session, condition, [digest, since])), None)


def conversation(session: Session, caller: str, context_id: str) -> list[TaskRow]:
    """Return a conversation's tasks, oldest first."""
    return _rows(session, "caller = ? AND context_id = ? ORDER BY created, id", [caller, context_id])


def newest_tasks(session: Session, limit: int, context_id: str | None = None) -> list[TaskRow]:
    """Return the newest tasks of every caller. Only the developer's own tools may ask for that."""
    condition, values = ("1 = 1", []) if context_id is None else ("context_id = ?", [context_id])
    # Ids rise with the clock's milliseconds, so a few more are read to settle ties.
    rows = _rows(session, f"{condition} ORDER BY id DESC LIMIT ?", [*values, limit + 64])
    return sorted(rows, key=lambda task: task.created, reverse=True)[:limit]


def newest_conversations(session: Session, limit: int) -> list[ConversationRow]:
    """Return the conversations of every caller that changed last. Only the developer's own tools may ask for that."""
    query = """SELECT caller, context_id, max(updated) FROM agentctl_tasks
    GROUP BY caller, context_id ORDER BY max(updated) DESC LIMIT ?"""
    found = []
    for caller, context_id, updated in session.execute(query, [limit]).fetchall():
        one = "caller = ? AND context_id = ? ORDER BY created {} LIMIT 1"
        first, last = (_rows(session, one.format(order), [caller, context_id]) for order in ("ASC", "DESC"))
        found += [ConversationRow(first[0], last[0], updated)] if first and last else []
    return found


def task_owners(session: Session) -> list[str]:
    query = "SELECT DISTINCT owner FROM agentctl_tasks WHERE owner IS NOT NULL"
    return [owner for (owner,) in session.execute(query).fetchall()]


def tasks_owned_by(session: Session, owner: str) -> list[TaskRow]:
    return _rows(session, "owner = ?", [owner])


def tasks_parked_before(session: Session, moment: int) -> list[TaskRow]:
    return _rows(session, "owner = ? AND updated < ?", [PARKED, moment])


def page(session: Session, caller: str, call: List, after: tuple[int, str] | None) -> tuple[list[TaskRow], int]:
    """Return up to one more row than a page holds, newest first, and how many tasks match in all."""
    states = [call.state] if call.state else list(STATES)
    condition, parameters = "caller = ?", list[Any]([caller])
    if call.updated_after is not None:
        condition, parameters = f"{condition} AND updated >= ?", [*parameters, call.updated_after]
    if call.context_id:
        # The `|| ''` steers the planner from the index of states to the far smaller one of this context.
        in_context = f"{condition} AND context_id = ? AND state || '' IN {_marks(len(states))}"
        filters = [(in_context, [call.context_id, *states])]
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


# Reading logs


def lengths(session: Session, task_ids: Sequence[str]) -> dict[str, int]:
    return _select_pairs(session, "SELECT id, length FROM agentctl_tasks WHERE id IN", task_ids)


def entries_from(session: Session, task_id: str, position: int, commits: int = 8) -> list[Entry]:
    """Return the entries from `position` on, up to the end of a few commits. Returns [] if there are none yet."""
    query = "SELECT until, entries FROM agentctl_log WHERE task_id = ? AND until > ? ORDER BY until LIMIT ?"
    chunks = session.execute(query, [task_id, position, commits]).fetchall()
    if not chunks:
        return []
    entries = [entry for _, lines in chunks for entry in decode_entries(task_id, lines)]
    wanted = chunks[-1][0] - position
    if wanted > len(entries):
        raise damaged(task_id)
    return entries[-wanted:]


def logs(session: Session, rows: Sequence[TaskRow]) -> dict[str, list[Entry]]:
    """Return each task's log, as long as its row says. A log is empty if retention has deleted its task since."""
    found: dict[str, list[Entry]] = defaultdict(list)
    for batch in _batches(rows):
        query = f"SELECT task_id, entries FROM agentctl_log WHERE task_id IN {_marks(len(batch))}"
        for task_id, lines in session.execute(f"{query} ORDER BY task_id, until", [t.id for t in batch]).fetchall():
            found[task_id] += decode_entries(task_id, lines)
    for task in rows:
        if len(found[task.id]) < task.length and row(session, task.id):
            raise damaged(task.id)
        del found[task.id][task.length :]
    return found


def snapshots(session: Session, task_ids: Sequence[str]) -> dict[str, bytes]:
    return _select_pairs(session, "SELECT task_id, task FROM agentctl_snapshots WHERE task_id IN", task_ids)


def save_snapshots(session: Session, documents: Sequence[tuple[str, bytes]]) -> None:
    """Save each snapshot, unless retention has just deleted its task."""
    for task_id, document in documents:
        query = "INSERT INTO agentctl_snapshots SELECT id, ? FROM agentctl_tasks WHERE id = ? ON CONFLICT DO NOTHING"
        session.execute(query, [document, task_id])


# Deleting


def delete_finished_before(session: Session, moment: int) -> int:
    """Delete one batch of the tasks that ended before `moment`. Returns how many that was."""
    rows = _rows(session, f"owner IS NULL AND updated < ?{session.row_lock} LIMIT 64", [moment])
    if ids := [task.id for task in rows]:
        session.execute(f"DELETE FROM agentctl_tasks WHERE id IN {_marks(len(ids))}", ids)
        for table in ("agentctl_log", "agentctl_snapshots", "agentctl_webhooks"):
            session.execute(f"DELETE FROM {table} WHERE task_id IN {_marks(len(ids))}", ids)
        _count(session, rows, -1)
    return len(rows)


def forget_first_messages(session: Session, before: int) -> None:
    session.execute("DELETE FROM agentctl_first_messages WHERE created < ?", [before])


def free_digest(session: Session, digest: str, since: int) -> None:
    """Let a first message start a task again, if its task is older than `since` or has been deleted."""
    is_deleted = "NOT EXISTS (SELECT 1 FROM agentctl_tasks WHERE id = task_id)"
    query = f"DELETE FROM agentctl_first_messages WHERE digest = ? AND (created < ? OR {is_deleted})"
    session.execute(query, [digest, since])
