"""A worker process: it warms up as a spare, loads one version of the agent, and serves it until it is not needed."""

import asyncio
import logging
import os
import socket
import sys
import threading
import traceback
from collections.abc import Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

from agentctl import faults
from agentctl.dev import relay
from agentctl.dev.link import Imports, LoadFailed, Plan, Ready, StackTrace, Stop, SupervisorLink, Workload
from agentctl.dev.reaper import tie_children_to_this_process
from agentctl.dev.stalls import StallWatch
from agentctl.dev.tracking import FileAuditor, Preloader
from agentctl.errors import AgentctlError, UsageError
from agentctl.event_loop import in_background, new_loop, run_loop
from agentctl.http.app import AgentApp
from agentctl.http.guards import require_auth_if_exposed
from agentctl.loader import load_server
from agentctl.playground.status import LoadProblem
from agentctl.protocol.addresses import local_url
from agentctl.protocol.log import Entry, Received
from agentctl.runtime.observer import Observer
from agentctl.store.records import TaskRow
from agentctl.store.store import Store

_ACTIVITY_SECONDS = 0.005


class WorkerObserver(Observer):
    """The terminal's log builds on this."""

    traces = True

    def __init__(self) -> None:
        self.worker: Worker | None = None

    def sent(self, data: bytes) -> None:
        """Record bytes that are going to a client."""

    def logged(self, record: logging.LogRecord, text: str) -> None:
        """Record a line of the agent's own log."""

    def stalled(self, place: traceback.FrameSummary) -> None:
        """Record that this line keeps the event loop from turning."""

    def passed_on(self, request: str) -> None:
        """Record a request to another server that starts no turn."""

    def entered(self, task_id: str, context_id: str, entries: Sequence[Entry]) -> None:
        if self.worker and entries and isinstance(entries[0], Received):
            self.worker.report_activity()

    def closed(self, row: TaskRow, seconds: float | None = None) -> None:
        if self.worker:
            self.worker.report_activity()

    def workload_changed(self, running: int, waiting: int) -> None:
        if self.worker:
            self.worker.report_workload(Workload(running > 0, waiting > 0))


class _LogHandler(logging.Handler):
    """Passes on the author's lines from `log-level` up, and libraries' warnings."""

    def __init__(self, observer: WorkerObserver) -> None:
        super().__init__()
        self._observer = observer

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING or faults.is_authors_file(record.pathname):
            try:
                self._observer.logged(record, self.format(record))
            except Exception:
                self.handleError(record)


class Worker:
    def __init__(self, observer: WorkerObserver) -> None:
        tie_children_to_this_process()
        self._observer = observer
        self._link = SupervisorLink()
        self._orders: SimpleQueue[Any] = SimpleQueue()
        self._module_count = 0
        self._workload = Workload(False, False)
        self._activity_timer: asyncio.TimerHandle | None = None
        observer.worker = self
        threading.Thread(target=self._take_orders, name="agentctl-link", daemon=True).start()

    def _take_orders(self) -> None:
        while (order := self._link.receive()) is not None:
            if order == "where":
                frames = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])
                self._link.send(StackTrace("".join(faults.author_frames(frames).format()).rstrip()))
            else:
                self._orders.put(order)
        os._exit(0)

    def run(self) -> None:
        plan: Plan = self._orders.get()
        store = None
        try:
            plan.target.project.export_dotenv()
            store = Store(plan.settings)
            loop, listener = new_loop(), socket.create_server(("127.0.0.1", 0), backlog=1024)
            self._preloader = Preloader()
            while isinstance(order := self._orders.get(), Imports):
                self._preloader.preload(order)
                self._link.send("warm")
            if order == "load" and (app := self._load(plan, store)):
                run_loop(self._serve(app, listener), loop)
        except AgentctlError as error:
            problem = LoadProblem(error.cause, error.fix, getattr(error, "trace", ""))
            self._link.send(LoadFailed(problem, is_usage=isinstance(error, UsageError)))
        finally:
            if store:
                store.close()
            self._link.say_goodbye()

    def _load(self, plan: Plan, store: Store) -> AgentApp | None:
        auditor = FileAuditor(self._link.send)
        auditor.on_variable = self._preloader.note_variable
        try:
            options = {"observer": self._observer, "store": store, "mode": "dev"}
            app = load_server(plan.target).make_app(plan.target.project, plan.settings, **options)
        except AgentctlError:
            if not self._preloader.is_stale():
                self._report_imports()
                raise
        auditor.on_variable = None
        if self._preloader.is_stale():
            self._link.send("stale")
            return None
        require_auth_if_exposed(plan.settings, has_auth=app.auth is not None)
        return app

    async def _serve(self, app: AgentApp, listener: socket.socket) -> None:
        # This does nothing if the author has set up logging.
        handlers = [_LogHandler(self._observer)]
        logging.basicConfig(level=app.settings.log_level.upper(), format="%(message)s", handlers=handlers)
        manager = await app.start()
        StallWatch(self._observer.stalled)
        answer = partial(relay.answer, app, self._link.secret, self._observer.sent)
        await asyncio.start_server(answer, sock=listener, backlog=1024)
        url = app.settings.public_url or local_url(app.settings.host, app.settings.port)
        card = app.cards[""].card(app.agent.profile, url)
        self._link.send(Ready(listener.getsockname()[1], card))
        self._report_imports()

        order = await in_background(self._orders.get)
        if order == "retire":
            manager.takes_orphans = False  # They belong with the new code.
            stopped, idle = in_background(self._orders.get), asyncio.create_task(manager.until_idle())
            await asyncio.wait([stopped, idle], return_when=asyncio.FIRST_COMPLETED)
            order = stopped.result() if stopped.done() else Stop("The agent was reloaded")
        await app.drain(0, order.cause)
        await asyncio.sleep(0.01)  # This lets the closing frames go out.

    def report_activity(self) -> None:
        """Tell the playground to look. Turns that open or close together share a report."""
        if not self._activity_timer:
            self._activity_timer = asyncio.get_running_loop().call_later(_ACTIVITY_SECONDS, self._send_activity)

    def _send_activity(self) -> None:
        self._activity_timer = None
        self._link.send("active")

    def report_workload(self, workload: Workload) -> None:
        if workload != self._workload:
            self._workload = workload
            self._link.send(workload)
        if not workload.is_running:
            self._report_imports()  # An agent may import a library only when it is first called.

    def _report_imports(self) -> None:
        if self._module_count != len(sys.modules):
            self._module_count = len(sys.modules)
            self._link.send(self._preloader.imports())
