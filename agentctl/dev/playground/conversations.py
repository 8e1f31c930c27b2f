"""The list of conversations, of every caller, latest first."""

from typing import NamedTuple

from agentctl.protocol.log import Received
from agentctl.protocol.model import JsonObject, Part, text_of
from agentctl.store import queries
from agentctl.store.database import Session
from agentctl.store.records import decode_entries

# Ids rise with time, so the least is a conversation's first task, and the greatest its last.
_LATEST = """SELECT caller, context_id, min(id), max(id), max(updated) FROM agentctl_tasks
GROUP BY caller, context_id ORDER BY max(updated) DESC LIMIT ?"""


class Conversation(NamedTuple):
    caller: str
    context: str


def caption(parts: list[Part]) -> str:
    return " ".join(text_of(parts)[:200].split()) or ", ".join(p.filename or p.kind for p in parts[:5])[:200]


def latest(session: Session, limit: int, titles: dict[str, str]) -> list[JsonObject]:
    """`titles` remembers those that were read before, by task."""
    listed = []
    for caller, context_id, first, last, updated in session.execute(_LATEST, [limit]).fetchall():
        if row := queries.row(session, last):
            titles[first] = title = titles.get(first) or _title(session, first)
            about = {"title": title, "updated": updated // 1000, "state": row.state}
            listed.append({"caller": caller, "context": context_id} | about)
    return listed


def last_to_use(session: Session, context_id: str) -> Conversation | None:
    """Callers may each have a conversation with the same id."""
    query = "SELECT caller FROM agentctl_tasks WHERE context_id = ? ORDER BY id DESC LIMIT 1"
    return next(
        (Conversation(caller, context_id) for (caller,) in session.execute(query, [context_id]).fetchall()), None
    )


def _title(session: Session, task_id: str) -> str:
    query = "SELECT entries FROM agentctl_log WHERE task_id = ? ORDER BY until LIMIT 1"
    for (lines,) in session.execute(query, [task_id]).fetchall():
        if isinstance(first := decode_entries(task_id, lines)[0], Received):
            return caption(first.message.parts)
    return ""
