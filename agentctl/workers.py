"""`serve --workers`: several processes on one socket and one store."""

import multiprocessing
import signal
import socket
import sys
import time
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from agentctl.errors import AgentctlError, UsageError
from agentctl.http.listener import listen
from agentctl.http.production import Share
from agentctl.loader import load_server
from agentctl.project import Target
from agentctl.runtime.logs import configure_logs
from agentctl.runtime.observer import logger
from agentctl.settings import Settings

_CANNOT_START = 3  # a worker's exit code when trying again would not help
_RESTART_PAUSE = 0.5


def serve_with_workers(target: Target, settings: Settings) -> None:
    """A worker that dies is replaced. Workers drain when their pipe closes, so none outlives this process for long."""
    if settings.store == "memory":
        raise UsageError("Workers cannot share --store memory.", "Leave --store out, or use one worker.")
    configure_logs(settings)
    listener = listen(settings.host, settings.port)
    context = multiprocessing.get_context("spawn")
    workers: dict[int, tuple[BaseProcess, Connection]] = {}

    def start_worker() -> None:
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(target, settings, listener, theirs))
        process.start()
        theirs.close()
        workers[process.sentinel] = process, ours

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while True:
            while len(workers) < settings.workers:
                start_worker()
            for sentinel in wait(list(workers)):
                assert isinstance(sentinel, int)
                process, pipe = workers.pop(sentinel)
                process.join()
                with pipe:
                    if process.exitcode == _CANNOT_START:
                        raise pipe.recv()
                logger.warning("Worker %s ended with code %s, so another starts.", process.pid, process.exitcode)
                time.sleep(_RESTART_PAUSE)
    except KeyboardInterrupt:
        pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        listener.close()
        for _, pipe in workers.values():
            pipe.close()
        deadline = time.monotonic() + settings.drain_timeout + 10
        for process, _ in workers.values():
            process.join(max(0, deadline - time.monotonic()))
            process.kill()


def _work(target: Target, settings: Settings, listener: socket.socket, pipe: Connection) -> None:
    try:
        load_server(target).serve_with(settings, Share(listener, lambda: wait([pipe])))
    except AgentctlError as error:
        error.args = tuple(arg[:2000] for arg in error.args)  # the pipe is read only after this process has ended
        pipe.send(error)
        sys.exit(_CANNOT_START)
    except KeyboardInterrupt:
        pass
