"""Serving one agent in one process, with no watcher, playground or traceback."""

import asyncio
import gc
import socket
from collections.abc import Callable
from typing import NamedTuple

from agentctl.authoring.agent import Agent
from agentctl.event_loop import in_background, on_stop_signal, run_loop
from agentctl.http.app import AgentApp
from agentctl.http.authenticator import Authenticator
from agentctl.http.guards import require_auth_if_exposed
from agentctl.http.listener import listen, serve_until
from agentctl.protocol.addresses import local_url
from agentctl.runtime.logs import configure_logs
from agentctl.runtime.observer import logger
from agentctl.settings import Settings


class Share(NamedTuple):
    """What a worker has of `serve --workers`. It stops when `wait_for_dismissal` returns."""

    listener: socket.socket
    wait_for_dismissal: Callable[[], object]


def serve(agent: Agent, settings: Settings, auth: Authenticator | None, share: Share | None = None) -> None:
    """Returns after a stop signal and the drain."""
    require_auth_if_exposed(settings, has_auth=auth is not None)
    configure_logs(settings)
    listener = share.listener if share else listen(settings.host, settings.port)
    run_loop(_serve(AgentApp(agent, settings, auth, mode="serve"), listener, share))


async def _serve(app: AgentApp, listener: socket.socket, share: Share | None) -> None:
    stop = asyncio.Event()

    async def drained() -> None:
        await stop.wait()
        logger.info("Stopping. Running tasks have %g seconds to finish.", app.settings.drain_timeout)
        await app.drain(app.settings.drain_timeout)

    if share:
        in_background(share.wait_for_dismissal).add_done_callback(lambda _: stop.set())
    with on_stop_signal(stop.set):
        async with app.lifespan():
            store = (await app.start()).store
            url = local_url(*listener.getsockname()[:2])
            logger.info("Serving %s at %s with the store %s", app.agent.profile.name, url, store.database.name)
            gc.freeze()  # what was imported stays, so no collection need pause requests to look at it
            await serve_until(app, listener, drained())
