"""What is asked of a server by others than A2A clients: its health, its readiness, and what it is."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agentctl.errors import AgentctlError, StoreError
from agentctl.protocol.card import CARD_PATH
from agentctl.runtime.owner import Owner
from agentctl.store import queries


def probe_routes(start: Callable[[], Awaitable[Owner]]) -> list[Route]:
    async def health(request: Request) -> Response:
        return JSONResponse({"status": "alive"})

    async def readiness(request: Request) -> Response:
        try:
            owner = await start()
            if owner.is_draining:
                return JSONResponse({"status": "draining"}, 503)
            await owner.store.read(queries.row, "")
        except AgentctlError as error:
            status = "store unavailable" if isinstance(error, StoreError) else "cannot start"
            return JSONResponse({"status": status}, 503)
        return JSONResponse({"status": "ready"})

    async def signpost(request: Request) -> Response:
        hint = f"This is an A2A agent. POST JSON-RPC here, or read {CARD_PATH}.\n"
        return Response(hint, 405, {"allow": "POST"}, "text/plain")

    return [Route("/healthz", health), Route("/readyz", readiness), Route("/", signpost)]
