groups:
  - name: callgate
    rules:
      - alert: CallgateRequestsFail
        expr: >-
          sum by (model) (rate(callgate_requests_total{status=~"5.."}[5m]))
          / sum by (model) (rate(callgate_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the requests for {{ $labels.model }} fail."
      - alert: CallgateBackendFails
        expr: sum by (backend, code) (rate(callgate_upstream_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The backend {{ $labels.backend }} keeps failing with {{ $labels.code }}. A fallback may be hiding it."
      - alert: CallgateOverloaded
        expr: sum(rate(callgate_requests_total{status="429"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests are turned away, by server.max_requests or by an engine."
      - alert: CallgateCallsAreLost
        expr: >-
          sum by (model) (rate(callgate_tool_calls_total{outcome=~"text|invalid|failed|cut_off"}[30m]))
          / sum by (model) (rate(callgate_tool_calls_total[30m])) > 0.2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the calls that {{ $labels.model }} attempts are not delivered."
      - alert: CallgateFirstTokenIsSlow
        expr: histogram_quantile(0.95, sum by (le, model) (rate(callgate_first_token_seconds_bucket[10m]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One stream in twenty of {{ $labels.model }} waits over a minute for its first token."
      - alert: CallgateConfigIsStale
        expr: callgate_stale_config > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused its new configuration, and would not start with it. Its log says why."
