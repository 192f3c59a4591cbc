"""From a real MLflow registry to HTTP answers, held against what MLflow itself answers."""

import json

import pytest

from tests.support.forks import both_tiers
from tests.support.mlflow_registry import mlflow_answer, shared_registry
from tests.support.reference import pipeline

URI = "models:/served@champion"
ONE, OTHER = "お爺さんは森に[MASK]へ出かける", "[MASK]の首都は東京です。"
TWO_MASKS, THREE_MASKS = "日本の[MASK]は[MASK]です。", "[MASK]は[MASK]に狩りへ[MASK]"
TEXTS = {
    "one": [ONE],
    "several": [ONE, OTHER, "雨が[MASK]"],
    "one with two masks": [TWO_MASKS],
    "several with many masks": [TWO_MASKS, THREE_MASKS],
    "a mix": [ONE, TWO_MASKS, OTHER],
    "a mix that starts with two masks": [TWO_MASKS, ONE],
}
BODIES = {
    "dataframe_split": lambda texts: {"dataframe_split": {"columns": ["text"], "data": [[text] for text in texts]}},
    "dataframe_split, unnamed": lambda texts: {"dataframe_split": {"data": [[text] for text in texts]}},
    "dataframe_records": lambda texts: {"dataframe_records": [{"sentence": text} for text in texts]},
    "instances": lambda texts: {"instances": texts},
    "inputs with params": lambda texts: {"inputs": texts, "params": {}},
}


@pytest.fixture(scope="module")
def registry(tmp_path_factory, checkpoint):
    registry = shared_registry(tmp_path_factory.getbasetemp())
    registry.log("served", pipeline(checkpoint("bert")))
    registry.log("served", pipeline(checkpoint("ipadic")))
    registry.client.set_registered_model_alias("served", "champion", "2")
    return registry


@pytest.fixture(scope="module")
def model(registry):
    return registry.load(URI)


@pytest.fixture(scope="module")
def client(registry, anaume, tmp_path_factory):
    out = tmp_path_factory.mktemp("from-registry")
    result = anaume("trace", URI, "--out", out, env=registry.environment)
    assert result.returncode == 0, result.stderr
    with both_tiers(out) as service:
        yield service.client


@pytest.mark.parametrize("form", BODIES)
@pytest.mark.parametrize("case", TEXTS)
def test_the_answer_is_mlflows_own(client, model, case, form):
    body = BODIES[form](TEXTS[case])
    theirs = mlflow_answer(model, json.dumps(body))
    assert theirs == {"predictions": model.predict(TEXTS[case])}
    for path in ("/invocations", "/model/served/2/invocations"):
        assert client.post(path, json=body).json() == theirs


@pytest.mark.parametrize("inputs", [ONE, TWO_MASKS, [ONE, OTHER]])
def test_mlflows_route_needs_no_params(client, model, inputs):
    ours = client.post("/model/served/2/invocations", json={"inputs": inputs})
    assert ours.json() == mlflow_answer(model, json.dumps({"inputs": inputs}))


def test_only_the_aliased_version_is_served(client):
    assert client.post("/model/served/1/invocations", json={"instances": [ONE]}).status_code == 404
