"""The log and the metrics tell requests apart by task, model, tokens and error code."""

import json
import logging
import secrets
import socket
from concurrent.futures import as_completed

import pytest

from tests.support.forks import both_tiers
from tests.support.gated import TOKENS, gateway_in_thread, occupy, request
from tests.support.metrics import sample
from tests.support.services import free_port, wait_until
from tests.support.stores import make_store

FILL = {"text": "秘[MASK]"}
SCORE = {"task": "score", "text": "秘雨"}
SCORE_TOKENS = 2 * TOKENS


@pytest.fixture(scope="module")
def served(bundle, tmp_path_factory):
    store = make_store(tmp_path_factory.mktemp("store"), dict.fromkeys(["m/1", "m/2"], bundle("ipadic")))
    with both_tiers(store, ANAUME_CACHE_SIZE="0") as service:
        yield service


def logged(service, tier_count, route="/invocations", **options):
    """What each tier logs of one request, beyond what it logs of them all."""
    service.client.post(
        route, **options | {"headers": options.get("headers", {}) | {"x-request-id": (own := secrets.token_hex())}}
    )

    def lines():
        found = [json.loads(line) for line in service.output.splitlines() if own in line and line.endswith("}")]
        return len(found) == tier_count and found

    common = {"time", "level", "tier", "message", "method", "route", "ms", "request_id"}
    return [{name: value for name, value in line.items() if name not in common} for line in wait_until(lines)]


def answered(task, tokens, model="m:2", **more):
    return {"status": 200, "task": task, "model": model, "tokens": tokens, **more}


def refused(task, model="m:2", status=422, code="invalid_request", **more):
    return {
        name: value
        for name, value in {"status": status, "code": code, "task": task, "model": model, **more}.items()
        if value
    }


@pytest.mark.parametrize(
    ("route", "body", "fields"),
    [
        ("/invocations", FILL, answered("fill", TOKENS)),
        ("/invocations", SCORE | {"model": "m:1"}, answered("score", SCORE_TOKENS, "m:1")),
        ("/invocations", [FILL, SCORE | {"model": "m:1"}], answered("mixed", TOKENS + SCORE_TOKENS, "mixed")),
        ("/invocations?return_errors=true", [FILL, {"text": "秘"}], answered("fill", TOKENS, failed_items=1)),
        ("/invocations", {"inputs": FILL["text"]}, answered("fill", TOKENS)),
        ("/predictions/m/1", {"text": FILL["text"]}, answered("fill", TOKENS, "m:1")),
        ("/invocations", SCORE | {"秘": 1, "model": "m:1"}, refused("score", "m:1")),
        ("/invocations", [{"text": 1}, SCORE], refused("mixed")),
        ("/invocations", [FILL, {"text": "秘"}], refused("fill", tokens=TOKENS)),
        ("/invocations", FILL | {"task": "秘"}, refused(None)),
        ("/invocations", SCORE | {"model": "秘"}, refused("score", None, 404, "unknown_model")),
        ("/tokenize", {"text": "秘"}, {"status": 200, "model": "m:2"}),
    ],
)
def test_both_tiers_log_what_a_request_was(served, route, body, fields):
    assert logged(served, 2, route, json=body) == [fields] * 2
    assert "秘" not in served.output + served.client.get("/metrics").text


def test_the_gateway_logs_the_code_of_its_own_refusals(served):
    assert logged(served, 1, json=FILL, headers={"x-request-timeout": "soon"}) == [refused(None, None)]
    assert logged(served, 1, "/秘") == [refused(None, None, 404, "not_found")]


def test_records_are_logged_as_one_request_at_the_gateway(served):
    content = "\n".join([json.dumps(FILL), "{", json.dumps(SCORE)])
    lines = logged(served, 2, content=content, headers={"content-type": "application/jsonlines"})
    assert answered("mixed", TOKENS + SCORE_TOKENS, failed_items=1) in lines


def test_an_array_counts_once_as_a_request_and_by_task_as_answers(served):
    wanted = {
        ("anaume_gateway_caller_requests_total", "mixed"): 1,
        ("anaume_gateway_caller_requests_total", None): 1,
        ("anaume_gateway_request_seconds_count", "mixed"): 1,
        ("anaume_model_requests_total", "mixed"): 1,
        ("anaume_model_answers_total", "fill"): 2,
        ("anaume_model_answers_total", None): 3,
        ("anaume_model_task_tokens_total", "score"): SCORE_TOKENS,
        ("anaume_model_task_tokens_total", None): 2 * TOKENS + SCORE_TOKENS,
        ("anaume_model_caller_tokens_total", None): 2 * TOKENS + SCORE_TOKENS,
    }

    def counts():
        return [sample(served, name, **({"task": task} if task else {})) for name, task in wanted]

    before = counts()
    logged(served, 2, json=[FILL, request(), SCORE])
    assert [now - then for now, then in zip(counts(), before, strict=True)] == list(wanted.values())


def test_a_cached_answer_reads_no_tokens(service):
    assert [logged(service, 2, json=SCORE | {"top_k": 7})[0]["tokens"] for _ in range(2)] == [SCORE_TOKENS, 0]


def test_refusals_for_load_keep_their_task_even_if_the_gateway_repeats_them(tiers, caplog):
    model, gateway = tiers(queue_tokens=TOKENS, tokens_a_second=1)
    with caplog.at_level(logging.INFO):
        occupy(model, gateway)
        # Only a refusal can return. Before the first one, a request would be admitted, and wait for the backend.
        next(as_completed([gateway.later(request()) for _ in range(8)]))
        assert gateway.post(SCORE).status_code == 429

        def count(tier):
            return sample(gateway, f"anaume_{tier}_requests_total", status="429", task="score")

        wait_until(lambda: [gateway.post(SCORE) for _ in range(5)] and count("gateway") > count("model") > 0)
    assert not sample(gateway, "anaume_gateway_requests_total", status="429", task="none")
    assert not [each for each in caplog.records if getattr(each, "fields", {}).get("status") == 429]


def test_a_request_that_the_model_server_never_answers_has_its_task():
    with (
        socket.create_server(("127.0.0.1", port := free_port())) as silent,
        gateway_in_thread(f"http://127.0.0.1:{port}/inferences", ANAUME_REQUEST_TIMEOUT="1") as gateway,
    ):
        assert gateway.client.post("/invocations", json=SCORE).status_code == 504
        silent.close()  # Or the gateway would wait for its metrics too.
        assert sample(gateway, "anaume_gateway_requests_total", status="504", task="score") == 1
    with gateway_in_thread(f"http://127.0.0.1:{free_port()}/inferences") as alone:
        bodies = {
            "fill": {"text": '"task": "score" [MASK]'},
            "rank": {"texts": ["a"], "task": "rank"},
            "mixed": [FILL, SCORE],
        }
        for task, body in bodies.items():
            alone.client.post("/invocations", json=body)
            assert sample(alone, "anaume_gateway_requests_total", status="503", task=task) == 1
