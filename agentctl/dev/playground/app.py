"""The playground's routes."""

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from agentctl.dev.status import DevStatus
from agentctl.store.store import Store


class Playground:
    def __init__(self, store: Store, status: DevStatus) -> None:
        self._store = store
        self._status = status

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await Response(self._status.phase, media_type="text/plain")(scope, receive, send)
