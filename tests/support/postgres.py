"""A PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

import psycopg

from tests.support.requirements import require

PASSWORD = "s3cret-of-the-store"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class PostgresServer:
    def __init__(self):
        places = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
        initdb = require(shutil.which("initdb", path=os.pathsep.join(places)), "PostgreSQL's server programs")
        self._programs = Path(initdb).parent
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._folder = Path(tempfile.mkdtemp(prefix="agentctl-postgres-"))
        self._numbers = count()
        self.port = free_port()
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-U", "tester", "-A", "password", "--pwfile", "password", "-E", "UTF8", "--no-sync")
        self.start()

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {self.port} -k {self._folder}")

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "fast")

    def url(self, database):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def close(self):
        self._run("pg_ctl", "stop", "-m", "immediate")
        shutil.rmtree(self._folder)


class Proxy:
    """Passes loopback connections on to a port, until it is told to break them."""

    def __init__(self, port):
        self.losses = 0
        self._target = "127.0.0.1", port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._is_cut, self._lost_request, self._skipped = [], False, None, 0
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.cut()
        self._listener.close()

    def cut(self):
        self._is_cut = True
        while self._sockets:
            with self._sockets.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._is_cut = False

    def lose_answer_to(self, request, skipped):
        """Deliver a request, after `skipped` others like it, and break its connection before the answer."""
        self._lost_request, self._skipped = request, skipped

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self._is_cut:
                    client.close()
                    continue
                ends = client, socket.create_connection(self._target)
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=[*pair, pair is ends], daemon=True).start()

    def _pump(self, source, destination, is_request):
        with suppress(OSError):
            while data := source.recv(2**16):
                if is_request and self._lost_request and self._lost_request in data:
                    self._skipped -= 1
                    if self._skipped < 0:
                        self._lost_request, self.losses = None, self.losses + 1
                        source.shutdown(socket.SHUT_RDWR)
                destination.sendall(data)
            destination.shutdown(socket.SHUT_WR)
