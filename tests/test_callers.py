"""Named keys, on a real service with several models."""

import json
import re

import pytest

from tests.support.forks import both_tiers
from tests.support.reference import assert_error
from tests.support.services import free_port, wait_until
from tests.support.stores import ADMIN_KEY, make_store

TEXT = "The capital of [MASK] is Paris."
KEYS = """
[keys.search]
key = "search-key"
weight = 3

[keys."検索"]
key = "japanese-key"

[keys.partner]
key = "partner-key"
models = ["open"]

[keys.pinned]
key = "pinned-key"
models = ["open:1", "absent"]
"""


@pytest.fixture(scope="module")
def keyed(bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keyed")
    store = make_store(folder / "store", dict.fromkeys(["open/1", "open/2", "secret/1"], bundle("bert")))
    (folder / "keys.toml").write_text(KEYS)
    env = {
        "ANAUME_KEYS_FILE": str(folder / "keys.toml"),
        "ANAUME_API_KEYS": "plain-key,second-key",
        "ANAUME_ADMIN_KEY": ADMIN_KEY,
        "ANAUME_MANAGEMENT_PORT": str(free_port()),
        "ANAUME_METRICS_PORT": str(free_port()),
        "ANAUME_DEFAULT_MODEL": "secret",
        "ANAUME_LOG_FORMAT": "json",
    }
    with both_tiers(store, **env) as service:
        service.management = f"http://127.0.0.1:{env['ANAUME_MANAGEMENT_PORT']}"
        service.metrics = f"http://127.0.0.1:{env['ANAUME_METRICS_PORT']}/metrics"
        yield service


def call(service, caller, route, body=None, **headers):
    headers["authorization"] = f"Bearer {caller}-key"
    return service.client.request("GET" if body is None else "POST", route, json=body, headers=headers)


def fill(service, caller, model=None):
    return call(service, caller, "/invocations", {"text": TEXT, "model": model})


def test_named_and_plain_keys_work_side_by_side(keyed):
    assert [fill(keyed, caller).json()["model"] for caller in ("search", "plain", "japanese")] == ["secret:1"] * 3
    assert_error(fill(keyed, "unknown"), 401, "unauthorized")


def test_a_limited_key_gets_its_own_models(keyed):
    assert [fill(keyed, "partner", model).json()["model"] for model in (None, "open:1")] == ["open:2", "open:1"]
    assert fill(keyed, "pinned", "open:1").json()["model"] == "open:1"
    for model in (None, "open", "open:2", "absent"):
        assert_error(fill(keyed, "pinned", model), 404, "unknown_model", "this key can use open:1.")
    info = call(keyed, "pinned", "/info").json()
    assert (info["available"], len(info["models"])) == (["open:1"], 1)
    assert "secret" not in json.dumps(info)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/invocations", {"text": TEXT, "model": "NAME"}),
        ("/invocations", [{"text": TEXT}, {"text": TEXT, "model": "NAME:1"}]),
        ("/invocations?model_name=NAME", {"inputs": TEXT}),
        ("/tokenize", {"text": TEXT, "model": "NAME"}),
        ("/predictions/NAME", {"text": TEXT}),
        ("/predictions/NAME/1", {"text": TEXT}),
        ("/model/NAME/1/invocations", {"dataframe_records": [{"text": TEXT}]}),
        ("/models/NAME/invoke", {"text": TEXT}),
    ],
)
def test_to_a_limited_key_another_model_looks_like_one_that_does_not_exist(keyed, route, body):
    def ask(caller, name):
        named = json.loads(json.dumps(body).replace("NAME", name))
        response = call(keyed, caller, route.replace("NAME", name), named, **{"x-request-id": "same"})
        return response.status_code, response.text.replace(name, "NAME")

    assert ask("search", "secret")[0] == 200
    status, text = ask("partner", "secret")
    assert (status, text) == ask("partner", "nosuch")
    assert status == 404


def test_a_limited_key_reads_no_metrics_and_no_named_key_manages_models(keyed):
    assert_error(call(keyed, "partner", "/metrics"), 403, "forbidden")
    routes = ("/admin/models", "/models", f"{keyed.management}/models")
    assert [call(keyed, "search", route).status_code for route in routes] == [401, 401, 400]


def test_the_name_is_in_the_metrics_and_in_both_tiers_logs(keyed):
    def usage():
        text = call(keyed, "search", "/metrics").text
        series = ['requests_total{caller="検索",status="200",task="fill"}', 'tokens_total{caller="検索"}']
        return [sum(map(float, re.findall(f"caller_{re.escape(each)} (.*)", text))) for each in series]

    text = "Nobody else has asked for this [MASK]."
    tokens = len(call(keyed, "plain", "/tokenize", {"text": text}).json()["tokens"]) + 2
    requests_before, tokens_before = usage()
    call(keyed, "japanese", "/invocations", {"text": text}, **{"x-request-id": "named"})
    wait_until(lambda: usage() == [requests_before + 1, tokens_before + tokens], 10)
    wait_until(lambda: keyed.output.count('"named"') == 2)
    assert [json.loads(line)["caller"] for line in keyed.output.splitlines() if '"named"' in line] == ["検索"] * 2
    assert "japanese-key" not in keyed.output


def test_no_key_gets_an_answer_that_was_cached_for_another(keyed):
    def is_computed(caller):
        timing = call(keyed, caller, "/invocations", {"text": "A private [MASK]."}).headers["server-timing"]
        return "model;dur=0.00" not in timing

    callers = ["search", "japanese", "plain", "second"]
    assert [is_computed(caller) for caller in callers * 2] == [True] * 4 + [False] * 4


def test_the_metrics_port_without_a_key_names_no_caller(keyed):
    fill(keyed, "search")
    wait_until(lambda: 'requests_total{caller="search"' in call(keyed, "search", "/metrics").text)
    text = keyed.client.get(keyed.metrics).text
    assert ("ts_inference_requests_total{" in text, "search" in text) == (True, False)
