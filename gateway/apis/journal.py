"""One line of JSON for each request. It holds no text of a client, of a model or of an engine's error."""

import sys
from contextlib import suppress
from datetime import UTC, datetime

from backends.jsontext import Json, dumps_text
from gateway.apis.exchange import Exchange


def log_request(exchange: Exchange, ended: float) -> None:
    report, calls = exchange.report, dict[str, int]()
    for outcomes in report.calls:
        for outcome, count in outcomes.items():
            calls[outcome] = calls.get(outcome, 0) + count
    line: Json = {
        "time": datetime.now(UTC),
        "id": exchange.tracing["x-request-id"],
        "method": exchange.method,
        "route": exchange.route,
        "status": exchange.status,
        "seconds": round(ended - exchange.began, 4),
    }
    details = {
        "error": exchange.error_code,
        "model": exchange.model,
        "backend": report.backend,
        "first_token_seconds": report.first_output and round(report.first_output - exchange.began, 4),
        "prompt_tokens": sum(usage.prompt for usage in report.usage),
        "completion_tokens": sum(usage.completion for usage in report.usage),
        "calls": calls,
        "repairs": [kind for kinds in report.repairs for kind in kinds],
        "retries": report.retries,
        "upstream_errors": report.failures,
        "trace_id": exchange.tracing.get("traceparent", "")[3:35],
    }
    with suppress(OSError):  # Not through `logging`, which would add a tenth to a small request.
        sys.stderr.write(dumps_text(line | {key: value for key, value in details.items() if value}) + "\n")
