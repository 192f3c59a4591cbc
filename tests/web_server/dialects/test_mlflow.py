import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc.scoring_server.client import ScoringServerClient

from tests.support.forks import both_tiers
from tests.support.reference import expected

ONE, OTHER = "日本の首都は[MASK]です。", "森に, [MASK]へ出かける"
ROUTE = "/model/ipadic/1/invocations"


@pytest.fixture
def words(checkpoint):
    return [expected(checkpoint("ipadic"), text)[0][0]["token_str"] for text in (ONE, OTHER)]


@pytest.mark.parametrize("route", ["/invocations", ROUTE, "/model/ipadic/Production/invocations"])
@pytest.mark.parametrize(
    "body",
    [
        {"dataframe_split": {"index": [0, 1], "columns": ["text", "id"], "data": [[ONE, 1], [OTHER, 2]]}},
        {"dataframe_records": [{"sentence": ONE, "other": ONE}, {"other": ONE, "sentence": OTHER}]},
        {"instances": [ONE, OTHER]},
        {"inputs": [ONE, OTHER], "params": {}},
        {"inputs": {"text": [ONE, OTHER]}, "params": {"top_k": 3}},
    ],
)
def test_each_form_gives_the_best_words(service, words, route, body):
    assert service.client.post(route, json=body).json() == {"predictions": words}


@pytest.mark.parametrize(
    "options",
    [
        {"json": {"inputs": [ONE, OTHER]}},
        {"json": {"columns": ["text"], "data": [[ONE], [OTHER]]}},
        {"json": [{"text": ONE}, {"text": OTHER}]},
        {"content": f'\ufefftext\r\n{ONE}\r\n"{OTHER}"\r\n\r\n'.encode(), "headers": {"Content-Type": "text/csv"}},
    ],
)
def test_its_own_route_takes_the_forms_that_are_ambiguous_elsewhere(service, words, options):
    assert service.client.post(ROUTE, **options).json() == {"predictions": words}


def test_mlflows_own_client(service, words):
    client, texts = ScoringServerClient("127.0.0.1", service.port), [ONE, OTHER]
    client.ping()
    assert client.invoke(texts, params={})["predictions"] == words
    for table in (pd.DataFrame({"text": texts}), {"text": np.array(texts)}, np.array(texts)[:, None]):
        assert client.invoke(table)["predictions"] == words


def test_words_lose_their_spaces_as_in_mlflow(bundle):
    with both_tiers(bundle("roberta")) as service:
        labels = service.client.post("/invocations", json={"text": "a [MASK]", "top_k": 100}).json()["labels"]
        spaced = next(label for label in labels if label.startswith(" ") and label.strip().isalpha())
        body = {"inputs": "a [MASK]", "params": {"targets": spaced}}
        assert service.client.post("/invocations", json=body).json() == {"predictions": [spaced.strip()]}


def test_targets_narrow_the_best_word(service):
    body = {"inputs": ONE, "params": {"targets": "森"}}
    assert service.client.post("/invocations", json=body).json() == {"predictions": ["森"]}


@pytest.mark.parametrize(
    ("route", "options", "status", "cause"),
    [
        ("/invocations", {"json": {"instances": ["no mask"]}}, 400, "[MASK]"),
        ("/invocations", {"json": {"instances": [ONE], "inputs": [ONE]}}, 400, "exactly one"),
        ("/invocations", {"json": {"dataframe_records": [{"id": 1, "text": ONE}]}}, 400, "first column"),
        ("/invocations", {"json": {"dataframe_split": [ONE]}}, 400, "'columns' and 'data'"),
        (ROUTE, {"content": b"{"}, 400, "not valid JSON"),
        (ROUTE, {"content": f"text\n{OTHER}", "headers": {"Content-Type": "text/csv"}}, 400, "commas"),
        (ROUTE, {"content": f"{ONE}\n{ONE}", "headers": {"Content-Type": "text/csv"}}, 400, "header"),
        # The quote at its end would be the error, if the body were read that far.
        (ROUTE, {"content": "a\n" * 2_002 + '"', "headers": {"Content-Type": "text/csv"}}, 400, "2,000 rows"),
        ("/model/ipadic/2/invocations", {"json": {"inputs": ONE}}, 404, "ipadic:2"),
    ],
)
def test_errors_have_mlflows_shape(service, route, options, status, cause):
    response = service.client.post(route, **options)
    assert (response.status_code, set(response.json())) == (status, {"error_code", "message"})
    assert cause in response.json()["message"]


def test_health(service):
    response = service.client.get("/health")
    assert (response.status_code, response.text) == (200, "\n")
