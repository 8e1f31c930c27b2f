"""The states of a task and the moves between them. The runtime and the stream checks read the same table."""

from typing import Literal, get_args

State = Literal[
    "submitted", "working", "input-required", "auth-required", "completed", "canceled", "failed", "rejected", "unknown"
]

STATES: tuple[State, ...] = get_args(State)
WAITING: frozenset[State] = frozenset({"input-required", "auth-required"})
TERMINAL: frozenset[State] = frozenset({"completed", "canceled", "failed", "rejected"})
CLOSING = WAITING | TERMINAL  # these end a stream

_ONWARD: frozenset[State] = CLOSING | {"working"}

TRANSITIONS: dict[State, frozenset[State]] = {
    "unknown": frozenset(STATES),
    "submitted": _ONWARD | {"submitted"},
    "working": _ONWARD,
    **dict.fromkeys(WAITING, _ONWARD | {"submitted"}),
    **dict.fromkeys(TERMINAL, frozenset()),
}
