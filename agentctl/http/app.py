"""The ASGI app of one agent."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from agentctl.authoring.agent import Agent
from agentctl.errors import AgentctlError, StoreError
from agentctl.http.auth import Authenticator
from agentctl.http.endpoint import Endpoint, Mode
from agentctl.http.guards import Guard, headers_of, with_cors
from agentctl.http.responder import refuse
from agentctl.protocol.card import CARD_PATH, agent_card
from agentctl.protocol.jsonrpc import Code, RpcError, dump
from agentctl.protocol.stamps import Stamps
from agentctl.runtime.logs import production_observer
from agentctl.runtime.observer import Observer, logger
from agentctl.runtime.service import Service
from agentctl.settings import Settings
from agentctl.store import queries
from agentctl.store.store import Store

if TYPE_CHECKING:
    from agentctl.http.push import Push

_CARD_MAX_AGE = 300
_TURNS_THROUGH_MIDDLEWARE = 16  # each of a host's middlewares may pass a frame on through a task of its own


class AgentApp:
    """Starts with its lifespan or, since a mounted app gets none, with its first request.

    `store` is one that is open already.
    """

    def __init__(
        self,
        agent: Agent,
        settings: Settings,
        auth: Authenticator | None = None,
        *,
        observer: Observer | None = None,
        store: Store | None = None,
        mode: Mode = "mounted",
    ) -> None:
        self.agent = agent
        self.settings = settings
        self.auth = auth
        self.service: Service | None = None
        self.store = store
        self._observer = observer or production_observer()
        self._mode = mode
        self._defined_at = formatdate(usegmt=True)
        self._guard = Guard(settings)
        self._prefix = urlsplit(settings.public_url or "").path.rstrip("/")
        self._push: Push | None = None
        self._starting: asyncio.Task[Endpoint] | None = None
        routes = [
            Route(CARD_PATH, self._card),
            Route("/.well-known/agent.json", self._card),  # where clients older than 0.3 look
            Route("/healthz", self._health),
            Route("/readyz", self._readiness),
            Route("/", self._signpost),
        ]
        self._router = Router(routes, redirect_slashes=False, lifespan=self.lifespan)
        self._app = with_cors(self._dispatch, settings)

    async def start(self) -> Endpoint:
        loop, starting = asyncio.get_running_loop(), self._starting
        # A test client may bring a new loop for each request.
        if not starting or starting.get_loop() is not loop or (starting.done() and starting.exception()):
            starting = self._starting = loop.create_task(self._start())
        return starting.result() if starting.done() else await asyncio.shield(starting)

    async def _start(self) -> Endpoint:
        self.store = self.store or await asyncio.to_thread(Store, self.settings)
        service = Service(self.agent, self.store, self.settings, Stamps(), self._observer)
        if self._mode == "mounted":
            service.owner.turns_to_send = _TURNS_THROUGH_MIDDLEWARE
        if self.agent.profile.push_notifications:
            from agentctl.http.push import Push

            self._push = Push(service.owner, allows_private=self._mode == "dev" or self.settings.allow_private_webhooks)
            service.chores.append(self._push.adopt_orphans)
        await service.start()
        self.service = service
        return Endpoint(service.runtime, self.auth, self._push, self._mode)

    async def drain(self, seconds: float, cause: str = "The server stopped") -> None:
        """End this process's tasks, and so their streams. Reads are answered until `close`."""
        if self.service and not self.service.owner.is_draining:
            await self.service.stop(seconds, cause)
            if self._push:
                await self._push.stop()

    async def close(self) -> None:
        await self.drain(self.settings.drain_timeout)
        store, self.store, self.service, self._starting = self.store, None, None, None
        if store:
            await asyncio.to_thread(store.close)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Also for a host app, which gives a mounted app none: `FastAPI(lifespan=server.app.lifespan)`."""
        try:
            await self.start()
            yield
        finally:
            await self.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._router(scope, receive, send)
        headers = headers_of(scope)
        if self._prefix and not scope.get("root_path") and f"{scope['path']}/".startswith(f"{self._prefix}/"):
            scope = {**scope, "root_path": self._prefix}  # a proxy that does not strip the public URL's path
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        try:
            if path not in ("/healthz", "/readyz"):  # probes name whatever host they like, and learn nothing
                self._guard.check(scope, headers)
            if scope["method"] != "POST" or path not in ("/", ""):
                return await self._router(scope, receive, send)
            endpoint = await self.start()
        except RpcError as error:
            return await refuse(scope, headers, receive, send, error)
        except AgentctlError as error:
            logger.error("The agent cannot start: %s", error)
            failure = RpcError(Code.INTERNAL_ERROR, "The agent cannot start. Its log says why.", http_status=503)
            return await refuse(scope, headers, receive, send, failure)
        with suppress(ClientDisconnect):
            await endpoint(scope, headers, receive, send)

    async def _card(self, request: Request) -> Response:
        url = self._guard.url(request.scope, headers_of(request.scope))
        body = dump(agent_card(self.agent.profile, url, self.auth.scheme if self.auth else None))
        tag = f'"{zlib.crc32(body):08x}-{len(body)}"'
        headers = {"etag": tag, "cache-control": f"max-age={0 if self._mode == 'dev' else _CARD_MAX_AGE}"}
        headers["last-modified"] = self._defined_at
        if tag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(body, headers=headers, media_type="application/json")

    async def _signpost(self, request: Request) -> Response:
        hint = f"This is an A2A agent. POST JSON-RPC here, or read {CARD_PATH}.\n"
        return Response(hint, 405, {"allow": "POST"}, "text/plain")

    async def _health(self, request: Request) -> Response:
        return JSONResponse({"status": "alive"})

    async def _readiness(self, request: Request) -> Response:
        try:
            await self.start()
            assert self.service
            if self.service.owner.is_draining:
                return JSONResponse({"status": "draining"}, 503)
            await self.service.owner.store.read(queries.row, "")
        except AgentctlError as error:
            status = "store unavailable" if isinstance(error, StoreError) else "cannot start"
            return JSONResponse({"status": status}, 503)
        return JSONResponse({"status": "ready"})
