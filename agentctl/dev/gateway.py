"""One run of `agentctl dev`, and the app on its port.

The app picks a worker for each request, so no connection is ever tied to old code.
"""

import socket
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace
from starlette.types import ASGIApp, Receive, Scope, Send

from agentctl.dev import relay
from agentctl.dev.link import Plan
from agentctl.dev.pool import WorkerProcess
from agentctl.dev.supervisor import MAX_OLD_WORKERS, Reporter, Supervisor
from agentctl.event_loop import on_stop_signal, run_loop, settle
from agentctl.http.guards import Guard, Headers, headers_of, is_direct_local, prefix_of, with_cors
from agentctl.http.incoming import Incoming, rest_route
from agentctl.http.listener import listen, serve_until
from agentctl.http.responder import EVENT_STREAM, ClientLeft, Responder
from agentctl.playground.app import Playground
from agentctl.project import Target, find_target
from agentctl.protocol.card import CARD_PATH, Profile, Skill, agent_card
from agentctl.protocol.errors import Code, ProtocolError, TaskMovedError
from agentctl.protocol.stamps import Stamps
from agentctl.protocol.wire import jsonrpc, versions
from agentctl.settings import Settings, load_settings
from agentctl.store.store import Store


class Gateway:
    """The guards of dev's port, with the playground and the agent behind them."""

    def __init__(
        self, settings: Callable[[], Settings], agent: ASGIApp, playground: Playground, reporter: Reporter
    ) -> None:
        self._current_settings = settings
        self._bare_agent = agent
        self._playground = playground
        self._reporter = reporter
        self._own_guard = Guard(Settings())  # --cors and --public-url open the agent, and never the playground
        self._use(settings())

    def _use(self, settings: Settings) -> None:
        self._settings = settings
        self._guard = Guard(settings)
        self._agent = with_cors(self._bare_agent, settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._current_settings() is not self._settings:
            self._use(self._current_settings())
        headers = headers_of(scope)
        wants_page = scope["path"].startswith("/_agentctl/") or (scope["path"], scope["method"]) == ("/", "GET")
        if wants_page and is_direct_local(scope, headers):
            return await self._guarded(self._own_guard, self._playground, scope, receive, send)
        with self._playground.traffic.recording(scope, receive, send) as exchange:
            await self._guarded(self._guard, self._agent, scope, exchange.receive, exchange.send)

    async def _guarded(self, guard: Guard, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            guard.check(scope, headers_of(scope))
            with suppress(ClientLeft):
                await app(scope, receive, send)
        except ProtocolError as error:
            self._reporter.notice(f"Refused a request. {error}")
            await Incoming(scope, rest_route(scope, guard.prefix)).refuse(receive, send, error)


class _WorkerRelay:
    def __init__(self, supervisor: Supervisor, reporter: Reporter) -> None:
        self._supervisor = supervisor
        self._reporter = reporter

    @property
    def _settings(self) -> Settings:
        return self._supervisor.plan.settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        incoming = Incoming(scope, rest_route(scope, prefix_of(self._settings)))
        if incoming.route or scope["method"] == "POST":
            try:
                await incoming.read(receive, self._settings)
            except ProtocolError as error:
                self._reporter.notice(f"Refused a request. {error}")
                return await incoming.refuse(receive, send, error)
        headers, body, document = incoming.headers, incoming.body, incoming.document
        with incoming.responder(receive, send) as responder:
            await self._supervisor.until_settled()
            worker, problem = self._supervisor.current, self._supervisor.status.problem
            if _starts_task(document) and not self._supervisor.has_room:
                cause = (
                    f"Unfinished tasks keep {MAX_OLD_WORKERS} processes with older code alive, which is the limit. "
                    "Answer or cancel some of them, or restart agentctl dev."
                )
                self._reporter.notice(f"Refused a new task. {cause}")
            elif worker and not (problem and _starts_task(document)):
                if await self._relay(worker, scope, body, responder, incoming.is_stream):
                    return
                cause = "The agent's process ended in the middle of this request."
                if responder.has_started and incoming.is_stream:
                    cause += f" A resumable task carries on. {TaskMovedError.ADVICE}."
            elif scope["path"].rstrip("/").endswith(CARD_PATH):
                # Clients read the card first, and must get as far as the error.
                return await responder.finish(jsonrpc.dump(self._stand_in_card(scope, headers)))
            else:
                cause = self._explain(scope, headers)
            failure = ProtocolError(Code.INTERNAL_ERROR, cause)
            failure.status = 0 if document else 503
            await incoming.fail(responder, failure)

    async def _relay(
        self, worker: WorkerProcess, scope: Scope, body: bytes, responder: Responder, is_stream: bool
    ) -> bool:
        """Pass a request to a worker, and its response back. Returns False if the worker went away."""
        if responder.has_started:  # It is too late to answer "not modified".
            scope = {**scope, "headers": [header for header in scope["headers"] if header[0] != b"if-none-match"]}
        worker.requests += 1
        try:
            async with relay.forward(worker.port, worker.secret, scope, body) as answer:
                if responder.has_started and (
                    answer.status != 200 or (is_stream and EVENT_STREAM not in answer.headers)
                ):
                    await responder.finish(b"".join([piece async for piece, _ in answer.body]))
                    return True
                responder.answer_as(answer.status, answer.headers)
                async for piece, is_last in answer.body:
                    await responder.write(piece, is_last)
        except (OSError, EOFError):
            return False
        finally:
            worker.requests -= 1
            self._supervisor.retire_old_workers()
        return True

    def _explain(self, scope: Scope, headers: Headers) -> str:
        problem = self._supervisor.status.problem
        if problem and is_direct_local(scope, headers):
            text = "\n".join(filter(None, [problem.cause, problem.fix, problem.trace]))
            return text.encode(errors="replace").decode()
        reference = Stamps().reference()
        self._reporter.notice(f"A remote caller met the error above (reference {reference}).")
        return f"The agent is not available (reference {reference})."

    def _stand_in_card(self, scope: Scope, headers: Headers) -> object:
        name, description = "agent", "This agent does not load at the moment."
        skill = Skill(id=name, name=name, description=description, tags=[name])
        profile = Profile(name, description, "0.0.0", [skill], ["text/plain"], ["text/plain"], [])
        return agent_card(profile, Guard(self._settings).url(scope, headers))


def _starts_task(document: object) -> bool:
    match document:
        case {"params": {"message": {"taskId": str(task_id)} | {"task_id": str(task_id)}}} if task_id:
            return False
    return versions.operation_of(document) in ("send", "stream")


def run_dev(
    target: str | None,
    flags: Mapping[str, object],
    worker_command: Sequence[str],
    make_reporter: Callable[[Target, Settings], Reporter],
) -> None:
    first = load_settings(find_target(target), flags, for_server=True)
    listener = listen(first.host, first.port)
    fixed = replace(first, port=listener.getsockname()[1])
    reporter = make_reporter(find_target(target), fixed)
    # Workers hand tasks to each other through the store, so even one that keeps nothing has to be a file.
    scratch = [tempfile.mkdtemp(prefix="agentctl-")] if first.store == "memory" else []
    store = str(Path(scratch[0], "tasks.db")) if scratch else first.store

    def configure() -> Plan:
        found = find_target(target)
        settings = load_settings(found, flags)
        for name in ("host", "port", "store", "watch", "ignore", "poll"):
            if getattr(settings, name) != getattr(first, name):
                reporter.notice(f"The new {name} setting takes effect when agentctl dev is started again.")
        return Plan(found, replace(settings, host=fixed.host, port=fixed.port, store=store))

    run_loop(_run(configure, worker_command, scratch, listener, reporter))


async def _run(
    configure: Callable[[], Plan],
    worker_command: Sequence[str],
    scratch: Sequence[str],
    listener: socket.socket,
    reporter: Reporter,
) -> None:
    supervisor = Supervisor(configure, worker_command, scratch, reporter)
    store = Store(supervisor.plan.settings)

    async def stopped() -> None:
        try:
            await supervisor.ending
        finally:
            store.close()
            await supervisor.close()

    with on_stop_signal(lambda: settle(supervisor.ending)):
        await supervisor.start()
        agent, playground = _WorkerRelay(supervisor, reporter), Playground(store, supervisor.status)
        gateway = Gateway(lambda: supervisor.plan.settings, agent, playground, reporter)
        await serve_until(gateway, listener, stopped(), supervisor.plan.settings.request_timeout, grace_seconds=0.2)
