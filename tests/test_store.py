import json
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.support.forks import both_tiers
from tests.support.reference import assert_error, assert_same, expected
from tests.support.services import free_port, wait_until
from tests.support.stores import ADMIN_KEY, make_store, manage, size_of, spoil

TEXT = "The capital of [MASK] is Paris."


def fill(service, model=None, **more):
    return service.client.post("/invocations", json={"text": TEXT, "model": model, **more})


def loaded(service):
    return sorted(f"{each['name']}:{each['version']}" for each in service.client.get("/info").json()["models"])


@pytest.fixture(scope="module")
def managed(bundle, tmp_path_factory):
    versions = {"a/9": bundle("bert"), "a/10": bundle("distilbert"), "a/11": bundle("bert"), "b/1": bundle("roberta")}
    store = make_store(tmp_path_factory.mktemp("managed") / "store", versions)
    spoil(store / "a/11")
    make_store(store, {"flat": bundle("bert")})
    (store / "a/.anaume-half-written").mkdir()
    (store / "README.txt").write_text("not a model")
    with both_tiers(store, ANAUME_ADMIN_KEY=ADMIN_KEY) as service:
        service.store = store
        yield service


def test_each_name_and_version_gets_its_own_model(managed, checkpoint):
    asked = {"a:9": ("a:9", "bert"), "a": ("a:10", "distilbert"), "b": ("b:1", "roberta")}
    together = managed.client.post("/invocations", json=[{"text": TEXT, "model": name} for name in asked]).json()
    for (name, (label, kind)), in_array in zip(asked.items(), together, strict=True):
        for answer in (fill(managed, name).json(), in_array):
            assert answer["model"] == label
            assert_same(answer, expected(checkpoint(kind), TEXT))
    tokens = managed.client.post("/tokenize", json={"text": "The", "model": "a"}).json()["tokens"]
    assert "".join(token["token"] for token in tokens).replace("#", "") == "the"


def test_errors_list_what_can_be_asked_for(managed):
    assert_error(fill(managed), 404, "unknown_model", "ANAUME_DEFAULT_MODEL", "a:9, a:10, b:1")
    for name in ("c", "a:11", "a:", ":9", ""):
        assert_error(fill(managed, name), 404, "unknown_model", "a:9, a:10, b:1")
    assert managed.client.get("/info").json()["available"] == ["a:9", "a:10", "b:1"]
    assert "a bundle goes in a version's folder" in managed.output


def test_a_version_that_fails_its_self_check_replaces_nothing(managed):
    assert_error(manage(managed, "load", "a:11"), 422, "bad_bundle", "self-check")
    assert_error(manage(managed, "set-default", "a:11"), 422, "bad_bundle", "self-check")
    assert fill(managed, "a").json()["model"] == "a:10"


def test_changes_that_would_lose_something_are_refused(managed):
    assert_error(manage(managed, "load", "a:9"), 409, "conflict", "already loaded")
    assert_error(manage(managed, "unload", "a:10"), 409, "default_version", "another the default")
    assert_error(manage(managed, "load", "a/9"), 422, "invalid_request", "NAME:VERSION")
    assert_error(manage(managed, "unload", "c"), 404, "unknown_model")
    assert_error(manage(managed, "load", "a:9", colour="red"), 422, "invalid_request", "colour")


def test_nothing_loads_from_outside_the_store(managed, bundle):
    store = managed.store
    outside = shutil.copytree(bundle("bert"), store.parent / "store-beside/1")
    (store / "linked").symlink_to(outside.parent)
    make_store(store, {"leaky/1": outside})
    (store / "leaky/1/weights.bin").unlink()
    (store / "leaky/1/weights.bin").symlink_to(outside / "weights.bin")
    paths = ["../store-beside/1", "a/../../store-beside", str(outside), "/nowhere", "linked/1", "linked", "leaky/1"]
    for path in [*paths, f"file://{outside}", f"{managed.url}/a.mar", "a/9\0"]:
        assert_error(manage(managed, "load", "x", path=path), 422, "invalid_request", "inside the store")
    for name in ("linked:1", "../store-beside:1", "a:../../store-beside/1", f"{outside.parent}:1"):
        assert_error(manage(managed, "load", name), 422, "invalid_request", "inside the store")
    for path in ("missing", "README.txt", "x" * 4000):
        assert_error(manage(managed, "load", "x", path=path), 404, "unknown_model", "no bundle")
    assert loaded(managed) == ["a:10", "a:9", "b:1"]


def test_management_needs_the_admin_key_on_both_tiers(managed, service):
    for url in (managed.url, managed.model_server.url):
        for headers in ({}, {"X-API-Key": "wrong"}):
            response = managed.client.post(f"{url}/admin/unload", json={"model": "b"}, headers=headers)
            assert_error(response, 401, "unauthorized", "admin key")
            assert managed.client.get(f"{url}/admin/models", headers=headers).status_code == 401
    assert managed.client.delete("/models/b").status_code == 401
    for response in (manage(service, "unload", "ipadic"), service.client.delete("/models/ipadic")):
        assert_error(response, 403, "management_off", "ANAUME_ADMIN_KEY")


def test_a_switch_under_load_loses_nothing_and_outlasts_a_restart(bundle, checkpoint, tmp_path):
    store = make_store(tmp_path / "store", {"m/1": bundle("bert")})
    kinds = {"m:1": "bert", "m:2": "distilbert"}
    texts = [f"{word} [MASK] is here." for word in ("The", "A", "No")]
    stop, records = threading.Event(), []

    def caller(url, number):
        with httpx.Client(trust_env=False, verify=False, timeout=60) as client:
            while not stop.is_set():
                # Half of the callers repeat themselves and hit the cache; the others reach the model.
                text, top_k = texts[len(records) % 3], 5 if number % 2 else 5 + len(records) % 200
                sent = time.monotonic()
                response = client.post(f"{url}/invocations", json={"text": text, "top_k": top_k})
                records.append((sent, time.monotonic(), text, response))

    def let_it_run():
        target = len(records) + 60
        wait_until(lambda: len(records) > target)

    with both_tiers(store, ANAUME_ADMIN_KEY=ADMIN_KEY) as service, ThreadPoolExecutor(8) as pool:
        callers = [pool.submit(caller, service.url, number) for number in range(8)]
        try:
            let_it_run()
            make_store(store, {"m/2": bundle("distilbert"), "m/3": bundle("bert")})
            assert manage(service, "load", "m:2").json()["default"] is False
            let_it_run()
            asked = time.monotonic()
            assert manage(service, "set-default", "m:2").json()["saved"] is True
            switched = time.monotonic()
            assert manage(service, "unload", "m:1").json()["loaded"] is False
            let_it_run()
        finally:
            stop.set()
        for each in callers:
            each.result()
        assert loaded(service) == ["m:2"]
    with both_tiers(store) as service:
        assert fill(service).json()["model"] == "m:2"
    assert Counter(response.status_code for *_, response in records) == {200: len(records)}
    for sent, answered, text, response in records:
        answer = response.json()
        assert answer["model"] in (["m:1"] if answered < asked else ["m:2"] if sent > switched else kinds)
        best = expected(checkpoint(kinds[answer["model"]]), text)[0][0]
        assert answer["masks"][0]["candidates"][0]["score"] == pytest.approx(best["score"], abs=1e-4)


def test_other_weights_under_the_same_name_get_no_cached_answer(managed, bundle, checkpoint):
    for kind in ("bert", "distilbert"):
        make_store(managed.store, {"again/1": bundle(kind)})
        assert manage(managed, "load", "again").status_code == 200
        assert_same(fill(managed, "again").json(), expected(checkpoint(kind), TEXT))
        assert manage(managed, "unload", "again").status_code == 200
        shutil.rmtree(managed.store / "again")
    assert 'model="again"' not in managed.client.get("/metrics").text


def test_on_demand_the_least_recently_used_is_evicted(bundle, checkpoint, tmp_path):
    versions = {f"{name}/1": bundle("bert") for name in "abc"} | {"c/2": bundle("bert"), "broken/1": bundle("bert")}
    store = make_store(tmp_path / "store", versions)
    spoil(store / "c/2"), spoil(store / "broken/1")
    with both_tiers(store, ANAUME_MEMORY_BUDGET=f"{size_of(bundle('bert')) * 2.5 / 1000}kB") as service:
        assert loaded(service) == []
        for name in "aba":
            assert fill(service, name).status_code == 200
        assert fill(service, "c").json()["model"] == "c:1"
        assert loaded(service) == ["a:1", "c:1"]
        for name in ("c:2", *["broken"] * 5):
            assert_error(fill(service, name), 503, "unavailable", "failed to load")
        assert service.output.count("Cannot load broken:1") < 3
        assert service.status("/ping") == 200
        all_three = service.client.post("/invocations", json=[{"text": TEXT, "model": name} for name in "abc"])
        assert_error(all_three, 507, "no_room", "ANAUME_MEMORY_BUDGET")

        def pair(number):
            requests = [{"text": TEXT, "model": "abc"[(number + step) % 3]} for step in range(1 + number % 2)]
            return requests, service.client.post("/invocations", json=requests).json(), loaded(service)

        with ThreadPoolExecutor(12) as pool:
            for requests, answers, in_memory in pool.map(pair, range(48)):
                assert len(in_memory) <= 2
                for request, answer in zip(requests, answers, strict=True):
                    assert answer["model"] == f"{request['model']}:1"
                    assert_same(answer, expected(checkpoint("bert"), TEXT))


def test_a_default_that_failed_once_comes_back(bundle, tmp_path):
    store = make_store(tmp_path / "store", {path: bundle("bert") for path in ("m/1", "m/2", "other/1")})
    budget = str(size_of(bundle("bert")) * 3 // 2)
    with both_tiers(store, ANAUME_MEMORY_BUDGET=budget, ANAUME_DEFAULT_MODEL="m") as service:
        assert fill(service, "other").status_code == 200
        (store / "m").rename(tmp_path / "away")
        assert_error(fill(service), 503, "unavailable", "failed to load")
        assert service.status("/ping") == 503
        (tmp_path / "away").rename(store / "m")
        wait_until(lambda: service.status("/ping") == 200)
        wait_until(lambda: fill(service).json().get("model") == "m:2")


def test_neither_a_held_back_version_nor_a_stray_folder_becomes_the_default(bundle, tmp_path):
    paths = ["pinned/1", "pinned/2", "pinned/3", "stray/v2", "stray/1.10", "stray/2.bak", "stray/3-rc1", "stray/2 copy"]
    store = make_store(tmp_path, dict.fromkeys(paths, bundle("bert")))
    spoil(store / "pinned/2")
    (store / "pinned/default.json").write_text('{"format_version": 1, "version": "2"}')
    with both_tiers(store) as service:
        assert [fill(service, name).json()["model"] for name in ("pinned", "stray")] == ["pinned:1", "stray:v2"]


def test_unloading_lets_go_of_the_weights_and_the_last_model_fails_ping(bundle):
    with both_tiers(bundle("bert"), ANAUME_ADMIN_KEY=ADMIN_KEY) as service:

        def weights_mapped():
            return any(each.path.endswith("weights.bin") for each in service.model_server.family()[0].memory_maps())

        assert (fill(service).status_code, weights_mapped()) == (200, True)
        assert manage(service, "unload", "bert").status_code == 200
        assert (service.status("/ping"), weights_mapped()) == (503, False)
        assert manage(service, "load", "bert").status_code == 200
        assert (service.status("/ping"), fill(service).status_code) == (200, 200)


@pytest.mark.parametrize(("default", "unloaded"), [("m:1", "m:1"), ("other", "other:1")])
def test_ping_fails_while_the_model_in_the_setting_is_unloaded(bundle, tmp_path, default, unloaded):
    store = make_store(tmp_path, dict.fromkeys(["m/1", "m/2", "other/1"], bundle("bert")))
    with both_tiers(store, ANAUME_ADMIN_KEY=ADMIN_KEY, ANAUME_DEFAULT_MODEL=default) as service:
        assert manage(service, "unload", unloaded).status_code == 200
        assert (fill(service).status_code, service.status("/ping")) == (404, 503)
        assert manage(service, "load", unloaded).status_code == 200
        assert (fill(service).json()["model"], service.status("/ping")) == (unloaded, 200)


def test_a_stored_default_of_format_1_is_honoured(bundle, tmp_path):
    store = make_store(tmp_path, {"a/1": bundle("bert"), "a/2": bundle("bert"), "b/1": bundle("bert")})
    shutil.copy(Path(__file__).parent / "model_server/formats/default-1.json", store / "a/default.json")
    with both_tiers(store, ANAUME_DEFAULT_MODEL="a") as service:
        assert fill(service).json()["model"] == "a:1"
        assert service.client.get("/info").json()["models"][0]["version"] == "1"


@pytest.mark.parametrize(
    ("default", "env", "cause"),
    [
        ("{", {}, "Cannot read"),
        (json.dumps({"format_version": 2}), {}, "Upgrade anaume"),
        (None, {"ANAUME_DEFAULT_MODEL": "typo"}, "no model 'typo'"),
        (None, {"ANAUME_MEMORY_BUDGET": "1kB"}, "ANAUME_MEMORY_BUDGET"),
        (None, {"ANAUME_MEMORY_BUDGET": "plenty"}, "Bad setting. ANAUME_MEMORY_BUDGET"),
    ],
)
def test_a_store_that_cannot_be_served_as_asked_stops_the_start(anaume, bundle, tmp_path, default, env, cause):
    make_store(tmp_path, {"a/1": bundle("bert")})
    if default:
        (tmp_path / "a/default.json").write_text(default)
    result = anaume("model-server", tmp_path, "--port", free_port(), env=env)
    assert result.returncode == 1
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
