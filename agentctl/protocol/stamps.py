"""Ids and times. They are passed in, so that output can be made the same on every run."""

import os
import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import count

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
UUID_PATTERN = r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}"
_MICROSECOND = timedelta(microseconds=1)


def as_uuid(digits: str, version: int) -> str:
    """Return 30 hex digits, laid out as a UUID of this version."""
    return f"{digits[:8]}-{digits[8:12]}-{version}{digits[12:15]}-a{digits[15:18]}-{digits[18:30]}"


def random_id() -> str:
    return as_uuid(os.urandom(15).hex(), 4)


def derived_id(*sources: str) -> str:
    """Return an id that is the same whenever its sources are."""
    from hashlib import blake2b

    return as_uuid(blake2b("\0".join(sources).encode(), digest_size=15).hexdigest(), 4)


class Stamps:
    def now(self) -> int:
        return time.time_ns() // 1000

    def task_id(self) -> str:
        # Ids that rise with time keep the store's indexes compact; 72 random bits keep them unguessable.
        return as_uuid(f"{self.now() // 1000:012x}{os.urandom(9).hex()}", 7)

    def context_id(self) -> str:
        return self.task_id()

    def message_ids(self) -> Callable[[], str]:
        """Return a source of ids for one task's messages.

        A random prefix and a counter are cheap enough for every token.
        """
        return map(f"{random_id()[:24]}%012x".__mod__, count(1)).__next__

    def artifact_id(self, task_id: str, turn: int, number: int) -> str:
        """Derive an artifact's id, so that a replayed task names its artifacts as it did the first time."""
        return derived_id(f"{task_id} {turn} {number}")

    def reference(self) -> str:
        """Return an id that ties what a client is told about a failure to the server's log."""
        return os.urandom(4).hex()


class StableStamps(Stamps):
    """The same ids and times on every run. Each `name` has ids of its own."""

    def __init__(self, name: str = "") -> None:
        self._name = derived_id(name)[-12:] if name else "0" * 12
        self._counters = {prefix: count(1) for prefix in "1234"}

    def _next(self, prefix: str) -> str:
        return as_uuid(f"{prefix * 8}{self._name}{next(self._counters[prefix]):010x}", 4)

    def now(self) -> int:
        return 1_767_225_600_000_000  # 2026-01-01

    def task_id(self) -> str:
        return self._next("1")

    def context_id(self) -> str:
        return self._next("2")

    def message_ids(self) -> Callable[[], str]:
        return lambda: self._next("3")

    def reference(self) -> str:
        return self._next("4")[-8:]


def parse_time(text: str) -> int:
    moment = datetime.fromisoformat(text)
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH) // _MICROSECOND


@lru_cache(maxsize=16)
def date_and_second(seconds: int) -> str:
    return (EPOCH + timedelta(seconds=seconds)).isoformat()[:19]


UNNAMED = "agentctl:unnamed"  # This stands in for an id that was left out, until the task gives one.

# An artifact has its id from the moment that it is made, so the running task sets where ids come from.
artifact_id_source: ContextVar[Callable[[], str]] = ContextVar("artifact_id_source", default=random_id)


def new_artifact_id() -> str:
    return artifact_id_source.get()()
