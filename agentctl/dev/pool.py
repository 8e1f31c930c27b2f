"""Worker processes, as the supervisor holds them."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

from agentctl.dev import link, reaper
from agentctl.dev.link import Imports, LoadFailed, LoadOutcome, Order, Plan, Ready, StackTrace, WorkerReport, Workload
from agentctl.event_loop import in_background
from agentctl.playground.status import LoadProblem

_EXIT_SECONDS = 2  # A worker that has said goodbye gets this long, in case some thread keeps it alive.
# A process started so gets no Ctrl-C from the terminal, and can still read it for breakpoint().
_APART: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    _APART = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}


class WorkerProcess:
    def __init__(self, process: subprocess.Popen[bytes], secret: str) -> None:
        loop = asyncio.get_running_loop()
        self.process = process
        self.secret = secret
        self.port = 0
        self.workload = Workload(False, False)
        self.requests = 0  # This many are being relayed to it.
        self.is_retiring = self.is_stopping = False
        self.is_warm = asyncio.Event()  # This is also set if it never will be warm, so that no one waits for ever.
        self.outcome: asyncio.Future[LoadOutcome] = loop.create_future()
        self.exited = in_background(process.wait)
        self._stacks: asyncio.Queue[str] = asyncio.Queue()
        self._unsent: list[bytes] = []
        self._writer: asyncio.StreamWriter | None = None

    def connect(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        writer.write(b"".join(self._unsent))

    def send(self, order: Order) -> None:
        if self._writer is None:
            self._unsent.append(link.pack(order))
        elif not self._writer.is_closing():
            self._writer.write(link.pack(order))

    def take_report(self, report: WorkerReport) -> None:
        if isinstance(report, Workload):
            self.workload = report
        elif isinstance(report, StackTrace):
            self._stacks.put_nowait(report.text)
        elif report == "warm":
            self.is_warm.set()
        elif (isinstance(report, Ready | LoadFailed) or report == "stale") and not self.outcome.done():
            self.port = report.port if isinstance(report, Ready) else 0
            self.is_warm.set()
            self.outcome.set_result(report)

    async def stack(self) -> str:
        """Return where the worker is in the author's code, if it can say."""
        self.send("where")
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._stacks.get(), 0.5)
        return ""

    def stop(self, cause: str) -> None:
        """Tell the worker to fail or park its tasks, and exit."""
        self.is_stopping = True
        self.send(link.Stop(cause))

    def kill(self) -> None:
        self.is_stopping = True
        if not self.exited.done():
            reaper.kill_with_children(self.process.pid)

    def crash(self) -> LoadProblem:
        code = self.process.returncode
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        return LoadProblem(f"The agent's process {how}.", "Save a file to start it again.")


class WorkerPool:
    """Starts workers, hears them, and sees to it that none outlives this process."""

    def __init__(
        self,
        command: Sequence[str],
        scratch: Sequence[str],
        on_report: Callable[[WorkerProcess, WorkerReport], None],
        on_exit: Callable[[WorkerProcess], None],
    ) -> None:
        self.workers: dict[str, WorkerProcess] = {}  # The keys are secrets, and the oldest comes first.
        self._command = command
        self._on_report = on_report
        self._on_exit = on_exit
        self._listeners: dict[WorkerProcess, asyncio.Task[None] | None] = {}
        script = [sys.executable, "-I", "-S", reaper.__file__, *scratch]
        self._reaper = subprocess.Popen(script, stdin=subprocess.PIPE, bufsize=0, **_APART)

    async def open(self) -> None:
        self._server = await asyncio.start_server(self._listen, "127.0.0.1", 0)

    def spawn(self) -> WorkerProcess:
        secret = os.urandom(link.SECRET_LENGTH // 2).hex()
        address = f"{self._server.sockets[0].getsockname()[1]}:{secret}"
        process = subprocess.Popen(self._command, env=os.environ | {link.VARIABLE: address}, **_APART)
        self._tell_reaper(f"+{process.pid}")
        worker = self.workers[secret] = WorkerProcess(process, secret)
        worker.exited.add_done_callback(lambda _: self._exited(worker))
        return worker

    def _tell_reaper(self, line: str) -> None:
        assert self._reaper.stdin
        with suppress(OSError, ValueError):
            self._reaper.stdin.write(f"{line}\n".encode())

    async def _listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            worker = None
            with suppress(OSError, EOFError):
                worker = self.workers.get((await reader.readexactly(link.SECRET_LENGTH)).decode("latin-1"))
                if worker is None:
                    return
                worker.connect(writer)
                self._listeners[worker] = asyncio.current_task()
                while True:
                    report = await link.read_report(reader)
                    worker.take_report(report)
                    # As a callback, an exception there is logged and does not cut the worker off.
                    asyncio.get_running_loop().call_soon(self._on_report, worker, report)
            if worker:
                await asyncio.wait([worker.exited], timeout=_EXIT_SECONDS)
                if not worker.exited.done():
                    worker.kill()

    def _exited(self, worker: WorkerProcess) -> None:
        reaper.kill_with_children(worker.process.pid)  # This ends whatever it started and left behind.
        self._tell_reaper(f"-{worker.process.pid}")
        if (listener := self._listeners.pop(worker, None)) and not listener.done():
            listener.add_done_callback(lambda _: self._forget(worker))  # Its last reports may be unread.
        else:
            self._forget(worker)

    def _forget(self, worker: WorkerProcess) -> None:
        del self.workers[worker.secret]
        worker.take_report(LoadFailed(worker.crash()))
        self._on_exit(worker)

    async def close(self, cause: str) -> None:
        exits = [worker.exited for worker in self.workers.values()]
        for worker in self.workers.values():
            if worker.port:
                worker.stop(cause)
            else:
                worker.kill()
        if exits:
            await asyncio.wait(exits, timeout=_EXIT_SECONDS)
        self._server.close()
        self._reaper.communicate()
        if exits:
            await asyncio.wait(exits)


class SpareWorker:
    """The process that waits for the next save, with the project's libraries imported."""

    def __init__(self, pool: WorkerPool) -> None:
        self.worker: WorkerProcess | None = None
        self._pool = pool
        self._imports = Imports()

    def start(self, plan: Plan) -> WorkerProcess:
        """Start a spare worker if there is none."""
        if not self.worker:
            self.worker = self._pool.spawn()
            self.worker.send(plan)
            self.worker.send(self._imports)
        return self.worker

    async def take(self, plan: Plan) -> WorkerProcess:
        await self.start(plan).is_warm.wait()
        worker, self.worker = self.start(plan), None
        return worker

    def preload(self, imports: Imports) -> None:
        """Have this spare worker, and those after it, import these modules in advance."""
        self._imports = imports
        if self.worker:
            self.worker.send(imports)

    def discard(self) -> None:
        if self.worker:
            self.worker.kill()
        self.worker = None
