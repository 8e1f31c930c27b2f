"""The SQL for webhooks. Like a task, each has an owner: the process that delivers to it."""

from agentctl.store.database import Session
from agentctl.store.records import Subscription, decode, encode

_ONE = "task_id = ? AND id = ?"


def save(session: Session, subscription: Subscription, owner: str | None, delivered: int) -> None:
    session.execute(
        """INSERT INTO agentctl_webhooks VALUES (?, ?, ?, ?, ?) ON CONFLICT (task_id, id)
        DO UPDATE SET owner = excluded.owner, delivered = excluded.delivered, body = excluded.body""",
        [subscription.task_id, subscription.webhook.id, owner, delivered, encode(subscription)],
    )


def of_task(session: Session, task_id: str) -> list[Subscription]:
    rows = session.execute("SELECT body FROM agentctl_webhooks WHERE task_id = ? ORDER BY id", [task_id]).fetchall()
    return [decode(task_id, body, Subscription) for (body,) in rows]


def delete(session: Session, task_id: str, webhook_id: str) -> None:
    session.execute(f"DELETE FROM agentctl_webhooks WHERE {_ONE}", [task_id, webhook_id])


def advance(session: Session, subscription: Subscription, owner: str, delivered: int, new_owner: str | None) -> bool:
    """Record progress. False if the webhook has been deleted, or is no longer `owner`'s."""
    query = f"UPDATE agentctl_webhooks SET delivered = ?, owner = ? WHERE {_ONE} AND owner = ?"
    parameters = [delivered, new_owner, subscription.task_id, subscription.webhook.id, owner]
    return session.execute(query, parameters).rowcount > 0


def owners(session: Session) -> list[str]:
    query = "SELECT DISTINCT owner FROM agentctl_webhooks WHERE owner IS NOT NULL"
    return [owner for (owner,) in session.execute(query).fetchall()]


def owned_by(session: Session, owner: str) -> list[tuple[Subscription, int]]:
    query = "SELECT task_id, body, delivered FROM agentctl_webhooks WHERE owner = ?"
    rows = session.execute(query, [owner]).fetchall()
    return [(decode(task_id, body, Subscription), delivered) for task_id, body, delivered in rows]
