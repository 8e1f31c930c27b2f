"""The app on dev's port. It picks a worker for each request, so no connection is ever tied to old code."""

from contextlib import suppress

from starlette.types import Receive, Scope, Send

from agentctl.dev import relay
from agentctl.dev.playground import Playground
from agentctl.dev.pool import WorkerProcess
from agentctl.dev.supervisor import Reporter, Supervisor
from agentctl.http.body import read_json_body
from agentctl.http.guards import Guard, Headers, headers_of, is_direct_local, with_cors
from agentctl.http.responder import ClientLeft, Responder, refuse, requested_codec
from agentctl.protocol import jsonrpc, versions
from agentctl.protocol.card import CARD_PATH, Profile, Skill, agent_card
from agentctl.protocol.jsonrpc import Code, RpcError
from agentctl.protocol.stamps import Stamps
from agentctl.settings import Settings


class Gateway:
    def __init__(self, supervisor: Supervisor, playground: Playground, reporter: Reporter) -> None:
        self._supervisor = supervisor
        self._playground = playground
        self._reporter = reporter
        self._use(supervisor.plan.settings)

    def _use(self, settings: Settings) -> None:
        self._settings = settings
        self._guard = Guard(settings)
        self._own_guard = Guard(Settings())  # --cors and --public-url open the agent, and never the playground
        self._agent = with_cors(self._serve_agent, settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._supervisor.plan.settings is not self._settings:
            self._use(self._supervisor.plan.settings)
        headers = headers_of(scope)
        wants_page = scope["path"].startswith("/_agentctl/") or (scope["path"], scope["method"]) == ("/", "GET")
        try:
            if wants_page and is_direct_local(scope, headers):
                self._own_guard.check(scope, headers)
                return await self._playground(scope, receive, send)
            self._guard.check(scope, headers)
            with suppress(ClientLeft):
                await self._agent(scope, receive, send)
        except RpcError as error:
            self._reporter.notice(f"Refused a request. {error}")
            await refuse(scope, headers, receive, send, error)

    async def _serve_agent(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, body, document = headers_of(scope), b"", None
        if scope["method"] == "POST":
            try:
                body = await read_json_body(receive, headers, self._settings.max_body)
                document = jsonrpc.parse_document(body, self._settings.max_depth)
            except RpcError as error:
                self._reporter.notice(f"Refused a request. {error}")
                return await refuse(scope, headers, receive, send, error)
        with Responder(receive, send, versions.is_streaming(document)) as responder:
            await self._supervisor.until_settled()
            worker, problem = self._supervisor.current, self._supervisor.status.problem
            if worker and not (problem and _starts_task(document)):
                if await self._relay(worker, scope, body, responder):
                    return
                cause = "The agent's process ended in the middle of this request."
            elif scope["path"].endswith(CARD_PATH):  # clients read it first, and must get as far as the error
                return await responder.finish(jsonrpc.dump(self._stand_in_card(scope, headers)))
            else:
                cause = self._explain(scope, headers)
            error_body = requested_codec(scope, headers).error(RpcError(Code.INTERNAL_ERROR, cause))
            status = 200 if scope["method"] == "POST" else 503
            await responder.finish(jsonrpc.dump_error(jsonrpc.id_of(document), error_body), status)

    async def _relay(self, worker: WorkerProcess, scope: Scope, body: bytes, responder: Responder) -> bool:
        """False if the worker went away."""
        if responder.has_started:  # too late to answer "not modified"
            scope = {**scope, "headers": [header for header in scope["headers"] if header[0] != b"if-none-match"]}
        worker.requests += 1
        try:
            async with relay.forward(worker.port, worker.secret, scope, body) as answer:
                if answer.status != 200 and responder.has_started:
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
        return agent_card(profile, self._guard.url(scope, headers))


def _starts_task(document: object) -> bool:
    match document:
        case {"params": {"message": {"taskId": str(task_id)} | {"task_id": str(task_id)}}} if task_id:
            return False
    return versions.operation_of(document) in ("send", "stream")
