"""Queues, deadlines and broken backends, through a real gateway with keys on."""

import asyncio
import json
import socket
from contextlib import ExitStack, contextmanager

import aiohttp
import httpx
import numpy as np
import pytest

from tests.support.gated import TOKENS, occupy, request
from tests.support.reference import assert_error, assert_same, expected
from tests.support.services import wait_until


@contextmanager
def abandoned(gateway, body):
    data = json.dumps(body).encode()
    with socket.create_connection(("127.0.0.1", gateway.port)) as sock:
        sock.sendall(b"POST /invocations HTTP/1.1\r\nHost: test\r\nX-API-Key: key\r\n")
        sock.sendall(b"Content-Length: %d\r\n\r\n%b" % (len(data), data))
        yield


def test_what_arrives_meanwhile_forms_the_next_batch(tiers):
    model, gateway = tiers()
    calls = [occupy(model, gateway), *(gateway.later(request()) for _ in range(9))]
    wait_until(lambda: model.queue.tokens == 10 * TOKENS)
    assert_error(gateway.post({"text": "no mask"}), 422, "invalid_request")
    model.backend.open.set()
    assert {call.result().status_code for call in calls} == {200}
    assert [len(batch.wanted) for batch in model.backend.batches] == [1, 9]


def test_a_full_queue_refuses_and_still_pings(tiers):
    model, gateway = tiers(queue_tokens=8 * TOKENS)
    calls = [occupy(model, gateway), *(gateway.later(request()) for _ in range(7))]
    wait_until(lambda: model.queue.tokens == 8 * TOKENS)
    refused = gateway.post(request())
    assert_error(refused, 429, "overloaded")
    assert int(refused.headers["retry-after"]) >= 1
    assert gateway.status("/ping") == 200
    model.backend.open.set()
    assert {call.result().status_code for call in calls} == {200}
    assert (gateway.post(request()).status_code, model.queue.tokens) == (200, 0)


def test_work_whose_caller_left_never_reaches_the_model(tiers):
    model, gateway = tiers()
    first = occupy(model, gateway)
    for _ in range(3):  # Repeated cancellation must not strand the gateway's pool either.
        with ExitStack() as callers:
            for _ in range(40):
                callers.enter_context(abandoned(gateway, request()))
            wait_until(lambda: model.queue.tokens == 41 * TOKENS)
        wait_until(lambda: model.queue.tokens == TOKENS)
    model.backend.open.set()
    assert first.result().status_code == gateway.post(request()).status_code == 200
    assert model.backend.texts_run == 2


@pytest.mark.parametrize("fields", [{"joint": True}, {"targets": ["海。山。川", "山。海。川。雨"]}])
def test_a_request_of_many_passes_stops_when_its_caller_leaves(tiers, fields):
    model, gateway = tiers(batch_tokens=8)
    model.backend.hold()
    with abandoned(gateway, {"text": "[MASK]雨[MASK][MASK]"} | fields):
        assert model.backend.entered.wait(30)
    wait_until(lambda: model.queue.tokens == 0)
    model.backend.open.set()
    assert (gateway.post(request()).status_code, model.backend.texts_run) == (200, 2)


@pytest.mark.parametrize("tier", ["gateway", "model server"])
def test_work_past_its_deadline_never_reaches_the_model(tiers, tier):
    model, gateway = tiers({"ANAUME_REQUEST_TIMEOUT": "0.5"}) if tier == "gateway" else tiers(request_timeout=0.5)
    occupy(model, gateway)
    assert_error(gateway.post([request()] * 5), 504, "deadline_exceeded", "0.5 s")
    wait_until(lambda: model.queue.tokens == 0)
    model.backend.open.set()
    assert gateway.post(request()).status_code == 200
    assert model.backend.texts_run == 2


def test_an_array_larger_than_the_queue_is_fed_through_and_lets_others_by(tiers):
    model, gateway = tiers(queue_tokens=256, batch_tokens=32)
    model.backend.hold()
    array = gateway.later([request()] * 500)
    assert model.backend.entered.wait(30)
    short = gateway.later({"text": "雨[MASK][MASK]"})
    wait_until(lambda: model.queue.tokens == 2_000 + 5)
    model.backend.open.set()
    assert (short.result().status_code, len(array.result().json())) == (200, 500)
    assert [max(np.diff(batch.boundaries)) for batch in model.backend.batches[:3]] == [4, 5, 4]


@pytest.mark.anyio
async def test_a_burst_of_arrays_gets_right_answers_or_429(tiers, checkpoint):
    model, gateway = tiers(queue_tokens=256, batch_tokens=32)
    async with aiohttp.ClientSession(gateway.url, headers={"x-api-key": "key"}) as session:

        async def call(word):
            async with session.post("/invocations", json=[request(word)] * 20) as response:
                return word, response.status, await response.json()

        model.backend.hold()
        calls = [asyncio.create_task(call(word)) for word in "雨海山川" * 50]
        await next(asyncio.as_completed(calls))
        model.backend.open.set()
        results = await asyncio.gather(*calls)
    assert {status for _, status, _ in results} == {200, 429}
    for word, status, answers in results:
        for answer in answers if status == 200 else []:
            assert_same(answer, expected(checkpoint("ipadic"), request(word)["text"]))


def not_finite(output):
    return [each._replace(best=each.best * np.nan) for each in output]


@pytest.mark.parametrize("fault", [lambda _: 1 / 0, lambda output: output[1:]], ids=["raises", "short"])
def test_a_failing_backend_fails_only_its_own_batch(tiers, fault):
    model, gateway = tiers()
    faults = iter([fault])
    model.backend.fault = lambda output: next(faults, lambda same: same)(output)
    failing, following = occupy(model, gateway), gateway.later(request())
    wait_until(lambda: model.queue.tokens == 2 * TOKENS)
    model.backend.open.set()
    assert_error(failing.result(), 500, "inference_failed")
    assert following.result().status_code == gateway.status("/ping") == 200


def test_a_text_whose_scores_are_not_finite_fails_alone(tiers):
    model, gateway = tiers()
    expected, _ = gateway.post(request()).json(), gateway.post(request("鳥"))
    poison = model.backend.batches[-1].token_ids[1]
    # The whole batch is spoiled, as a row is when a NaN goes through attention.
    model.backend.fault = lambda output: not_finite(output) if poison in model.backend.batches[-1].token_ids else output
    occupy(model, gateway)
    calls = [gateway.later(request(word)) for word in "雨鳥雨"]
    wait_until(lambda: model.queue.tokens == 4 * TOKENS)
    model.backend.open.set()
    assert_error(calls[1].result(), 422, "not_finite", "ipadic:1")
    assert [call.result().json() for call in calls[::2]] == [expected] * 2
    assert max(len(batch.wanted) for batch in model.backend.batches) >= 3
    assert_error(gateway.post([request(), request("鳥")]), 422, "not_finite", "Array item 1")
    assert gateway.status("/ping") == 200


@pytest.mark.parametrize("fault", [lambda _: 1 / 0, not_finite], ids=["raises", "nan"])
def test_health_fails_while_the_backend_does_and_returns_without_traffic(tiers, fault):
    model, gateway = tiers()
    model.backend.fault = fault
    assert (gateway.post(request()).status_code, gateway.status("/ping")) == (500, 503)
    model.backend.fault = None
    wait_until(lambda: gateway.status("/ping") == 200)


def test_a_hung_backend_fails_its_callers_and_the_health_check(tiers):
    model, gateway = tiers(hang_timeout=0.5)
    for call in (occupy(model, gateway), gateway.later(request())):
        assert_error(call.result(), 503, "unavailable", "stuck")
    assert (gateway.status("/ping"), gateway.status("/")) == (503, 200)
    assert model.stuck.wait(30)


def test_identical_requests_are_computed_once_and_remembered(tiers):
    model, gateway = tiers(cache_size=2)
    calls = [occupy(model, gateway), *(gateway.later(request()) for _ in range(5)), gateway.later([request()] * 3)]
    wait_until(lambda: 'lookups_total{result="shared"} 6' in gateway.client.get("/metrics").text)
    model.backend.open.set()
    answer = calls[0].result().json()
    assert [call.result().json() for call in calls] == [answer] * 6 + [[answer] * 3]
    assert (gateway.post(request() | {"model": "ipadic:1"}).json(), model.backend.texts_run) == (answer, 1)
    assert (len(gateway.post(request() | {"top_k": 2}).json()["labels"]), model.backend.texts_run) == (2, 2)
    for word, runs in (("雨", 2), ("海", 3), ("雨", 3), ("山", 4), ("海", 5)):  # The least recently used goes.
        gateway.post(request(word))
        assert model.backend.texts_run == runs


def test_a_request_survives_the_leaving_of_the_one_it_waited_for(tiers):
    model, gateway = tiers(cache_size=9)
    occupy(model, gateway)
    with abandoned(gateway, request("海")):
        wait_until(lambda: model.queue.tokens == 2 * TOKENS)
        follower = gateway.later(request("海"))
        wait_until(lambda: 'lookups_total{result="shared"} 1' in gateway.client.get("/metrics").text)
    wait_until(lambda: 'lookups_total{result="miss"} 3' in gateway.client.get("/metrics").text)
    model.backend.open.set()
    assert (follower.result().status_code, model.backend.texts_run) == (200, 2)


def test_a_short_request_does_not_wait_for_a_huge_array_that_holds_its_twin(tiers):
    model, gateway = tiers(cache_size=9, batch_tokens=32)
    model.backend.hold()
    gateway.later([request(index) for index in range(200)])
    assert model.backend.entered.wait(30)
    gateway.later(request(199))
    wait_until(lambda: 'lookups_total{result="miss"} 201' in gateway.client.get("/metrics").text)


def test_sigterm_answers_what_was_accepted(tiers):
    model, gateway = tiers(as_process=True)
    calls = [occupy(model, gateway), *(gateway.later(request()) for _ in range(9))]
    wait_until(lambda: model.queue.tokens == 10 * TOKENS)
    gateway.process.terminate()
    wait_until(lambda: not_listening(gateway.url))
    model.backend.open.set()
    assert {call.result().status_code for call in calls} == {200}
    assert gateway.process.wait(30) == 0


def test_a_connection_accepted_just_before_the_port_closes_is_answered(tiers):
    _, gateway = tiers(as_process=True)
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as sock:
        gateway.process.terminate()
        wait_until(lambda: not_listening(gateway.url))
        sock.sendall(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
        assert sock.recv(12) == b"HTTP/1.1 200"


def test_what_outlasts_the_drain_gets_a_503(tiers):
    model, gateway = tiers({"ANAUME_DRAIN_TIMEOUT": "1"}, as_process=True)
    call = occupy(model, gateway)
    gateway.process.terminate()
    assert_error(call.result(), 503, "unavailable", "shut down")
    assert gateway.process.wait(30) == 0


def not_listening(url):
    try:
        httpx.get(url, timeout=1, trust_env=False, verify=False)
    except httpx.TransportError:
        return True
    return False
