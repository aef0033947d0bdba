"""What /metrics shows. No label holds anything that a client chose."""

import os
from functools import cache
from typing import Final

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from gateway.turn.report import Report

SHARED_FOLDER_VARIABLE: Final = "PROMETHEUS_MULTIPROC_DIR"  # Its client reads that when it is imported.

_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self, *, is_worker: bool = False) -> None:
        self._registry = own = CollectorRegistry()
        if is_worker and SHARED_FOLDER_VARIABLE in os.environ:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
            own = CollectorRegistry()
        else:
            ProcessCollector(registry=own)

        def total(name: str, meaning: str) -> Gauge:
            return Gauge(f"callgate_{name}", meaning, registry=own, multiprocess_mode="livesum")

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"callgate_{name}", meaning, labels, registry=own)

        def seconds(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(f"callgate_{name}_seconds", meaning, labels, registry=own, buckets=_SECONDS)

        self.in_flight = total("requests_in_flight", "Requests being served.")
        self.open_streams = total("open_streams", "Streams that have begun and not ended.")
        self.tasks = total("tasks", "Tasks of the event loop.")
        self.stale_config = total("stale_config", "Workers whose last reload has failed.")
        # Looking up a set of labels costs more than counting does.
        self._requests = cache(counter("requests", "Requests, by how they ended.", "route", "model", "status").labels)
        self._calls = cache(counter("tool_calls", "Attempted calls, by their fate.", "model", "outcome").labels)
        self._repairs = cache(counter("repairs", "Delivered calls that were repaired.", "model", "kind").labels)
        self._tokens = cache(counter("tokens", "Tokens, as engines report them.", "model", "kind").labels)
        self._retries = cache(counter("retries", "Further tries at an answer.", "model", "kind").labels)
        self._failures = cache(counter("upstream_errors", "Failures of engines.", "backend", "code").labels)
        self._seconds = cache(seconds("request", "Time to the last byte.", "route", "model").labels)
        self._first = cache(seconds("first_token", "Time to a stream's first output.", "model").labels)

    def record(self, route: str, model: str, status: int, began: float, ended: float, report: Report) -> None:
        self._requests(route, model, status).inc()
        self._seconds(route, model).observe(ended - began)
        if report.first_output:
            self._first(model).observe(report.first_output - began)
        for outcomes in report.calls:
            for outcome, count in outcomes.items():
                self._calls(model, outcome).inc(count)
        for kinds in report.repairs:
            for kind in kinds:
                self._repairs(model, kind).inc()
        for usage in report.usage:
            self._tokens(model, "prompt").inc(max(usage.prompt, 0))
            self._tokens(model, "completion").inc(max(usage.completion, 0))
        for kind in report.retries:
            self._retries(model, kind).inc()
        for failure in report.failures:
            self._failures(*failure).inc()

    def page(self) -> bytes:
        return generate_latest(self._registry)
