# After a change, run: promtool test rules alerts.test.yml
groups:
  - name: anaume
    rules:
      - alert: AnaumeNotScraped
        expr: absent(up{job="anaume"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no target in the job "anaume". Check the job's name and its service discovery.

      - alert: AnaumeGatewayDown
        expr: up{job="anaume"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes. It is down, or it refuses the key of Prometheus."

      - alert: AnaumeModelServerDown
        expr: anaume_model_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The model server of {{ $labels.instance }} is down. Its log has the cause."

      # Health checks count here, so this fires even after a load balancer has stopped sending requests.
      - alert: AnaumeUnavailable
        expr: |
          sum by (job, instance) (rate(anaume_gateway_requests_total{status="503"}[2m]))
            / sum by (job, instance) (rate(anaume_gateway_requests_total{route!~"/|/metrics"}[2m])) > 0.5
          unless on (job, instance) anaume_model_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} answers 503 although its model server is up. Check that its model is loaded."

      - alert: AnaumeModelServerRestarting
        expr: changes(anaume_model_process_start_time_seconds[15m]) > 1
        labels: {severity: warning}
        annotations:
          summary: "The model server of {{ $labels.instance }} keeps restarting. Check its memory limit."

      - alert: AnaumeFellBackToCpu
        expr: anaume_model_cpu_fallbacks > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs an Inferentia model on its CPU. The field fallback in /info has the cause."

      # A series begins with its first error, which increase() cannot see. The second half looks for a new series.
      - alert: AnaumeInternalErrors
        expr: |
          count by (job, instance) (
            increase(anaume_gateway_requests_total{status="500"}[5m]) > 0
            or (
              anaume_gateway_requests_total{status="500"} unless anaume_gateway_requests_total{status="500"} offset 5m
            ) and on (job, instance) up offset 5m == 1
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answered 500. Its log has the error under the request's id."

      # The counter by caller leaves out health checks and scrapes, which would dilute the share.
      - alert: AnaumeOverloaded
        expr: |
          sum by (job) (rate(anaume_gateway_caller_requests_total{status=~"429|504"}[2m]))
            / sum by (job) (rate(anaume_gateway_caller_requests_total[2m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of requests get 429 or 504. Add capacity, unless one caller is the cause.

      - alert: AnaumeCallerRefused
        expr: |
          sum by (job, caller) (rate(anaume_gateway_caller_requests_total{status="429", caller!="(unnamed)"}[2m]))
            / sum by (job, caller) (rate(anaume_gateway_caller_requests_total[2m])) > 0.1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Over 10% of the requests of {{ $labels.caller }} get 429. It should send less, or get more weight."

      # A rare but costly task can fail every time, and still be under 1% of all requests.
      - alert: AnaumeTaskRefused
        expr: |
          sum by (job, task) (rate(anaume_gateway_caller_requests_total{status=~"429|504", task!="none"}[2m]))
            / sum by (job, task) (rate(anaume_gateway_caller_requests_total[2m])) > 0.1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Over 10% of {{ $labels.task }} requests get 429 or 504. Add capacity, or send shorter texts."

      - alert: AnaumeBacklogHigh
        expr: avg_over_time(anaume_model_backlog_seconds[2m]) > 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has over 20 s of work waiting. Add capacity, or move bulk work to batch jobs."

      # Set the threshold to half of your latency target.
      - alert: AnaumeQueueSlow
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(anaume_model_queue_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of requests to {{ $labels.instance }} wait over 2.5 s for the model. Add capacity."
