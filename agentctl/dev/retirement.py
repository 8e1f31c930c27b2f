"""Letting workers with old code go as they run out of work, and keeping their number bounded."""

from collections.abc import Callable

from agentctl.dev.pool import WorkerProcess

MAX_OLD_WORKERS = 16


def retire(old: list[WorkerProcess], notice: Callable[[str], None]) -> None:
    """`old` has the oldest first."""
    for worker in old:
        if not (worker.requests or worker.is_retiring):
            worker.is_retiring = True
            worker.send("retire")
    holding = [worker for worker in old if worker.workload.running or worker.workload.waiting]
    only_waiting = [worker for worker in holding if not worker.workload.running]
    for worker in only_waiting[: max(0, len(holding) - MAX_OLD_WORKERS)]:
        worker.stop(f"The task's code was retired, more than {MAX_OLD_WORKERS} reloads old,")
        notice(
            f"Retired the oldest of {len(holding)} old workers, with {worker.workload.waiting} waiting task(s). "
            "Resumable tasks carry on, and the others have failed."
        )
