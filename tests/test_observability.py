import http.client
import http.server
import json
import re
import select
import threading
from pathlib import Path

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.forks import both_tiers
from tests.support.metrics import sample
from tests.support.services import serving, wait_until

REQUEST = {"text": "秘密の[MASK]"}


def test_counts_are_right_across_workers_and_their_deaths(bundle):
    with both_tiers(bundle("ipadic"), NUM_WORKER="3", ANAUME_CACHE_SIZE="0") as service:

        def workers():
            return service.family()[1:]

        def send_through_each_worker():
            wait_until(lambda: len(workers()) == 3)
            for worker in workers():
                others = [other for other in workers() if other != worker]
                for other in others:
                    other.suspend()
                for _ in range(20):
                    with httpx.Client(trust_env=False, verify=False, timeout=60) as client:
                        assert client.post(f"{service.url}/invocations", json=REQUEST).status_code == 200
                for other in others:
                    other.resume()

        def answered(tier, route):
            return sample(service, f"anaume_{tier}_requests_total", route=route, status="200")

        send_through_each_worker()
        # A worker counts a request just after answering it, and may have been suspended in between.
        wait_until(lambda: answered("gateway", "/invocations") >= 60)
        assert [answered("gateway", "/invocations") for _ in range(10)] == [60] * 10
        (folder,) = {Path(file.path).parent for file in workers()[0].open_files() if file.path.endswith(".db")}
        files = set(folder.iterdir())
        dead = workers()
        for worker in dead:
            worker.kill()
        wait_until(lambda: not set(dead) & set(workers()))
        send_through_each_worker()
        wait_until(lambda: answered("gateway", "/invocations") >= 120)
        assert (answered("gateway", "/invocations"), answered("model", "/inferences")) == (120, 120)
        assert set(folder.iterdir()) == files
        for name in ("queue_seconds", "batch_seconds", "batch_tokens", "batch_fill_ratio"):
            assert sample(service, f"anaume_model_{name}_count") == 120
        assert sample(service, "anaume_gateway_request_seconds_count", route="/invocations") == 120
        service.stop()
        assert not folder.exists()


def test_logs_are_json_with_one_request_id_and_no_secrets(bundle):
    with serving(bundle("ipadic"), ANAUME_API_KEYS="sesame", LOG_LEVEL="debug") as service:
        headers = {"x-api-key": "sesame", "x-request-id": "mine"}
        response = service.client.post("/invocations?q=秘密", json=REQUEST, headers=headers)
        service.client.post("/invocations", json=REQUEST | {"秘密": 1}, headers={"x-api-key": "sesame"})
        service.client.get("/秘密", headers={"x-api-key": "sesame-wrong"})
        service.stop()
        output = service.output
    assert re.fullmatch(r"tokenize;dur=[\d.]+, queue;dur=[\d.]+, model;dur=[\d.]+", response.headers["server-timing"])
    lines = [line for line in output.splitlines() if line and not line.startswith(("anaume is ready", "  curl"))]
    mine = [record for record in map(json.loads, lines) if record.get("request_id") == "mine"]
    assert {(record["tier"], record["status"]) for record in mine} == {("gateway", 200), ("model-server", 200)}
    assert not re.search("秘密|%E7%A7%98|sesame", output)
    assert not [record for record in map(json.loads, lines) if record["level"] in ("warning", "error")]


def test_one_trace_spans_both_tiers(bundle):
    spans = []

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            spans.extend(s for each in export.resource_spans for scope in each.scope_spans for s in scope.spans)
            self.send_response(200)
            self.end_headers()

    trace_id = "0af7651916cd43dd8448eb211c80319c"
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{collector.server_port}"
        with both_tiers(bundle("ipadic"), OTEL_EXPORTER_OTLP_ENDPOINT=endpoint) as service:
            service.client.post("/invocations", json=REQUEST, headers={"traceparent": f"00-{trace_id}-{'1' * 16}-01"})
            service.stop()  # Each tier sends its last spans as it drains.
            service.model_server.stop()
        collector.shutdown()
    by_name = {span.name: span for span in spans if span.trace_id.hex() == trace_id}
    assert by_name["POST /inferences"].parent_span_id == by_name["POST /invocations"].span_id


def test_idle_connections_outlive_the_servers_defaults(service):
    """Gunicorn's default would close this one after 2 s and uvicorn's after 5, well before a load balancer does."""
    connections = [http.client.HTTPConnection("127.0.0.1", port) for port in (service.port, service.model_server.port)]
    for connection in connections:
        connection.request("GET", "/")
        connection.getresponse().read()
    closed, _, _ = select.select([connection.sock for connection in connections], [], [], 6)
    assert not closed
