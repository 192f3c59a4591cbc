"""The gateway alone, with respx in the model server's place."""

import asyncio
import time

import httpx
import pytest
import respx

from anaume.limits import MAX_BODY_BYTES
from anaume.settings import GatewaySettings, load_settings
from tests.support.reference import assert_error
from web_server.app import create_app

pytestmark = pytest.mark.anyio


@pytest.fixture
def model():
    return respx.Router(base_url="http://model.test/prefix")


@pytest.fixture
def gateway(model):
    def client(**options):
        settings = load_settings(GatewaySettings, endpoint_url="http://model.test/prefix/inferences", **options)
        app = create_app(settings, httpx.MockTransport(model.async_handler))
        return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://gateway.test")

    return client


@pytest.mark.parametrize("status", [200, 400, 404, 415, 422, 429, 503, 504])
async def test_bodies_and_answers_pass_through_as_they_are(gateway, model, status):
    route = model.post("/inferences").respond(status, content=b'{ "as":"is" }', headers={"retry-after": "7"})
    headers = {"content-type": "application/json; charset=sjis", "authorization": "Bearer secret"}
    response = await gateway().post("/invocations", content=b"\x89J", headers=headers)
    assert (response.status_code, response.content) == (status, b'{ "as":"is" }')
    assert response.headers["retry-after"] == "7"
    ((sent, _),) = route.calls
    assert (sent.content, sent.headers["content-type"]) == (b"\x89J", headers["content-type"])
    assert "authorization" not in sent.headers


async def test_a_caller_whose_bodies_fill_a_workers_memory_keeps_no_other_out(gateway, model, monkeypatch, tmp_path):
    monkeypatch.setattr("anaume.http.gate._MAX_HELD_BYTES", MAX_BODY_BYTES)
    (keys := tmp_path / "keys.toml").write_text('keys = {flood.key = "flood", calm.key = "calm"}')
    client, arrived, answered = gateway(keys_file=keys), asyncio.Event(), asyncio.Event()

    async def answer(request):
        if len(request.content) == MAX_BODY_BYTES:
            arrived.set()
            await answered.wait()
        return httpx.Response(200)

    async def post(key, size):
        return (await client.post("/invocations", content=b" " * size, headers={"x-api-key": key})).status_code

    model.post("/inferences").mock(side_effect=answer)
    held = asyncio.create_task(post("flood", MAX_BODY_BYTES))
    await arrived.wait()
    statuses = [await post(key, 1_000) for key in ("flood", "calm")]
    answered.set()
    assert (statuses, await held) == ([429, 200], 200)


async def test_parameters_repeated_for_each_text_count_against_the_workers_memory(gateway, model, monkeypatch):
    monkeypatch.setattr("anaume.http.gate._MAX_HELD_BYTES", 1_000_000)
    monkeypatch.setattr("anaume.http.gate._SPARE_BYTES", 0)
    model.post("/inferences").respond(json=[])
    for texts, status in ((200, 429), (80, 200), (80, 200)):
        body = {"inputs": ["[MASK]"] * texts, "parameters": {"targets": ["a" * 100] * 100}}
        assert (await gateway().post("/invocations", json=body)).status_code == status


@pytest.mark.parametrize("fault", [httpx.ConnectError, httpx.ReadError, httpx.ConnectTimeout])
async def test_a_failed_connection_is_retried_once(gateway, model, fault):
    route = model.post("/inferences").mock(side_effect=[fault, httpx.Response(200), fault, fault])
    assert (await gateway().post("/invocations")).status_code == 200
    assert_error(await gateway().post("/invocations"), 503, "unavailable", "model server")
    assert route.call_count == 4


async def test_ping_follows_the_model_server_and_the_root_does_not(gateway, model):
    model.get("/ping").mock(side_effect=[httpx.Response(200), httpx.Response(503), *[httpx.ConnectError] * 2])
    assert [(await gateway().get("/ping")).status_code for _ in range(3)] == [200, 503, 503]
    assert (await gateway().get("/")).json() == {"Status": "Healthy", "status": "alive"}


async def test_a_silent_model_server_meets_the_deadline(gateway, model):
    async def never(_):
        await asyncio.Event().wait()

    model.route().mock(side_effect=never)
    assert_error(await gateway(request_timeout=0.05).post("/invocations"), 504, "deadline_exceeded", "0.05 s")
    assert_error(await gateway().get("/ping"), 503, "unavailable")


async def test_after_a_refusal_it_refuses_only_like_requests_without_asking(gateway, model, tmp_path):
    (keys := tmp_path / "keys.toml").write_text('keys = {flood.key = "f", calm.key = "c"}')
    route = model.post("/inferences").respond(429, headers={"x-anaume-backlog": "20"})
    client = gateway(keys_file=keys)

    def post(key="f", url="/invocations", **body):
        return client.post(url, json={"text": "[MASK]"} | body, headers={"x-api-key": key})

    assert "x-anaume-backlog" not in (await post()).headers
    response = await post(text='Another "model": "text" [MASK]')
    assert_error(response, 429, "overloaded")
    assert (response.headers["retry-after"], route.call_count) == ("10", 1)
    route.respond(200)
    others = [post("c"), post(model="other"), post(url="/invocations?model_name=other"), post(text="[MASK]" * 5_000)]
    assert [response.status_code for response in await asyncio.gather(*others)] == [200] * 4


async def test_while_a_refusal_is_repeated_each_answer_makes_room_for_one_request(gateway, model):
    client, asked, releases = gateway(), asyncio.Queue(), [asyncio.Event(), asyncio.Event()]
    waits = [releases[0], None, releases[1]]

    async def answer(_):
        if not (release := waits.pop(0)):
            return httpx.Response(429, headers={"x-anaume-backlog": "20"})
        asked.put_nowait(release)
        await release.wait()
        return httpx.Response(200)

    model.post("/inferences").mock(side_effect=answer)
    for release in releases:
        held = asyncio.create_task(client.post("/invocations", json={"text": "[MASK]"}))
        await asyncio.wait_for(asked.get(), 30)
        assert (await client.post("/invocations", json={"text": "[MASK]"})).status_code == 429
        release.set()
        assert (await held).status_code == 200


async def test_a_refusal_says_nothing_of_a_smaller_request_or_another_shape(gateway, model):
    model.post("/inferences").mock(
        side_effect=[httpx.Response(429, headers={"x-anaume-backlog": "20"}), *[httpx.Response(200)] * 3]
    )
    client, text = gateway(), {"text": "[MASK]" * 9}
    bodies = [[text] * 2, [text] * 3, [text], {"text": "[MASK]" * 99}, [text | {"whole_word": True}] * 2]
    assert [(await client.post("/invocations", json=body)).status_code for body in bodies] == [429, 429, 200, 200, 200]


async def test_a_refusal_is_repeated_for_requests_with_no_more_time(gateway, model):
    route, client = model.post("/inferences").respond(429, headers={"x-anaume-backlog": "20"}), gateway()
    for timeout in (2, 1.9, 1, 3, 2.5):
        await client.post("/invocations", json={"text": "[MASK]"}, headers={"x-request-timeout": str(timeout)})
    assert route.call_count == 2


async def test_a_worker_that_is_behind_refuses_only_a_caller_with_hundreds_of_requests(gateway, model, tmp_path):
    (keys := tmp_path / "keys.toml").write_text('keys = {flood.key = "f", calm.key = "c"}')
    client, release, arrived = gateway(keys_file=keys), asyncio.Event(), asyncio.Semaphore(0)

    async def answer(request):
        if request.content:
            arrived.release()
            await release.wait()
        return httpx.Response(200)

    def post(key, content=b""):
        return client.post("/invocations", content=content, headers={"x-api-key": key})

    model.route().mock(side_effect=answer)
    held = [asyncio.create_task(post("f", b"held")) for _ in range(256)]
    for _ in held:
        await arrived.acquire()
    assert (await post("f")).status_code == 200
    time.sleep(0.15)  # noqa: ASYNC251 (This is what puts the loop behind.)
    assert [(await call).status_code for call in (post("f"), post("c"), client.get("/ping"))] == [429, 200, 200]
    release.set()
    assert {response.status_code for response in await asyncio.gather(*held)} == {200}


async def test_a_caller_cannot_set_the_headers_between_the_tiers(gateway, model):
    route = model.post("/inferences").respond(200)
    forged = {"x-anaume-caller": '["vip",1000,null]', "x-anaume-key-id": "1", "x-anaume-deadline": "[999,999]"}
    await gateway().post("/invocations", headers=forged)
    assert not forged.items() & dict(route.calls.last.request.headers).items()


async def test_the_bytes_that_it_holds_are_bounded(gateway, model):
    release = asyncio.Event()

    async def slow(_):
        await release.wait()
        return httpx.Response(200)

    model.post("/inferences").mock(side_effect=slow)
    client, body = gateway(), b" " * (6 << 20)
    calls = [asyncio.create_task(client.post("/invocations", content=body)) for _ in range(33)]
    assert_error(await next(asyncio.as_completed(calls)), 429, "overloaded")
    release.set()
    assert sorted(response.status_code for response in await asyncio.gather(*calls)) == [200] * 32 + [429]
    assert (await client.post("/invocations", content=body)).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"authorization": "Bearer one"}, 200),
        ({"authorization": "bearer two"}, 200),
        ({"x-api-key": "two", "authorization": "Bearer another service's"}, 200),
        ({}, 401),
        ({"authorization": "Bearer "}, 401),
        ({"authorization": "Basic one"}, 401),
        ({"x-api-key": "on"}, 401),
        ({"x-api-key": "one,two"}, 401),
        ({"x-api-key": b"\xff"}, 401),
    ],
)
async def test_keys(gateway, model, headers, status):
    route = model.route().respond(200)
    client = gateway(api_keys="one,two")
    for method, path in (("POST", "/invocations"), ("POST", "/tokenize"), ("GET", "/info"), ("GET", "/metrics")):
        response = await client.request(method, path, headers=headers)
        assert response.status_code == status
    assert route.called == (status == 200)
    if status == 401:
        assert_error(response, 401, "unauthorized", "API key")
        assert response.headers["www-authenticate"] == "Bearer"


async def test_health_and_static_pages_need_no_key(gateway, model):
    model.get("/ping").respond(200)
    for path in ("/", "/ping", "/docs", "/openapi.json"):
        assert (await gateway(api_keys="one").get(path)).status_code == 200


async def test_cors_is_off_unless_origins_are_listed(gateway):
    allowed = "access-control-allow-origin"
    asking = {"origin": "https://app.test", "access-control-request-method": "POST"}
    asking["access-control-request-headers"] = "content-type,x-api-key"
    assert allowed not in (await gateway().options("/invocations", headers=asking)).headers
    client = gateway(cors_origins="https://app.test", api_keys="one")
    preflight = await client.options("/invocations", headers=asking)
    assert (preflight.status_code, preflight.headers[allowed]) == (200, "https://app.test")
    refused = await client.post("/invocations", headers={"origin": "https://app.test"})
    assert (refused.status_code, refused.headers[allowed]) == (401, "https://app.test")
    assert allowed not in (await client.get("/", headers={"origin": "https://other.test"})).headers


@pytest.mark.parametrize(("offered", "used"), [("a-1.b", "a-1.b"), (b'a "b"\t\x1b\xff', "ab"), ("x" * 999, "x" * 128)])
async def test_a_callers_request_id_is_sanitized_and_passed_on(gateway, model, offered, used):
    route = model.post("/inferences").respond(200)
    response = await gateway().post("/invocations", headers={"x-request-id": offered})
    assert response.headers["x-request-id"] == route.calls.last.request.headers["x-request-id"] == used


async def test_metrics_outlive_the_model_server(gateway, model):
    model.route().mock(side_effect=httpx.ConnectError)
    assert "anaume_model_up 0" in (await gateway().get("/metrics")).text


async def test_an_unexpected_error_reveals_nothing(gateway, model):
    model.route().mock(side_effect=RuntimeError("a detail"))
    response = await gateway().post("/invocations")
    assert_error(response, 500, "internal_error")
    assert "a detail" not in response.text
