"""Prometheus metrics. They need no query, so they can be read during a store outage."""

import json
import time
from collections.abc import Iterator

from fastapi import Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from promptward.server.routes.routing import create_router
from promptward.server.snapshot_cache import SnapshotCache

router = create_router("health", is_cached=True)


class _SnapshotCollector(Collector):
    def __init__(self, snapshot_cache: SnapshotCache) -> None:
        self._cache = snapshot_cache

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily("promptward_store_up", "1 if the store is reachable.", not self._cache.last_error)
        traffic = GaugeMetricFamily(
            "promptward_release_traffic_ratio",
            "The fraction of calls that a live version gets.",
            labels=("environment", "prompt", "version"),
        )
        for labels, document in self._cache.snapshot.releases.items():
            entry = json.loads(document.body)
            canary_ratio = entry["canary"]["percent"] / 100 if "canary" in entry else 0
            traffic.add_metric((*labels, entry["version"]), 1 - canary_ratio)
            if canary_ratio:
                traffic.add_metric((*labels, entry["canary"]["version"]), canary_ratio)
        yield traffic


def create_registry(snapshot_cache: SnapshotCache) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_SnapshotCollector(snapshot_cache))
    ProcessCollector(registry=registry)
    return registry


class MetricsMiddleware:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._durations = Histogram(
            "promptward_http_request_duration_seconds",
            "The time until the response starts.",
            ("handler", "status"),
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def send_and_observe(message: Message) -> None:
            if message["type"] == "http.response.start":
                handler = getattr(scope.get("route"), "name", "none")  # a path would make the label unbounded
                self._durations.labels(handler, message["status"]).observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, send_and_observe)


@router.get("/metrics", operation_id="metrics", response_class=Response)
def get_metrics(request: Request) -> Response:
    """Get this server's metrics, in Prometheus's text format."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)
