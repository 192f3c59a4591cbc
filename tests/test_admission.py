"""What is admitted and what is refused, through a real gateway. Tests set the speed that the model seems to have."""

import http.client
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from anaume.limits import LARGE_BODY_BYTES
from tests.support.gated import TOKENS, occupy, request, set_speed
from tests.support.reference import assert_error
from tests.support.services import wait_until

KEYS = 'keys = {flood.key = "flood", calm.key = "calm", vip = {key = "vip", weight = 3}}'


@pytest.fixture
def slow(tiers, tmp_path):
    """Its deadline is 100 s."""

    def start(tokens_a_second=40, **options):
        (keys := tmp_path / "keys.toml").write_text(KEYS)
        env = {"ANAUME_KEYS_FILE": str(keys), "ANAUME_REQUEST_TIMEOUT": "100"}
        model, gateway = tiers(env, **{"request_timeout": 100, "hang_timeout": 100, "batch_tokens": 32} | options)
        set_speed(model, tokens_a_second)
        return model, gateway

    return start


def array(tokens):
    return [request()] * (tokens // TOKENS)


def queue(model, gateway, body, key="key"):
    """Returns once it is admitted. The backend must be held."""
    before = model.queue.loads.tokens
    call = gateway.later(body, key)
    wait_until(lambda: model.queue.loads.tokens > before or call.done())
    assert not call.done(), call.result().text
    return call


def hold_array(model, gateway, tokens, key="key"):
    """Unlike a held short request, it leaves no trace in later forecasts, however long the test takes."""
    model.backend.hold()
    return queue(model, gateway, array(tokens), key)


def advised_items(response):
    return int(re.search(r"about ([\d,]+) of its", response.json()["error"])[1].replace(",", ""))


def gauge(gateway, name):
    return float(re.search(rf"^anaume_model_{name} (.*)", gateway.client.get("/metrics").text, re.MULTILINE)[1])


def test_what_can_never_finish_is_refused_with_a_size_that_fits(slow):
    model, gateway = slow()
    refused = gateway.post(array(8_000))
    assert_error(refused, 422, "limit_exceeded", "8,000 tokens", "200.0 s", "deadline is 100 s")
    assert model.backend.texts_run == 0
    assert 500 <= advised_items(refused) < 1_000
    assert gateway.post([request()] * advised_items(refused)).status_code == 200


def test_the_speed_is_measured_before_a_huge_first_array_is_judged(tiers):
    model, gateway = tiers(request_timeout=8, batch_tokens=32)
    model.backend.fault = lambda output: model.stuck.wait(0.05) or output  # At most 640 tokens a second.
    assert_error(gateway.post([request("雨。" * 20)] * 1_000), 422, "limit_exceeded", "would fit")
    assert len(model.backend.batches) < 20


def test_text_that_is_slow_to_tokenize_is_refused_although_it_has_few_tokens(slow):
    model, gateway = slow(10**9, request_timeout=4)
    refused = gateway.post([{"text": "a" * 49_000 + f"[MASK]{number}"} for number in range(120)])
    assert_error(refused, 422, "limit_exceeded", "split into tokens", "of its 120 items would fit")
    assert model.backend.texts_run == 0


@pytest.mark.parametrize("route", ["/invocations", "/tokenize"])
def test_long_texts_that_would_wait_too_long_to_be_tokenized_are_refused(slow, route):
    _, gateway = slow(10**9, request_timeout=4)
    with ThreadPoolExecutor(40) as pool:
        bodies = ({"text": "a" * 49_000 + f"[MASK]{number}"} for number in range(40))
        responses = list(pool.map(lambda body: gateway.client.post(route, json=body), bodies))
    assert any(each.status_code == 200 for each in responses)
    assert any("waiting to be split into tokens" in each.text for each in responses if each.status_code == 429)


def test_cached_answers_cost_nothing(slow):
    model, gateway = slow(10**6, cache_size=5_000)
    texts = [request(number) for number in range(1_000)]
    assert gateway.post(texts).status_code == 200
    set_speed(model, 1)
    assert gateway.post([*texts, request("海")]).status_code == 200
    assert_error(gateway.post([each | {"top_k": 2} for each in texts]), 422, "limit_exceeded")


def test_what_cannot_finish_beside_the_queue_gets_a_true_retry_after(slow):
    model, gateway = slow()
    calls = [hold_array(model, gateway, 2_804)]
    assert (gauge(gateway, "queue_tokens"), gauge(gateway, "backlog_seconds")) == (2_804, pytest.approx(70.1))
    refused = gateway.post(array(2_800))
    assert_error(refused, 429, "overloaded", "2,800 tokens", "would fit")
    assert int(refused.headers["retry-after"]) == 71
    calls += [queue(model, gateway, [request()] * advised_items(refused)), queue(model, gateway, request())]
    model.backend.open.set()
    assert {call.result().status_code for call in calls} == {200}
    assert gauge(gateway, "queue_tokens") == 0
    wait_until(lambda: gateway.post(array(2_800)).status_code == 200, 10)  # The gateway repeats a refusal for 2 s.


def test_arrays_that_fill_their_queue_leave_room_for_short_requests(slow):
    model, gateway = slow(10**6, queue_tokens=256)
    calls = [occupy(model, gateway), *(queue(model, gateway, array(400)) for _ in range(8))]
    assert_error(gateway.post(array(400)), 429, "overloaded")
    calls += [queue(model, gateway, request()) for _ in range(20)]
    model.backend.open.set()
    assert {call.result().status_code for call in calls} == {200}


def test_a_full_queue_refuses_the_caller_that_filled_it_and_no_other(slow):
    model, gateway = slow(queue_tokens=16 * TOKENS)
    calls = [occupy(model, gateway), *(queue(model, gateway, request(), "flood") for _ in range(15))]
    assert_error(gateway.post(request(), "flood"), 429, "overloaded")
    calls += [queue(model, gateway, request(), "calm") for _ in range(4)]
    calls += [queue(model, gateway, request(), "vip") for _ in range(8)]
    # Weights of 1, 1, 1 and 3 now share the room.
    assert [gateway.post(request(), key).status_code for key in ("calm", "vip")] == [429, 429]
    model.backend.open.set()
    assert {call.result().status_code for call in calls} == {200}


def test_the_gateway_repeats_a_refusal_for_that_caller_and_model_only(slow):
    model, gateway = slow(1, queue_tokens=8 * TOKENS)
    calls = [occupy(model, gateway), *(queue(model, gateway, request(), "flood") for _ in range(7))]

    def refusals(name):
        text = gateway.client.get("/metrics").text
        return sum(map(float, re.findall(rf'^anaume_{name}_total{{.*status="429"}} (.*)', text, re.MULTILINE)))

    with closing(http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=30)) as connection:
        answered = []

        def post(body, key="flood"):
            connection.request("POST", "/invocations", json.dumps(body), {"x-api-key": key})
            answered.append(response := connection.getresponse())
            return response, json.load(response)

        def early_refusal():
            answer = post(request())
            return refusals("model_requests") < len(answered) and answer

        connection.connect()
        sock = connection.sock
        response, error = wait_until(early_refusal, 10)
        assert (response.status, error["code"]) == (429, "overloaded")
        assert error["request_id"] == response.headers["x-request-id"]
        assert response.headers["retry-after"] == answered[0].headers["retry-after"] != "1"
        assert refusals("gateway_requests") == refusals("gateway_caller_requests") == len(answered)
        # Only the model server can give these answers.
        assert post(request() | {"model": "absent"})[0].status == 404
        assert post({"text": "no mask"}, "calm")[0].status == 422
        assert connection.sock is sock
    model.backend.open.set()
    assert {call.result().status_code for call in calls} == {200}


def test_the_refusal_of_an_array_is_not_repeated_for_one_long_text(slow):
    model, gateway = slow()
    calls = [occupy(model, gateway), queue(model, gateway, array(2_800))]
    assert_error(gateway.post([request() | {"top_k": 5}] * 700), 429, "overloaded")
    calls.append(queue(model, gateway, request("雨。" * (LARGE_BODY_BYTES // 4))))
    model.backend.open.set()
    assert {call.result().status_code for call in calls} == {200}


def test_a_refused_light_caller_has_the_next_turn(slow):
    model, gateway = slow()
    first = hold_array(model, gateway, 3_000, "flood")
    assert_error(gateway.post(array(2_000), "calm"), 429, "overloaded")
    model.backend.open.set()
    assert first.result().status_code == 200
    assert [gateway.post(array(2_400), key).status_code for key in ("flood", "calm", "flood")] == [429, 200, 200]


def test_what_has_become_hopeless_is_dropped_before_its_deadline_and_the_rest_go_on(slow):
    model, gateway = slow(100)
    occupy(model, gateway)
    large, small = queue(model, gateway, array(3_600)), queue(model, gateway, array(2_000))
    set_speed(model, 40)
    assert_error(large.result(), 429, "overloaded", "too busy")
    model.backend.open.set()
    assert (small.result().status_code, model.backend.texts_run) == (200, 501)


def test_records_that_cannot_all_be_done_are_refused_before_the_deadline(tiers):
    model, gateway = tiers({"ANAUME_REQUEST_TIMEOUT": "10"}, batch_tokens=32)
    model.backend.fault = lambda output: model.stuck.wait(0.05) or output
    lines = (json.dumps(request()) + "\n") * 20_000
    response = gateway.client.post("/invocations", content=lines, headers={"content-type": "application/jsonlines"})
    assert_error(response, 422, "limit_exceeded", "20,000 records", "would fit")


def test_a_transform_job_gives_an_array_an_hour_on_both_tiers(tiers):
    env = {"SAGEMAKER_BATCH": "true", "ANAUME_REQUEST_TIMEOUT": "0.001"}
    model, gateway = tiers(env, SAGEMAKER_BATCH=True, request_timeout=0.001)
    set_speed(model, 1)
    assert len(gateway.post(array(2_000)).json()) == 500
    refused = gateway.post(array(4_000))  # In a transform job, an error takes the place of its record's answer.
    assert (refused.status_code, refused.json()["code"]) == (200, "limit_exceeded")
    assert "4,000.0 s of work, and its deadline is 3600 s" in refused.json()["error"]
