"""What /metrics shows. No label holds anything that a client chose."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from gateway.turn.run import Report

_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self) -> None:
        self.in_flight = 0
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("callgate_requests_in_flight", "Requests being served.", registry=registry).set_function(
            lambda: self.in_flight
        )

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"callgate_{name}", meaning, labels, registry=registry)

        # Looking up a set of labels costs more than counting does.
        self._requests = cache(counter("requests", "Requests, by how they ended.", "route", "model", "status").labels)
        self._calls = cache(counter("tool_calls", "Attempted calls, by their fate.", "model", "outcome").labels)
        self._tokens = cache(counter("tokens", "Tokens, as engines report them.", "model", "kind").labels)
        seconds = Histogram(
            "callgate_request_seconds",
            "Time to the last byte.",
            ("route", "model"),
            registry=registry,
            buckets=_SECONDS,
        )
        self._seconds = cache(seconds.labels)

    def record(self, route: str, model: str, status: int, seconds: float, report: Report) -> None:
        self._requests(route, model, status).inc()
        self._seconds(route, model).observe(seconds)
        for outcomes in report.calls:
            for outcome, count in outcomes.items():
                self._calls(model, outcome).inc(count)
        for usage in report.usage:
            self._tokens(model, "prompt").inc(max(usage.prompt, 0))
            self._tokens(model, "completion").inc(max(usage.completion, 0))

    def page(self) -> bytes:
        return generate_latest(self._registry)
