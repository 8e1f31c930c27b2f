"""Which worker answers. The supervisor never imports the project's code, so no save can break it."""

import asyncio
import glob
import sysconfig
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from agentctl import faults
from agentctl.dev.files import MAX_FILES, MAX_FOLDERS, FileChange, FileIndex
from agentctl.dev.link import FileUsed, Imports, LoadFailed, LoadOutcome, Plan, Ready, WorkerReport, Workload
from agentctl.dev.pool import SpareWorker, WorkerPool, WorkerProcess
from agentctl.dev.watcher import CONFIGURATION, FileWatcher, ReloadRule
from agentctl.errors import AgentctlError, UsageError
from agentctl.event_loop import settle
from agentctl.playground.status import DevStatus, LoadProblem
from agentctl.project import relative_path
from agentctl.state_folder import STATE_FOLDER

MAX_OLD_WORKERS = 64  # With this many, new tasks are refused, because each may hold one more process.
_SAVE_SECONDS = 0.1  # An editor may leave a file half saved for this long.
_INSTALL_SECONDS = 0.4  # An install counts as finished once site-packages has been quiet for this long.
_SPARE_DELAY = 0.02  # Starting the next spare at once would slow the first answer.
_SLOW_SECONDS = 3


class Reporter(Protocol):
    def settled(self, status: DevStatus) -> None:
        """Report that a load has succeeded or failed, or that a worker has crashed."""

    def notice(self, text: str, details: str = "") -> None: ...


class Supervisor:
    """`configure` reads the target and the settings afresh."""

    def __init__(
        self, configure: Callable[[], Plan], command: Sequence[str], scratch: Sequence[str], reporter: Reporter
    ) -> None:
        self.plan = configure()
        self.status = DevStatus(str(self.plan.target), self.plan.settings.max_body)
        # This is the last worker that loaded. It still serves reads while a save is broken.
        self.current: WorkerProcess | None = None
        self.ending: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._configure = configure
        self._reporter = reporter
        self._root = self.plan.target.project.root
        self._pool = WorkerPool(command, scratch, self._on_report, self._on_exit)
        self._rule = ReloadRule(self._root, self.plan.settings.watch)
        self._spare = SpareWorker(self._pool)
        self._loader: WorkerProcess | None = None  # This is the newest worker to be given the project's code.
        self._loading: asyncio.Task[None] | None = None
        self._pending: dict[str, FileChange] = {}
        self._is_closing = False

    async def start(self) -> None:
        await self._pool.open()
        self._spare.start(self.plan)
        settings = self.plan.settings
        # The store changes with every task, and is no reason to reload. Nor is a test that the playground saves.
        ignore = [
            *settings.ignore,
            STATE_FOLDER,
            "*.conversation.json*",
            *(glob.escape(settings.store) + end for end in ("", "-*")),
        ]
        packages = {Path(sysconfig.get_path(name)) for name in ("purelib", "platlib")}
        self._files = FileIndex(self._root, settings.watch, ignore, packages)
        if self._files.is_truncated:
            size = f"{MAX_FILES:,} files or {MAX_FOLDERS:,} folders"
            self._reporter.notice(
                f"The project has over {size}. Beyond those, only files that the agent opens are watched."
            )
        self._watcher = FileWatcher(self._files, self._on_changes, self._reporter.notice)
        for path in self._rule.read:
            self._watcher.follow(path)
        self._watching = asyncio.create_task(self._watcher.run(settings.poll))
        self._reload()

    async def close(self) -> None:
        self._is_closing = True
        for job in (self._watching, self._loading):
            if job:
                job.cancel()
        self.status.phase, self.status.problem = "broken", LoadProblem("agentctl dev is stopping.")
        self.status.announce()
        await self._pool.close("agentctl dev was stopped")

    async def until_settled(self) -> None:
        """Wait until the files as they are now have been loaded, or have failed to load."""
        self._look_for_saves()
        while self.status.phase == "loading":
            await self.status.next_change()

    def _look_for_saves(self) -> None:
        self._watcher.look_at([*self._files.among(list(self._rule.read)), *self._files.package_folders])

    # Loading

    def _on_changes(self, changes: list[FileChange]) -> None:
        packages = self._files.package_folders
        if relevant := {c.path: c for c in changes if c.path in packages or self._rule.matters(c)}:
            self._pending |= relevant
            if any(path in packages or Path(path).name in CONFIGURATION for path in relevant):
                self._spare.discard()  # It started under the old packages or settings.
            self._reload()

    def _reload(self) -> None:
        if self._is_closing:
            return
        if self._loading:
            self._loading.cancel()
        self.status.phase = "loading"
        self.status.announce()
        self._update_busy()
        self._loading = asyncio.create_task(self._load())

    async def _load(self) -> None:
        started = time.monotonic()
        if self._files.package_folders & self._pending.keys():
            await asyncio.sleep(_INSTALL_SECONDS)
        elif any(change.is_blank for change in self._pending.values()):
            await asyncio.sleep(_SAVE_SECONDS)
        watchdog = asyncio.create_task(self._report_slow_load())
        worker = None
        try:
            outcome: LoadOutcome = "stale"
            while outcome == "stale":
                if not self._spare.worker:
                    self.plan = self._configure()
                worker = self._loader = await self._spare.take(self.plan)
                worker.send("load")
                outcome = await asyncio.shield(worker.outcome)
                if outcome == "stale":
                    self._spare.discard()
                    self._spare.preload(Imports())
            if isinstance(outcome, LoadFailed):
                await asyncio.sleep(_SAVE_SECONDS)
            self._look_for_saves()
            await asyncio.sleep(0)  # This load is cancelled here if the files changed under it.
        except AgentctlError as error:
            outcome = LoadFailed(LoadProblem(error.cause, error.fix))
        except Exception as error:  # Requests wait for this load, so it must end in an outcome.
            outcome = LoadFailed(LoadProblem(f"Reloading failed: {faults.summary(error)}", "Save a file to try again."))
        except asyncio.CancelledError:
            if worker and worker.port:
                worker.stop("The agent was reloaded")
            elif worker:
                worker.kill()
            raise
        finally:
            watchdog.cancel()
        self.status.seconds = time.monotonic() - started
        self._publish(outcome, worker)

    def _publish(self, outcome: Ready | LoadFailed, worker: WorkerProcess | None) -> None:
        status = self.status
        status.target, status.max_body = str(self.plan.target), self.plan.settings.max_body
        status.code = self.plan.target, self.plan.settings.store
        packages = self._files.package_folders
        status.changed_files = ["packages" if p in packages else relative_path(p, self._root) for p in self._pending]
        self._pending = {}
        if isinstance(outcome, Ready) and worker and worker.exited.done():
            outcome = LoadFailed(worker.crash())
        if isinstance(outcome, Ready):
            self.current = worker
            status.loaded(outcome.card)
            self._announce_outcome()
            self.retire_old_workers()
        elif outcome.is_usage and not status.loads and not status.changed_files:
            settle(self.ending, UsageError(outcome.problem.cause, outcome.problem.fix))
        else:
            self._mark_broken(outcome.problem)
        if worker:
            asyncio.get_running_loop().call_later(_SPARE_DELAY, self._prepare_next)

    def _prepare_next(self) -> None:
        if self.status.phase != "loading" and not self._is_closing:
            self._spare.start(self.plan)

    def _mark_broken(self, problem: LoadProblem) -> None:
        self.status.phase, self.status.problem = "broken", problem
        self._announce_outcome()

    def _announce_outcome(self) -> None:
        self.status.announce()
        self._update_busy()
        self._reporter.settled(self.status)

    async def _report_slow_load(self) -> None:
        """Stop requests from waiting on a load that may hang. The load itself goes on."""
        limit = self.plan.settings.load_timeout
        await asyncio.sleep(min(_SLOW_SECONDS, limit))
        if limit > _SLOW_SECONDS:
            self._reporter.notice("Still loading. Requests wait for it.", await self._where())
            await asyncio.sleep(limit - _SLOW_SECONDS)
        cause = f"{self.plan.target} has not finished loading after {limit:g} seconds."
        fix = "Move slow work out of the import, or raise AGENTCTL_LOAD_TIMEOUT."
        self._mark_broken(LoadProblem(cause, fix, await self._where()))

    async def _where(self) -> str:
        return await self._loader.stack() if self._loader and not self._loader.outcome.done() else ""

    # Workers

    def _on_report(self, worker: WorkerProcess, report: WorkerReport) -> None:
        if isinstance(report, FileUsed):
            self._rule.note(report)
            if not report.is_write:
                self._watcher.follow(report.path, is_at_import=not worker.outcome.done())
        elif isinstance(report, Imports) and worker is self._loader:
            self._spare.preload(report)
        elif report == "active":
            self.status.activity += 1
            self.status.announce()
        elif isinstance(report, Workload):
            self._update_busy()
            self.retire_old_workers()

    def _update_busy(self) -> None:
        is_running = any(worker.workload.is_running for worker in self._pool.workers.values())
        self._rule.set_busy(is_running or self.status.phase == "loading")

    def _on_exit(self, worker: WorkerProcess) -> None:
        self._update_busy()
        if worker is self._spare.worker and self.status.phase != "loading":
            self._spare.discard()
        if worker is not self.current or self._is_closing:
            return
        self.current = None
        # One task may be at fault, so others may well work.
        if self.status.phase == "ready" and worker.workload.is_running:
            self._reporter.notice(f"{worker.crash().cause} It is being started again, and only resumable tasks go on.")
            self._reload()
        elif self.status.phase == "ready":
            self._mark_broken(worker.crash())

    @property
    def old_workers(self) -> list[WorkerProcess]:
        """The workers that still run older code."""
        staying = self.current, self._loader
        return [each for each in self._pool.workers.values() if each.port and not (each in staying or each.is_stopping)]

    def retire_old_workers(self) -> None:
        """Tell each old worker to exit when its last task has ended."""
        for worker in self.old_workers:
            if not (worker.requests or worker.is_retiring):
                worker.is_retiring = True
                worker.send("retire")

    @property
    def has_room(self) -> bool:
        """Whether a new task may start. No old task is dropped to make room for one."""
        return sum(any(worker.workload) for worker in self.old_workers) < MAX_OLD_WORKERS
