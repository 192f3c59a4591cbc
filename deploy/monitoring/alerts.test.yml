# Run with: promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  # The only target disappears after ten minutes.
  - interval: 1m
    input_series:
      - series: 'up{job="anaume", instance="a"}'
        values: 1x10 stale
    alert_rule_test:
      - {eval_time: 14m, alertname: AnaumeNotScraped, exp_alerts: []}
      - eval_time: 17m
        alertname: AnaumeNotScraped
        exp_alerts:
          - exp_labels: {job: anaume, severity: warning}
            exp_annotations:
              summary: Prometheus has no target in the job "anaume". Check the job's name and its service discovery.

  # A gateway that stays down fires, but not one that misses a scrape, nor another job.
  - interval: 1m
    input_series:
      - series: 'up{job="anaume", instance="down"}'
        values: 1 1 0x8
      - series: 'up{job="anaume", instance="blip"}'
        values: 1 1 0 1x7
      - series: 'up{job="node", instance="other"}'
        values: 0x10
    alert_rule_test:
      - {eval_time: 2m, alertname: AnaumeGatewayDown, exp_alerts: []}
      - eval_time: 3m
        alertname: AnaumeGatewayDown
        exp_alerts:
          - exp_labels: {job: anaume, instance: down, severity: critical}
            exp_annotations:
              summary: down does not answer scrapes. It is down, or it refuses the key of Prometheus.

  # A model server that stays down fires, but not one that restarts.
  - interval: 1m
    input_series:
      - series: 'anaume_model_up{job="anaume", instance="down"}'
        values: 1 1 0x8
      - series: 'anaume_model_up{job="anaume", instance="blip"}'
        values: 1 1 0 1x7
    alert_rule_test:
      - {eval_time: 2m, alertname: AnaumeModelServerDown, exp_alerts: []}
      - eval_time: 3m
        alertname: AnaumeModelServerDown
        exp_alerts:
          - exp_labels: {job: anaume, instance: down, severity: critical}
            exp_annotations:
              summary: The model server of down is down. Its log has the cause.

  # Failing health checks fire, unless they are few or the model server is down.
  - interval: 1m
    input_series:
      - series: 'anaume_gateway_requests_total{job="anaume", instance="sick", route="/ping", status="503"}'
        values: 0+6x10
      - series: 'anaume_gateway_requests_total{job="anaume", instance="sick", route="/", status="200"}'
        values: 0+60x10
      - series: 'anaume_model_up{job="anaume", instance="sick"}'
        values: 1x10
      - series: 'anaume_gateway_requests_total{job="anaume", instance="down", route="/ping", status="503"}'
        values: 0+6x10
      - series: 'anaume_model_up{job="anaume", instance="down"}'
        values: 0x10
      - series: 'anaume_gateway_requests_total{job="anaume", instance="well", route="/ping", status="503"}'
        values: 0+1x10
      - series: 'anaume_gateway_requests_total{job="anaume", instance="well", route="/ping", status="200"}'
        values: 0+5x10
    alert_rule_test:
      - {eval_time: 2m, alertname: AnaumeUnavailable, exp_alerts: []}
      - eval_time: 5m
        alertname: AnaumeUnavailable
        exp_alerts:
          - exp_labels: {job: anaume, instance: sick, severity: critical}
            exp_annotations:
              summary: sick answers 503 although its model server is up. Check that its model is loaded.

  # Two restarts fire, but not one.
  - interval: 1m
    input_series:
      - series: 'anaume_model_process_start_time_seconds{job="anaume", instance="twice"}'
        values: 1 1 stale 200 200 300x25
      - series: 'anaume_model_process_start_time_seconds{job="anaume", instance="once"}'
        values: 1 1 stale 200x27
    alert_rule_test:
      - {eval_time: 4m, alertname: AnaumeModelServerRestarting, exp_alerts: []}
      - eval_time: 6m
        alertname: AnaumeModelServerRestarting
        exp_alerts:
          - exp_labels: {job: anaume, instance: twice, severity: warning}
            exp_annotations:
              summary: The model server of twice keeps restarting. Check its memory limit.
      - {eval_time: 25m, alertname: AnaumeModelServerRestarting, exp_alerts: []}

  # The first error fires, and so does a later one, but not old errors on a new target.
  - interval: 1m
    input_series:
      - series: 'up{job="anaume", instance="first"}'
        values: 1x20
      - series: 'anaume_gateway_requests_total{job="anaume", instance="first", route="/invocations", status="500"}'
        values: _x7 1x13
      - series: 'up{job="anaume", instance="later"}'
        values: 1x20
      - series: 'anaume_gateway_requests_total{job="anaume", instance="later", route="/invocations", status="500"}'
        values: 3x6 4x13
      - series: 'up{job="anaume", instance="new"}'
        values: _x7 1x13
      - series: 'anaume_gateway_requests_total{job="anaume", instance="new", route="/invocations", status="500"}'
        values: _x7 9x13
    alert_rule_test:
      - {eval_time: 6m, alertname: AnaumeInternalErrors, exp_alerts: []}
      - eval_time: 8m
        alertname: AnaumeInternalErrors
        exp_alerts:
          - exp_labels: {job: anaume, instance: first, severity: warning}
            exp_annotations:
              summary: first answered 500. Its log has the error under the request's id.
          - exp_labels: {job: anaume, instance: later, severity: warning}
            exp_annotations:
              summary: later answered 500. Its log has the error under the request's id.
      - {eval_time: 15m, alertname: AnaumeInternalErrors, exp_alerts: []}

  # 429s alone stay under 1%, and 504s take the share over it after ten minutes.
  - interval: 1m
    input_series:
      - series: 'anaume_gateway_caller_requests_total{job="anaume", instance="a", caller="search", status="200"}'
        values: 0+1000x20
      - series: 'anaume_gateway_caller_requests_total{job="anaume", instance="a", caller="search", status="429"}'
        values: 0+8x20
      - series: 'anaume_gateway_caller_requests_total{job="anaume", instance="a", caller="search", status="504"}'
        values: 0x10 8+8x9
    alert_rule_test:
      - {eval_time: 10m, alertname: AnaumeOverloaded, exp_alerts: []}
      - {eval_time: 14m, alertname: AnaumeOverloaded, exp_alerts: []}
      - eval_time: 18m
        alertname: AnaumeOverloaded
        exp_alerts:
          - exp_labels: {job: anaume, severity: warning}
            exp_annotations:
              summary: Over 1% of requests get 429 or 504. Add capacity, unless one caller is the cause.

  # A named caller that is often refused fires, but not one that seldom is.
  - interval: 1m
    input_series:
      - series: 'anaume_gateway_caller_requests_total{job="anaume", instance="a", caller="bulk", status="200"}'
        values: 0+100x20
      - series: 'anaume_gateway_caller_requests_total{job="anaume", instance="a", caller="bulk", status="429"}'
        values: 0+20x20
      - series: 'anaume_gateway_caller_requests_total{job="anaume", instance="a", caller="search", status="200"}'
        values: 0+1000x20
      - series: 'anaume_gateway_caller_requests_total{job="anaume", instance="a", caller="search", status="429"}'
        values: 0+50x20
      - series: 'anaume_gateway_caller_requests_total{job="anaume", instance="a", caller="(unnamed)", status="429"}'
        values: 0+50x20
    alert_rule_test:
      - {eval_time: 10m, alertname: AnaumeCallerRefused, exp_alerts: []}
      - eval_time: 18m
        alertname: AnaumeCallerRefused
        exp_alerts:
          - exp_labels: {job: anaume, caller: bulk, severity: info}
            exp_annotations:
              summary: Over 10% of the requests of bulk get 429. It should send less, or get more weight.

  # A rare task that often times out fires, although the service as a whole is not overloaded.
  - interval: 1m
    input_series:
      - series: 'anaume_gateway_caller_requests_total{job="anaume", instance="a", task="fill", status="200"}'
        values: 0+10000x20
      - series: 'anaume_gateway_caller_requests_total{job="anaume", instance="a", task="fill", status="429"}'
        values: 0+20x20
      - series: 'anaume_gateway_caller_requests_total{job="anaume", instance="a", task="score", status="200"}'
        values: 0+10x20
      - series: 'anaume_gateway_caller_requests_total{job="anaume", instance="a", task="score", status="504"}'
        values: 0+5x20
      - series: 'anaume_gateway_caller_requests_total{job="anaume", instance="a", task="none", status="429"}'
        values: 0+5x20
    alert_rule_test:
      - {eval_time: 10m, alertname: AnaumeTaskRefused, exp_alerts: []}
      - {eval_time: 18m, alertname: AnaumeOverloaded, exp_alerts: []}
      - eval_time: 18m
        alertname: AnaumeTaskRefused
        exp_alerts:
          - exp_labels: {job: anaume, task: score, severity: info}
            exp_annotations:
              summary: Over 10% of score requests get 429 or 504. Add capacity, or send shorter texts.

  # A lasting backlog fires, but not a burst.
  - interval: 1m
    input_series:
      - series: 'anaume_model_backlog_seconds{job="anaume", instance="busy"}'
        values: 30x15
      - series: 'anaume_model_backlog_seconds{job="anaume", instance="burst"}'
        values: 0x8 50x2 0x4
    alert_rule_test:
      - {eval_time: 9m, alertname: AnaumeBacklogHigh, exp_alerts: []}
      - eval_time: 11m
        alertname: AnaumeBacklogHigh
        exp_alerts:
          - exp_labels: {job: anaume, instance: busy, severity: warning}
            exp_annotations:
              summary: busy has over 20 s of work waiting. Add capacity, or move bulk work to batch jobs.

  # It fires when 5% of requests wait long, but not when 0.5% do.
  - interval: 1m
    input_series:
      - series: 'anaume_model_queue_seconds_bucket{job="anaume", instance="slow", le="2.5"}'
        values: 0+950x15
      - series: 'anaume_model_queue_seconds_bucket{job="anaume", instance="slow", le="5.0"}'
        values: 0+1000x15
      - series: 'anaume_model_queue_seconds_bucket{job="anaume", instance="slow", le="+Inf"}'
        values: 0+1000x15
      - series: 'anaume_model_queue_seconds_bucket{job="anaume", instance="fast", le="2.5"}'
        values: 0+995x15
      - series: 'anaume_model_queue_seconds_bucket{job="anaume", instance="fast", le="5.0"}'
        values: 0+1000x15
      - series: 'anaume_model_queue_seconds_bucket{job="anaume", instance="fast", le="+Inf"}'
        values: 0+1000x15
    alert_rule_test:
      - {eval_time: 9m, alertname: AnaumeQueueSlow, exp_alerts: []}
      - eval_time: 13m
        alertname: AnaumeQueueSlow
        exp_alerts:
          - exp_labels: {job: anaume, instance: slow, severity: warning}
            exp_annotations:
              summary: Over 1% of requests to slow wait over 2.5 s for the model. Add capacity.

  # It fires for the host that could not use its chip, and not for the one that could.
  - interval: 1m
    input_series:
      - series: 'anaume_model_cpu_fallbacks{job="anaume", instance="slow"}'
        values: 1x2 0x2
      - series: 'anaume_model_cpu_fallbacks{job="anaume", instance="fast"}'
        values: 0x5
    alert_rule_test:
      - eval_time: 4m
        alertname: AnaumeFellBackToCpu
        exp_alerts: []
      - eval_time: 1m
        alertname: AnaumeFellBackToCpu
        exp_alerts:
          - exp_labels: {job: anaume, instance: slow, severity: critical}
            exp_annotations:
              summary: slow runs an Inferentia model on its CPU. The field fallback in /info has the cause.
