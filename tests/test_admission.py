"""How refusals and deadlines reach a caller through the gateway. The rule itself is tested with the scheduler."""

import json
import re
from contextlib import closing
from http.client import HTTPConnection

import pytest

import anaume
from anaume.errors import Overloaded
from tests.support.gated import TOKENS, occupy, request
from tests.support.reference import assert_error
from tests.support.services import wait_until

JSON_LINES = {"content-type": "application/jsonlines"}


def total(gateway, series):
    return sum(map(float, re.findall(rf"^anaume_{series} (.*)", gateway.client.get("/metrics").text, re.MULTILINE)))


def test_the_gateway_repeats_a_refusal_for_that_callers_like_requests_only(tiers, tmp_path):
    (keys := tmp_path / "keys.toml").write_text('keys.calm.key = "calm"')
    model, gateway = tiers({"ANAUME_KEYS_FILE": str(keys)}, tokens_a_second=2, queue_tokens=8 * TOKENS)
    calls = [occupy(model, gateway), *(gateway.later(request()) for _ in range(7))]
    wait_until(lambda: model.queue.tokens == 8 * TOKENS)
    assert (total(gateway, "model_queue_tokens"), total(gateway, "model_backlog_seconds")) == (32, 16)
    refusals = [gateway.post(request()) for _ in range(20)]
    for response in refusals:
        assert_error(response, 429, "overloaded")
        assert response.headers["retry-after"] == "8"
    assert 20 == total(gateway, 'gateway_requests.*"429".*}') > 2 * total(gateway, 'model_requests.*"429".*}')
    # Only the model server can give these answers.
    assert gateway.post(request() | {"model": "absent"}).status_code == 404
    assert gateway.post({"text": "This has no mask."}, "calm").status_code == 422
    model.backend.open.set()
    assert {call.result().status_code for call in calls} == {200}


def test_a_callers_own_timeout_gets_a_refusal_and_never_an_error_of_the_service(tiers):
    model, gateway = tiers(tokens_a_second=100)
    assert_error(gateway.post([request()] * 50, **{"x-request-timeout": "0.3"}), 422, "limit_exceeded", "is 0.3 s")
    assert model.backend.texts_run == 0
    occupy(model, gateway)
    assert_error(gateway.post(request(), **{"x-request-timeout": "0.3"}), 429, "overloaded")
    with anaume.Client(gateway.url, api_key="key", timeout=0.3) as client, pytest.raises(anaume.ServiceError) as raised:
        client.fill("雨[MASK]")
    assert raised.value.code in ("overloaded", "deadline_exceeded")
    assert "running" not in str(raised.value)
    assert total(gateway, 'gateway_requests.*status="5..".*}') == 0


@pytest.mark.parametrize("value", ["0", "-1", "soon", "nan", "300ms"])
def test_a_bad_timeout_is_named(service, value):
    response = service.client.post("/invocations", json=request(), headers={"x-request-timeout": value})
    assert_error(response, 422, "invalid_request", "X-Request-Timeout")


def test_a_longer_timeout_than_the_services_changes_nothing(tiers):
    model, gateway = tiers({"ANAUME_REQUEST_TIMEOUT": "0.3"})
    occupy(model, gateway)
    assert_error(gateway.post([request()] * 2, **{"x-request-timeout": "99"}), 504, "deadline_exceeded", "0.3 s")


def test_an_array_gets_an_error_for_each_item_if_it_asks(service):
    body = [request(), {"text": "雨"}, request() | {"model": "absent"}]
    response = service.client.post("/invocations?return_errors=true", json=body)
    assert [each.get("code") for each in response.json()] == [None, "invalid_request", "unknown_model"]
    assert response.json()[1]["request_id"] == response.headers["x-request-id"]
    assert_error(service.client.post("/invocations?return_errors=maybe", json=body), 422, "invalid_request", "true")


def test_records_and_the_clients_items_travel_in_chunks_however_many_are_bad(tiers):
    _, gateway = tiers()
    records = [request(), {"text": "雨"}, {"inputs": "雨[MASK]"}] * 100
    lines = gateway.client.post("/invocations", content="\n".join(map(json.dumps, records)), headers=JSON_LINES).text
    assert ['"error"' in line for line in lines.splitlines()] == [False, True, False] * 100
    with anaume.Client(gateway.url, api_key="key") as client:
        answers = client.fill_many(["雨[MASK]", "雨"] * 100, return_errors=True)
    assert [isinstance(each, anaume.ServiceError) for each in answers] == [False, True] * 100
    assert total(gateway, 'model_requests_total{route="/inferences".*}') == 2


def test_a_record_that_can_never_finish_fails_alone(tiers):
    _, gateway = tiers(tokens_a_second=10)
    records = [request(), {"task": "score", "text": "雨。" * 30}, request()]
    lines = gateway.client.post("/invocations", content="\n".join(map(json.dumps, records)), headers=JSON_LINES).text
    assert [json.loads(line).get("code") for line in lines.splitlines()] == [None, "limit_exceeded", None]


def test_records_that_cannot_all_be_done_are_refused_before_the_deadline(tiers):
    model, gateway = tiers({"ANAUME_REQUEST_TIMEOUT": "10"})
    model.backend.fault = lambda output: model.stuck.wait(0.3) or output
    response = gateway.client.post("/invocations", content=(json.dumps(request()) + "\n") * 50_000, headers=JSON_LINES)
    assert_error(response, 422, "limit_exceeded", "50,000 records", "would fit")


def test_a_transform_job_that_cannot_finish_is_told_how_to_send_less(tiers, caplog):
    model, gateway = tiers({"SAGEMAKER_BATCH": "true"})
    body, advice = (json.dumps(request()) + "\n") * 50_000, ('BatchStrategy="SingleRecord"', "InvocationsTimeout")
    model.backend.hold()
    with closing(HTTPConnection("127.0.0.1", gateway.port)) as leaving:  # As SageMaker does at the job's own timeout.
        leaving.request("POST", "/invocations", body, JSON_LINES | {"x-api-key": "key"})
        assert model.backend.entered.wait(30)
    wait_until(lambda: all(each in caplog.text for each in advice))
    model.backend.fault = lambda output: model.stuck.wait(0.3) or output
    model.backend.open.set()
    response = gateway.client.post("/invocations", content=body, headers=JSON_LINES | {"X-Request-Timeout": "10"})
    assert_error(response, 422, "limit_exceeded", *advice)


def test_a_transform_job_gives_an_array_an_hour_on_both_tiers(tiers):
    env = {"SAGEMAKER_BATCH": "true", "ANAUME_REQUEST_TIMEOUT": "0.001"}
    _, gateway = tiers(env, tokens_a_second=1, SAGEMAKER_BATCH=True, request_timeout=0.001)
    refused = gateway.post([request()] * 1_000)  # In a transform job, an error takes the place of its record's answer.
    assert (refused.status_code, refused.json()["code"]) == (200, "limit_exceeded")
    assert "4,000.00 s of work, and its deadline is 3600 s" in refused.json()["error"]
    assert len(gateway.post([request()] * 500).json()) == 500


def test_chunks_shrink_until_they_fit_beside_the_queue(tiers):
    """Each call of more than ten items is refused, as it would be beside a heavy caller."""
    model, gateway = tiers()
    admit = model.queue.admit

    def admit_small(ticket, *others):
        if ticket.size > 10 * TOKENS:
            raise Overloaded(0)
        admit(ticket, *others)

    model.queue.admit = admit_small
    lines = gateway.client.post("/invocations", content=(json.dumps(request()) + "\n") * 25, headers=JSON_LINES).text
    assert ["labels" in json.loads(line) for line in lines.splitlines()] == [True] * 25
    with anaume.Client(gateway.url, api_key="key", retries=0) as client:
        assert len(client.fill_many(["雨[MASK]"] * 25)) == 25
