"""One run of `agentctl dev`, from opening the port to the last worker's end."""

import socket
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from agentctl.dev.gateway import Gateway
from agentctl.dev.link import Prepare
from agentctl.dev.playground import Playground
from agentctl.dev.supervisor import Reporter, Supervisor
from agentctl.event_loop import on_stop_signal, run_loop, settle
from agentctl.http.listener import listen, serve_until
from agentctl.project import Target, find_target
from agentctl.settings import Settings, load_settings
from agentctl.store.store import Store


def run_dev(
    target: str | None,
    flags: Mapping[str, object],
    worker_command: Sequence[str],
    make_reporter: Callable[[Target, Settings], Reporter],
) -> None:
    first = load_settings(find_target(target), flags)
    listener = listen(first.host, first.port)
    fixed = replace(first, port=listener.getsockname()[1])
    reporter = make_reporter(find_target(target), fixed)
    # Workers hand tasks to each other through the store, so even one that keeps nothing has to be a file.
    scratch = [tempfile.mkdtemp(prefix="agentctl-")] if first.store == "memory" else []
    store = str(Path(scratch[0], "tasks.db")) if scratch else first.store

    def configure() -> Prepare:
        found = find_target(target)
        settings = load_settings(found, flags)
        for name in ("host", "port", "store", "watch", "ignore", "poll"):
            if getattr(settings, name) != getattr(first, name):
                reporter.notice(f"The new {name} setting takes effect when agentctl dev is started again.")
        return Prepare(found, replace(settings, host=fixed.host, port=fixed.port, store=store))

    run_loop(_run(configure, worker_command, scratch, listener, reporter))


async def _run(
    configure: Callable[[], Prepare],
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
        gateway = Gateway(supervisor, Playground(store, supervisor.status), reporter)
        await serve_until(gateway, listener, stopped(), grace_seconds=0.2)
