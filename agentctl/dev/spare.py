"""The process that waits for the next save, with the project's libraries imported."""

from agentctl.dev.link import Imports, Prepare
from agentctl.dev.pool import Pool, WorkerProcess


class Spare:
    def __init__(self, pool: Pool) -> None:
        self.worker: WorkerProcess | None = None
        self._pool = pool
        self._imports = Imports()

    def start(self, plan: Prepare) -> WorkerProcess:
        """Unless one is waiting already."""
        if not self.worker:
            self.worker = self._pool.spawn()
            self.worker.send(plan)
            self.worker.send(self._imports)
        return self.worker

    async def take(self, plan: Prepare) -> WorkerProcess:
        await self.start(plan).is_warm.wait()
        worker, self.worker = self.start(plan), None
        return worker

    def preload(self, imports: Imports) -> None:
        """For this spare, and those after it."""
        self._imports = imports
        if self.worker:
            self.worker.send(imports)

    def discard(self) -> None:
        if self.worker:
            self.worker.kill()
        self.worker = None
