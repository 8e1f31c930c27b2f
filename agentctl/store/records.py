"""What the store keeps, and how it is written down: JSON, because that holds integers of any size."""

from typing import Any, Literal, NamedTuple

import msgspec

from agentctl.errors import StoreError
from agentctl.protocol.calls import Webhook
from agentctl.protocol.codec import Version
from agentctl.protocol.lifecycle import State
from agentctl.protocol.log import Entry, Received
from agentctl.protocol.model import Record

PARKED = ""  # the owner of a waiting task that any process may resume

encode = msgspec.json.Encoder().encode
_entries = msgspec.json.Decoder(Entry)


class TaskRow(NamedTuple):
    """A task's line in the index. The fields are the table's columns, in order."""

    id: str
    context_id: str
    caller: str  # empty for an anonymous one
    created: int
    resumable: int = 0
    text_only: int = 0
    state: State | Literal["message"] = "submitted"  # a bare reply is kept for the conversation, but is no task
    updated: int = 0
    owner: str | None = None  # None once the task has ended
    length: int = 0  # of its log


class Mail(Record):
    """A note for a task's owner. `turn` is the number of client messages that the sender had seen."""

    task_id: str
    kind: Literal["reply", "cancel", "taken"]
    turn: int = 0
    received: Received | None = None


class Subscription(Record):
    task_id: str
    webhook: Webhook
    version: Version


def damaged(task_id: str) -> StoreError:
    return StoreError(f"The store's record of task {task_id} is damaged.", "Restore it from a backup.", "is damaged")


def decode_entries(task_id: str, lines: bytes) -> list[Entry]:
    try:
        return _entries.decode_lines(lines)
    except (msgspec.MsgspecError, TypeError, UnicodeDecodeError):
        raise damaged(task_id) from None


def decode(task_id: str, document: bytes, kind: type[Any]) -> Any:
    try:
        return msgspec.json.decode(document, type=kind)
    except (msgspec.MsgspecError, TypeError, UnicodeDecodeError):
        raise damaged(task_id) from None
