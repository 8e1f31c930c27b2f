"""Agents for the client to talk to: real ones, and a stub for all that a real one would not do. Also frames."""

import json
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from agentctl.checks import CaptureChecker
from tests.support.processes import AGENTCTL
from tests.support.requirements import JS_FOLDER, node

HERE = Path(__file__).parent


def heed_ctrl_c():
    """For `preexec_fn`. A shell's background jobs ignore SIGINT, and so would their children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start_own(launch, folder, env=None):
    (folder / "agent.py").write_bytes((HERE / "peers_agent.py").read_bytes())
    return launch([*AGENTCTL, "serve", "--port", "0", "--store", "memory"], folder, env)


def start_python_sdk(launch):
    return launch([sys.executable, "-P", HERE / "peers_sdk.py"], HERE)


def start_js_sdk(launch, line):
    return launch([node(), "server.mjs", line], JS_FOLDER)


def card(url="http://agent.example/", **changes):
    """A 0.3 card. A change to None leaves the field out."""
    fields = {
        "name": "stub",
        "description": "A stub.",
        "version": "1",
        "protocolVersion": "0.3.0",
        "url": url,
        "capabilities": {"streaming": True},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "s", "name": "S", "description": "Does s.", "tags": ["s"]}],
    }
    return {key: value for key, value in (fields | changes).items() if value is not None}


class Frames:
    """Results in one version, written without agentctl's codecs."""

    def __init__(self, version="0.3"):
        self.version, self.is_old = version, version == "0.3"

    def _wrap(self, kind, body):
        return {"kind": kind, **body} if self.is_old else {kind.replace("-update", "Update"): body}

    def _status(self, state, parts=(), time="2026-01-01T00:00:00Z"):
        status = {"state": state if self.is_old else "TASK_STATE_" + state.upper().replace("-", "_"), "timestamp": time}
        return status | ({"message": self.said(*parts)} if parts else {})

    def part(self, content):
        kind = "text" if isinstance(content, str) else "data"
        return {"kind": kind, kind: content} if self.is_old else {kind: content}

    def said(self, *parts):
        own = {"kind": "message", "role": "agent"} if self.is_old else {"role": "ROLE_AGENT"}
        return {"messageId": "m", "parts": list(map(self.part, parts)), **own}

    def whole(self, artifact_id, *parts):
        return {"artifactId": artifact_id, "parts": list(map(self.part, parts))}

    def task(self, state="submitted", *parts, **fields):
        return self._wrap("task", {"id": "t", "contextId": "c", "status": self._status(state, parts), **fields})

    def message(self, *parts, **fields):
        return self._wrap("message", self.said(*parts) | fields)

    def status(self, state, *parts, time="2026-01-01T00:00:00Z", **fields):
        final = {"final": state not in ("submitted", "working")} if self.is_old else {}
        body = {"taskId": "t", "contextId": "c", "status": self._status(state, parts, time), **final, **fields}
        return self._wrap("status-update", body)

    def token(self, *parts, **fields):
        return self.status("working", *parts, **fields)

    def artifact(self, artifact_id, *parts, **fields):
        body = {"taskId": "t", "contextId": "c", "artifact": self.whole(artifact_id, *parts), **fields}
        return self._wrap("artifact-update", body)

    def turn(self, *middle, end="completed"):
        return [self.task(), *middle, self.status(end)]


def envelope(result, request_id=1):
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def sse(results, request_id=1):
    return "".join(f"data: {json.dumps(envelope(result, request_id))}\n\n" for result in results).encode()


class Seen(NamedTuple):
    path: str
    headers: dict
    body: dict | None


class Stub:
    """Answers a POST by calling `on_post(handler)`, and a GET from `pages`. It records every request."""

    def __init__(self):
        self.requests = []
        self.released = threading.Event()
        stub = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def record(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                headers = {name.lower(): value for name, value in self.headers.items()}
                stub.requests.append(Seen(self.path, headers, json.loads(body) if body else None))
                self.close_connection = True

            def do_GET(self):
                self.record()
                page = stub.pages.get(self.path.partition("?")[0])
                page(self) if callable(page) else self.answer(page or b"", 200 if page else 404)

            def do_POST(self):
                self.record()
                stub.on_post(self)

            def answer(self, body, status=200, kind="application/json", extra_length=0, **headers):
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                own = {"content-type": kind, "content-length": len(body) + extra_length, "connection": "close"}
                for name, value in (own | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        self.pages = {}
        self.show(card(self.url))
        self.streams(Frames().turn(Frames().token("Hi.")))
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def show(self, card):
        self.pages["/.well-known/agent-card.json"] = card

    def answers(self, *arguments, **options):
        self.on_post = lambda handler: handler.answer(*arguments, **options)

    def streams(self, results, **options):
        self.answers(results if isinstance(results, bytes) else sse(results), kind="text/event-stream", **options)

    def stalls_after(self, results):
        def stall(handler):
            handler.answer(sse(results), kind="text/event-stream", extra_length=1)
            self.released.wait()

        self.on_post = stall

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()


def readings_of(data, partial=False):
    checker = CaptureChecker(partial)
    return [*checker.feed(data), *checker.close()]


def findings_in(capture, partial=False, severities=("error", "warning")):
    """`capture` is bytes, or a list of results."""
    readings = readings_of(capture if isinstance(capture, bytes) else sse(capture), partial)
    return [finding for reading in readings for finding in reading.findings if finding.severity in severities]


def found(capture, partial=False):
    """Each finding's name, severity and frame."""
    return [finding[:3] for finding in findings_in(capture, partial)]
