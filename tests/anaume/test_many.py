"""`fill_many` and its like, with the values that notebooks hold."""

import datetime
import json

import httpx
import numpy as np
import pandas as pd
import pyarrow
import pytest

import anaume

TEXTS = ["雨が[MASK]", "[MASK]が海", "山の[MASK]"]


@pytest.fixture(scope="module")
def client(service):
    with anaume.Client(service.url) as client:
        yield client


@pytest.mark.parametrize(
    "given",
    [
        iter,
        np.array,
        pyarrow.array,
        lambda texts: pd.Series(texts, index=[7, 3, 5]),
        lambda texts: pd.DataFrame({"text": texts, "top_k": [np.nan] * 3, "model": [pd.NA, None, "ipadic"]}),
        lambda texts: (row for _, row in pd.DataFrame({"text": texts, "top_k": np.int64(2)}).iterrows()),
        lambda texts: pyarrow.table({"text": texts}),
        lambda texts: [{"text": np.str_(text), "joint": np.False_, "top_k": np.float32(2)} for text in texts],
    ],
)
def test_any_iterable_gives_the_same_answers_in_order(client, given):
    answers = client.fill_many(given(TEXTS), top_k=np.int64(2))
    assert [answer.labels for answer in answers] == [client.fill(text).labels[:2] for text in TEXTS]


def test_the_other_tasks_and_an_items_own_field(client):
    scored = client.score_many(["雨が海", {"text": "雨", "top_k": 1}], top_k=3)
    assert [len(answer.tokens[0].candidates) for answer in scored] == [3, 1]
    lists = [np.array(["雨", "海"]), pd.Series(["雨", "海"]), {"texts": ("雨", "海"), "priors": np.array([99, 0])}]
    assert [answer.ranking[0].index for answer in client.rank_many(lists, priors=iter([0, 99]))] == [1, 1, 0]
    corrected = client.correct_many(["雨が海", "雨が山"], confusions=np.array([["海", "山"]]), threshold=0)
    assert corrected[0].text == corrected[1].text
    assert (client.fill_many([]), client.fill("雨が海", span=np.array([2, 3])).masks[0].start) == ([], 2)


def test_each_bad_item_gets_its_own_error_or_the_first_is_raised(client):
    bad = {
        "is required": np.nan,
        "None or NaN": pd.NA,
        "Nothing is masked": "雨",
        "valid string": 7,
        "cannot be sent as JSON": {"text": datetime.date.min},
        "no model 'other'": {"text": "[MASK]", "model": "other"},
        "not 'score'": {"task": "score", "text": "雨"},
        "6 MiB": "雨" * 3_000_000,
    }
    outcomes = client.fill_many([each for item in bad.values() for each in (TEXTS[0], item)], return_errors=True)
    assert [answer.labels for answer in outcomes[::2]] == [client.fill(TEXTS[0]).labels] * len(bad)
    assert [cause for cause, error in zip(bad, outcomes[1::2], strict=True) if cause not in str(error)] == []
    with pytest.raises(anaume.ServiceError, match=r"^Array item 2500: Nothing is masked") as raised:
        client.fill_many([*TEXTS[:1] * 2_500, "雨", np.nan])
    assert (raised.value.status, len(raised.value.answers)) == (422, 2_500)


@pytest.mark.parametrize("requests", ["雨が[MASK]", {"text": "[MASK]"}, None, 7, np.float64(1), np.array("[MASK]")])
def test_what_is_no_list_of_requests_is_refused(client, requests):
    with pytest.raises(anaume.ServiceError, match="Give a list"):
        client.fill_many(requests)


@pytest.mark.anyio
async def test_more_than_one_call_can_hold_is_split_with_progress(service, capsys):
    async with anaume.AsyncClient(service.url) as client:
        answers = await client.fill_many([f"{number}の[MASK]" for number in range(2_100)], top_k=1, progress=True)
    assert [int(answer.masks[0].candidates[0].sequence.partition("の")[0]) for answer in answers] == [*range(2_100)]
    assert "2100/2100" in capsys.readouterr().err


def test_a_call_that_is_too_large_is_halved_and_an_outage_keeps_what_was_done(respx_mock):
    def answer(request):
        items = json.loads(request.content)
        if len(items) > 3:
            return httpx.Response(422, json={"error": "Too long.", "code": "limit_exceeded", "request_id": ""})
        if items[0]["text"] == "6":
            raise httpx.ConnectError("refused")
        return httpx.Response(
            200, json=[{"labels": [], "masks": [], "model": each["text"], "truncated": False} for each in items]
        )

    respx_mock.post("http://service.test/invocations").mock(side_effect=answer)
    with pytest.raises(anaume.ServiceError, match="No answer") as raised:
        anaume.Client("http://service.test", retries=0).fill_many(map(str, range(12)), return_errors=True)
    assert [each.model for each in raised.value.answers] == [*"012345"]


@pytest.mark.parametrize(
    ("options", "cause"), [({"model": "typo"}, "no model 'typo'"), ({"top_k": 0}, "'top_k'"), ({"topk": 3}, "'topk'")]
)
@pytest.mark.parametrize("count", [1, 99])
def test_a_bad_option_is_raised_and_blames_no_item(client, options, cause, count):
    with pytest.raises(anaume.ServiceError, match=cause) as raised:
        client.fill_many(TEXTS[:1] * count, return_errors=True, **options)
    assert ("item" in str(raised.value), raised.value.answers) == (False, [])


@pytest.mark.parametrize(("status", "code", "calls"), [(404, "unknown_model", 1), (504, "deadline_exceeded", 7)])
def test_a_failure_of_the_whole_call_is_not_tried_item_by_item(respx_mock, status, code, calls):
    error = {"error": "It failed.", "code": code, "request_id": ""}
    route = respx_mock.post("http://service.test/invocations").respond(status, json=error)
    with pytest.raises(anaume.ServiceError, match=r"^It failed") as raised:
        anaume.Client("http://service.test").fill_many(TEXTS * 33, return_errors=True)
    assert (raised.value.status, route.call_count) == (status, calls)


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1",
        "http://",
        "http://[::1",
        "http://127.0.0.1:x",
        "http://127.0.0.1:99999",
        "http://a..b",
        "http://\0",
        None,
    ],
)
@pytest.mark.parametrize("kind", [anaume.Client, anaume.AsyncClient])
def test_a_malformed_url_is_a_service_error(kind, url):
    with pytest.raises(anaume.ServiceError, match="URL"):
        kind(url)


def test_the_other_failures_are_service_errors_too(respx_mock):
    with pytest.raises(anaume.ServiceError, match="API key") as raised:
        anaume.Client(api_key="secret\nkey")
    assert "secret" not in str(raised.value)
    respx_mock.get("http://service.test/info").mock(side_effect=httpx.DecodingError("bad gzip"))
    with anaume.Client("http://service.test") as client:
        with pytest.raises(anaume.ServiceError, match="damaged"):
            client.info()
        with pytest.raises(anaume.ServiceError, match="cannot be sent"):
            client.rank(["a"], weight=np.inf)
    with pytest.raises(anaume.ServiceError, match="closed"):
        client.info()
