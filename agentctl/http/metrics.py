"""/metrics, for Prometheus. With several workers, each writes its figures to files that any of them adds up."""

import hmac
import os

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from agentctl.auth import bearer_token
from agentctl.errors import AgentctlError
from agentctl.http.guards import headers_of, is_direct_local
from agentctl.shell import how_to_install

try:
    import prometheus_client as prometheus
    from prometheus_client import multiprocess
except ImportError:
    raise AgentctlError("Metrics need their library.", how_to_install("prometheus-client")) from None

_TURN_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 1800)
_COMMIT_BUCKETS = (0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class Metrics:
    def __init__(self, token: str | None) -> None:
        self._token = token
        self._registry = registry = prometheus.CollectorRegistry()

        def histogram(name: str, about: str, buckets: tuple[float, ...], *labels: str) -> prometheus.Histogram:
            return prometheus.Histogram(f"agentctl_{name}_seconds", about, labels, registry=registry, buckets=buckets)

        def gauge(name: str, about: str, *labels: str) -> prometheus.Gauge:
            return prometheus.Gauge(f"agentctl_{name}", about, labels, registry=registry, multiprocess_mode="livesum")

        self.closed = prometheus.Counter(
            "agentctl_turns", "Turns, by the state they closed in.", ["state"], registry=registry
        )
        self.turn = histogram("turn", "From a message to the end or the next question.", _TURN_BUCKETS)
        self.first_token = histogram("first_token", "From a message to its first output.", _TURN_BUCKETS)
        self.commit = histogram("commit", "One commit to the store.", _COMMIT_BUCKETS)
        self.tasks = gauge("tasks", "Tasks that a process holds.", "state")
        self.streams = gauge("open_streams", "Streams that clients have open.")

    async def respond(self, request: Request) -> Response:
        if self._token:
            may_read = hmac.compare_digest((bearer_token(request) or "").encode(), self._token.encode())
        else:
            may_read = is_direct_local(request.scope, headers_of(request.scope))
        if not may_read:
            return PlainTextResponse("This needs the metrics-token, or with none, a caller on this machine.\n", 403)
        registry = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            multiprocess.MultiProcessCollector(registry := prometheus.CollectorRegistry())  # type: ignore[no-untyped-call]
        return Response(prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST)


def forget_worker(process_id: int | None) -> None:
    multiprocess.mark_process_dead(process_id)  # type: ignore[no-untyped-call]
