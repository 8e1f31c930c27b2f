"""The ASGI app of one agent."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from agentctl.authoring.agent import Agent
from agentctl.errors import AgentctlError
from agentctl.http.authenticator import Authenticator
from agentctl.http.card import CARD_PATHS, CardPage
from agentctl.http.endpoint import Endpoint, Mode
from agentctl.http.guards import Guard, headers_of, with_cors
from agentctl.http.responder import ClientLeft, refuse
from agentctl.protocol.jsonrpc import Code, RpcError
from agentctl.protocol.stamps import Stamps
from agentctl.runtime.logs import production_observer
from agentctl.runtime.observer import Observer, logger
from agentctl.runtime.owner import Owner
from agentctl.runtime.service import Service
from agentctl.settings import Settings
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
        self._service: Service | None = None
        self._store = store
        self._observer = observer or production_observer()
        self._mode = mode
        self._card = CardPage(agent.profile, auth.scheme if auth else None, 0 if mode == "dev" else _CARD_MAX_AGE)
        self._guard = Guard(settings)
        self._prefix = urlsplit(settings.public_url or "").path.rstrip("/")
        self._push: Push | None = None
        self._starting: asyncio.Task[Endpoint] | None = None
        self._app = with_cors(self._dispatch, settings)

    @cached_property
    def _router(self) -> ASGIApp:
        """For all that is not A2A. Importing it would be a tenth of a start, so that waits until it is needed."""
        from starlette.routing import Router

        from agentctl.http.probes import probe_routes

        return Router(probe_routes(self.start), redirect_slashes=False, lifespan=self.lifespan)

    async def start(self) -> Owner:
        return (await self._endpoint()).owner

    async def _endpoint(self) -> Endpoint:
        loop, starting = asyncio.get_running_loop(), self._starting
        # A test client may bring a new loop for each request.
        if not starting or starting.get_loop() is not loop or (starting.done() and starting.exception()):
            starting = self._starting = loop.create_task(self._start())
        return starting.result() if starting.done() else await asyncio.shield(starting)

    async def _start(self) -> Endpoint:
        self._store = self._store or await asyncio.to_thread(Store, self.settings)
        service = Service(self.agent, self._store, self.settings, Stamps(), self._observer)
        if self._mode == "mounted":
            service.owner.turns_to_send = _TURNS_THROUGH_MIDDLEWARE
        if self.agent.profile.push_notifications:
            from agentctl.http.push import Push

            self._push = Push(service.owner, allows_private=self._mode == "dev" or self.settings.allow_private_webhooks)
            service.chores.append(self._push.adopt_orphans)
        await service.start()
        self._service = service
        return Endpoint(service.owner, self.auth, self._push, self._mode)

    async def drain(self, seconds: float, cause: str = "The server stopped") -> None:
        """End this process's tasks, and so their streams. Reads are answered until `close`."""
        if self._service and not self._service.owner.is_draining:
            await self._service.stop(seconds, cause)
            if self._push:
                await self._push.stop()

    async def close(self) -> None:
        await self.drain(self.settings.drain_timeout)
        store, self._store, self._service, self._starting = self._store, None, None, None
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
            if path in CARD_PATHS:
                return await self._card.answer(scope["method"], self._guard.url(scope, headers), headers, send)
            if scope["method"] != "POST" or path not in ("/", ""):
                return await self._router(scope, receive, send)
            endpoint = await self._endpoint()
        except RpcError as error:
            return await refuse(scope, headers, receive, send, error)
        except AgentctlError as error:
            logger.error("The agent cannot start: %s", error)
            failure = RpcError(Code.INTERNAL_ERROR, "The agent cannot start. Its log says why.", http_status=503)
            return await refuse(scope, headers, receive, send, failure)
        with suppress(ClientLeft):
            await endpoint(scope, headers, receive, send)
