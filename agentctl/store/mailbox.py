"""The SQL for notes that one process leaves for another."""

import time

from agentctl.protocol.stamps import random_id
from agentctl.store.database import Session
from agentctl.store.records import Mail, decode, encode

_KEPT_SECONDS = 24 * 3600


def post(session: Session, owner: str, mail: Mail) -> str:
    mail_id = random_id()
    now = time.time_ns() // 1000
    session.execute("INSERT INTO agentctl_mail VALUES (?, ?, ?, ?)", [mail_id, owner, now, encode(mail)])
    return mail_id


def withdraw(session: Session, mail_id: str) -> bool:
    return session.execute("DELETE FROM agentctl_mail WHERE id = ?", [mail_id]).rowcount > 0


def has_any(session: Session, owner: str) -> bool:
    return bool(session.execute("SELECT 1 FROM agentctl_mail WHERE owner = ? LIMIT 1", [owner]).fetchall())


def take(session: Session, owner: str) -> list[Mail]:
    rows = session.execute("SELECT id, body FROM agentctl_mail WHERE owner = ? ORDER BY sent", [owner]).fetchall()
    return [decode(mail_id, body, Mail) for mail_id, body in rows if withdraw(session, mail_id)]


def discard_unread(session: Session) -> None:
    """Mail for processes that never came back."""
    session.execute("DELETE FROM agentctl_mail WHERE sent < ?", [int(time.time() - _KEPT_SECONDS) * 1_000_000])
