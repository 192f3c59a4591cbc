"""A metrics port, with TorchServe's names beside anaume's own."""

import socket
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from types import SimpleNamespace

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from anaume.http.app import create_side_app

_BY_MODEL = {
    "anaume_model_answers_total": ("ts_inference_requests_total", 1),
    "anaume_model_answer_seconds_total": ("ts_inference_latency_microseconds", 1e6),
    "anaume_model_answer_queue_seconds_total": ("ts_queue_latency_microseconds", 1e6),
}


def create_app(scrape: Callable[[], Awaitable[bytes]]) -> FastAPI:
    app = create_side_app(lambda _: None)

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        families = list(text_string_to_metric_families((await scrape()).decode()))
        families += list(_translate(families))
        wanted = request.query_params.getlist("name[]")
        for family in families:
            # This port asks for no key, so it must not say who the callers are.
            family.samples = [
                each for each in family.samples if "caller" not in each.labels and (not wanted or each.name in wanted)
            ]
        kept = SimpleNamespace(collect=lambda: [family for family in families if family.samples])
        return Response(generate_latest(kept), media_type=CONTENT_TYPE_LATEST)

    return app


def _translate(families: list[Metric]) -> Iterator[Metric]:
    """Untyped, because the client library would add "_total" to a counter's name."""
    host, samples = socket.gethostname(), [sample for family in families for sample in family.samples]
    for ours, (theirs, scale) in _BY_MODEL.items():
        yield (metric := Metric(theirs, f"From {ours}.", "untyped"))
        totals = defaultdict[tuple[str, str], float](float)  # Over the tasks, which TorchServe has no label for.
        for sample in (sample for sample in samples if sample.name == ours):
            version = "default" if sample.labels.get("by_default") == "true" else sample.labels["version"]
            totals[sample.labels["model"], version] += sample.value
        for (name, version), total in totals.items():
            metric.add_sample(theirs, {"model_name": name, "model_version": version, "hostname": host}, total * scale)
    by_class: Counter[str] = Counter()
    for sample in (sample for sample in samples if sample.name == "anaume_gateway_requests_total"):
        by_class[sample.labels["status"][0]] += int(sample.value)
    for digit in "245":
        yield (metric := Metric(f"Requests{digit}XX", "From anaume_gateway_requests_total.", "untyped"))
        metric.add_sample(metric.name, {"Level": "Host", "Hostname": host}, by_class[digit])
