import asyncio
import inspect
import json
import re
import subprocess
import sys
import time
from email.utils import formatdate

import httpx
import pytest

import anaume
from tests.support.services import free_port

pytestmark = pytest.mark.anyio
REFUSAL = {"error": "Full.", "code": "overloaded", "request_id": "id"}


async def done(value):
    return await value if inspect.isawaitable(value) else value


@pytest.fixture(params=[anaume.Client, anaume.AsyncClient])
def kind(request):
    return request.param


@pytest.fixture
def waits(monkeypatch):
    seconds, real_sleep = [], asyncio.sleep
    monkeypatch.setattr(time, "sleep", seconds.append)
    monkeypatch.setattr(asyncio, "sleep", lambda wait: seconds.append(wait) or real_sleep(0))
    return seconds


async def test_every_call_against_the_real_service(kind, service):
    client = kind(f"{service.url}/invocations")
    answer = await done(client.fill("雨が海", span=(2, 3), top_k=2))
    assert isinstance(answer, anaume.FillAnswer)
    many = await done(client.fill_many(["雨が[MASK]", {"text": "雨が海", "mask_index": 3, "targets": ["山"]}]))
    assert (many[0].labels[:2], many[1].masks[0].candidates[0].share) == (answer.labels, 1)
    assert [token.token for token in await done(client.tokenize("雨が海"))] == ["雨", "が", "海"]
    assert (await done(client.info())).models[0].name == "ipadic"
    with pytest.raises(anaume.ServiceError, match="lone surrogate") as refused:
        await done(client.fill("\ud800[MASK]"))
    assert (refused.value.status, refused.value.code, len(refused.value.request_id)) == (422, "invalid_request", 24)
    await done(client.close())


async def test_the_other_tasks_against_the_real_service(kind, service):
    client = kind(service.url)
    scored = await done(client.score("雨が海", method="word-l2r", context=5, top_k=2))
    assert isinstance(scored, anaume.ScoreAnswer)
    assert [(token.token, len(token.candidates)) for token in scored.tokens] == [("雨", 2), ("が", 2), ("海", 2)]
    ranked = await done(client.rank(("雨が山", "雨が海"), priors=(0, 100), weight=0.5, per_token=True))
    assert isinstance(ranked, anaume.RankAnswer)
    best = ranked.ranking[0]
    assert (best.index, best.total) == (1, pytest.approx(100 + scored.log_probability / 6, abs=1e-3))
    corrected = [
        await done(client.correct(each.text, confusions=[("山", "海")], threshold=0)) for each in ranked.ranking
    ]
    assert isinstance(corrected[0], anaume.CorrectAnswer)
    assert (corrected[0].text, sorted(len(each.corrections) for each in corrected)) == (corrected[1].text, [0, 1])
    vector, (same,) = await done(client.sparse("雨が海", top_k=3)), await done(client.sparse_many(["雨が海"], top_k=3))
    assert (type(vector), len(vector.indices), same.indices) == (anaume.SparseAnswer, 3, vector.indices)
    words = await done(client.fill("雨が[MASK]", whole_word=True))
    assert words.masks[0].candidates[0].tokens
    with pytest.raises(anaume.ServiceError, match="'texts' must be a list"):
        await done(client.rank("雨が海"))
    await done(client.close())


async def test_retries_honour_retry_after(kind, respx_mock, waits):
    later = formatdate(time.time() + 21, usegmt=True)
    route = respx_mock.get("http://service.test/prefix/info", headers={"authorization": "Bearer key"})
    route.side_effect = [
        httpx.Response(429, json=REFUSAL, headers={"retry-after": "7"}),
        httpx.ConnectError,
        httpx.Response(503, headers={"retry-after": later}),
        httpx.Response(200, json={"version": "9", "models": [], "added_later": 1}),
    ]
    assert (await done(kind("http://service.test/prefix", api_key="key", timeout=100).info())).version == "9"
    assert [low <= wait <= high for wait, (low, high) in zip(waits, [(7, 9), (0.5, 1), (15, 27)], strict=True)] == [
        True
    ] * 3


@pytest.mark.parametrize(
    ("response", "calls", "code"),
    [
        (httpx.Response(429, json=REFUSAL), 3, "overloaded"),
        (httpx.Response(429, json=REFUSAL, headers={"retry-after": "3600"}), 1, "overloaded"),
        (httpx.Response(504, json=REFUSAL | {"code": "deadline_exceeded"}), 1, "deadline_exceeded"),
        (httpx.Response(200, text="<html>"), 1, "unexpected_answer"),
        (httpx.ReadTimeout("slow"), 1, "deadline_exceeded"),
        (httpx.ConnectError("refused"), 3, "unreachable"),
    ],
)
async def test_when_it_gives_up(kind, respx_mock, waits, response, calls, code):
    route = respx_mock.post("http://service.test/invocations").mock(side_effect=[response] * 3)
    with pytest.raises(anaume.ServiceError) as failure:
        await done(kind("http://service.test", retries=2).fill("[MASK]"))
    assert (route.call_count, failure.value.code) == (calls, code)


async def test_the_timeout_is_sent_and_retries_stay_within_it(kind, respx_mock, waits):
    route = respx_mock.post("http://service.test/invocations").respond(429, json=REFUSAL, headers={"retry-after": "1"})
    with pytest.raises(anaume.ServiceError, match="Full"):
        await done(kind("http://service.test", timeout=0.3).fill("[MASK]"))
    assert ([call.request.headers["x-request-timeout"] for call in route.calls], waits) == (["0.3"], [])


def test_the_public_names_import_with_no_server_or_ml_library():
    script = (
        "import sys; from anaume import *; print({'numpy', 'torch', 'fastapi'} & set(sys.modules), Client.__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"set() Client\n"


def test_the_fill_command(request, service):
    run = request.getfixturevalue("anaume")
    text = "[bold]雨が[MASK][MASK]"
    as_json = run("fill", text, "--joint", "--json", env={"ANAUME_URL": service.url})
    assert json.loads(as_json.stdout) == service.client.post("/invocations", json={"text": text, "joint": True}).json()
    table = run("fill", "[bold]雨が海", "--span", 8, 9, "--target", "山", "--url", service.url)
    assert re.search(r"山 +100.0% +█{20} +\[bold\]雨が山", table.stdout)
    absent = run("fill", text, "--url", f"http://127.0.0.1:{free_port()}")
    assert (absent.returncode, "Is anaume running there?" in absent.stderr) == (1, True)
