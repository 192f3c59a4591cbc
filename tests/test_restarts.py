"""A restart after a crash brings back the routing in force. A start after a deliberate stop reads the store afresh."""

import os
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.forks import tier
from tests.support.services import ANAUME, free_port, serving, started, wait_until
from tests.support.stores import ADMIN, ADMIN_KEY, make_store, manage, size_of

SAMPLE = Path(__file__).parent / "model_server/formats/routing-1.json"


@pytest.fixture
def store(bundle, tmp_path):
    return make_store(tmp_path / "store", {"m/1": bundle("bert")})


@pytest.fixture
def start(store, tmp_path):
    """Runs the same command each time, as a container's restart policy does."""
    port, model_port = free_port(), free_port()

    @contextmanager
    def running(command="model-server", **env):
        env |= {"ANAUME_ADMIN_KEY": ADMIN_KEY, "TMPDIR": str(tmp_path)}
        with (
            started([ANAUME, command, store, "--port", port, "--model-port", model_port], port, env)
            if command == "serve"
            else tier([command, store], port, env)
        ) as service:
            service.route = "/invocations" if command == "serve" else "/inferences"
            yield service
            service.kill()

    return running


def answering(service, model=None):
    route = getattr(service, "route", "/invocations")
    response = service.client.post(route, json={"text": "A [MASK].", "model": model})
    return response.json().get("model", response.status_code)


def listed(service):
    return service.client.get("/admin/models", headers=ADMIN).json().get("models")


def change(service, *arguments, **more):
    response = manage(service, *arguments, **more)
    assert response.status_code == 200
    return response.json()


def crash(service):
    for process in (family := service.family()):
        process.suspend()  # In a container, all die at once.
    for process in family:
        process.kill()
    service.process.wait()
    wait_until(lambda: service.status("/") is None)


def replace_model_server(service, how=signal.SIGKILL):
    (old,) = service.tier("model-server")
    old.send_signal(how)
    wait_until(lambda: not old.is_running() and listed(service) is not None)


def test_the_supervisor_brings_back_each_change(store, bundle):
    with serving(store, ANAUME_ADMIN_KEY=ADMIN_KEY) as service:
        make_store(store, dict.fromkeys(["m/2", "m/3", "other/1", "other/2"], bundle("bert")))
        replace_model_server(service)
        assert (answering(service), answering(service, "other")) == ("m:1", 404)

        change(service, "load", "m:2"), change(service, "load", "other:1")
        before = listed(service)
        replace_model_server(service)
        assert (answering(service), listed(service)) == ("m:1", before)

        change(service, "load", "m:0", path="other/2")
        assert change(service, "set-default", "m:0")["saved"] is False
        change(service, "unload", "m:1")
        before = listed(service)
        replace_model_server(service, signal.SIGTERM)
        assert (answering(service), answering(service, "m:1"), listed(service)) == ("m:0", 404, before)


@pytest.mark.parametrize("command", ["model-server", "serve"])
def test_a_crash_keeps_the_routing_and_a_stop_keeps_only_the_default(start, store, bundle, command):
    with start(command) as service:
        make_store(store, dict.fromkeys(["m/2", "m/3"], bundle("bert")))
        change(service, "load", "m:2")
        before = listed(service)
        crash(service)
    with start(command) as service:
        assert (answering(service), listed(service)) == ("m:1", before)
        service.stop()
    with start(command) as service:
        assert (answering(service), answering(service, "m:3")) == ("m:1", "m:3")


def test_the_routing_outlasts_a_supervisor_that_loses_its_gateway(start, store, bundle):
    with start("serve") as service:
        wait_until(lambda: "anaume is ready" in service.output)
        make_store(store, {"m/2": bundle("bert")})
        service.tier("gateway")[0].kill()
        assert service.process.wait(60) == 1
    with start("serve") as service:
        assert answering(service) == "m:1"


def test_a_containers_first_process_can_be_stopped_while_it_starts(store):
    os.mkfifo(never_written := store / "m/default.json")
    # The kernel drops a signal to that process unless it has a handler, just as if it were ignored.
    command = ["sh", "-c", 'trap "" TERM; exec "$@"', "sh", ANAUME, "model-server", store, "--port", free_port()]
    with started(command, 0, ready=None) as service, never_written.open("w"):
        service.process.terminate()
        assert service.process.wait(10) == 128 + signal.SIGTERM


def test_other_settings_start_afresh(start, store, bundle):
    with start() as service:
        crash(service)
    make_store(store, {"other/1": bundle("bert")})
    with start(ANAUME_DEFAULT_MODEL="other") as service:
        assert answering(service) == "other:1"


def test_with_a_budget_the_same_models_come_back_into_memory(start, store, bundle):
    make_store(store, dict.fromkeys(["n/1", "o/1"], bundle("bert")))
    budget = {"ANAUME_MEMORY_BUDGET": str(size_of(bundle("bert")) * 5 // 2)}
    with start(**budget) as service:
        assert [answering(service, name) for name in "mn"] == ["m:1", "n:1"]
        change(service, "load", "o")
        before = listed(service)
        crash(service)
    with start(**budget) as service:
        assert listed(service) == before


def test_a_version_loaded_by_its_real_path_comes_back_in_a_store_behind_a_link(start, store, bundle, tmp_path):
    (volume := tmp_path / "mounted/volume").parent.mkdir()
    store.symlink_to(store.rename(volume))
    with start() as service:
        make_store(store, {"spare/1": bundle("bert")})
        change(service, "load", "m:2", path=str(volume / "spare/1"))
        change(service, "set-default", "m:2")
        crash(service)
    with start() as service:
        assert answering(service) == "m:2"


def test_a_multi_model_endpoint_keeps_the_models_that_still_load(start, store, bundle):
    make_store(store, {"gone/1": bundle("bert")})
    with start(SAGEMAKER_MULTI_MODEL="true") as service:
        change(service, "load", "a:b/c", path=str(store / "m/1"))
        before = listed(service)
        change(service, "load", "gone", path=str(store / "gone/1"))
        crash(service)
    shutil.rmtree(store / "gone")
    with start(SAGEMAKER_MULTI_MODEL="true") as service:
        assert listed(service) == before


def test_a_lone_bundle_stays_unloaded_and_its_server_is_still_looked_after(bundle):
    with serving(bundle("bert"), ANAUME_ADMIN_KEY=ADMIN_KEY) as service:
        change(service, "unload", "bert")
        for _ in range(2):
            replace_model_server(service)
            assert (listed(service), service.status("/ping")) == ([], 503)
        change(service, "load", "bert")
        assert answering(service) == "bert:1"


def test_a_default_that_is_missing_at_the_restart_comes_back_with_its_folder(start, store, bundle, tmp_path):
    make_store(store, {"m/2": bundle("bert")})
    with start() as service:
        crash(service)
    (store / "m/2").rename(tmp_path / "away")
    with start() as service:
        assert answering(service) == "m:1"
        (tmp_path / "away").rename(store / "m/2")
        wait_until(lambda: answering(service) == "m:2")


def test_a_routing_of_which_nothing_is_left_is_given_up(start, store):
    with start() as service:
        crash(service)
    (store / "m").rename(store / "new")
    with start() as service:
        assert answering(service) == "new:1"


@pytest.mark.parametrize(
    ("edit", "answers"),
    [
        (lambda sample: sample, ["m:1", "alias:1", 404]),
        (lambda sample: sample[:50], [404, 404, "other:1"]),
        (lambda sample: sample.replace('"format_version": 1', '"format_version": 2'), [404, 404, "other:1"]),
    ],
    ids=["format 1", "damaged", "later format"],
)
def test_a_stored_routing(start, store, bundle, tmp_path, edit, answers):
    make_store(store, dict.fromkeys(["m/2", "other/1"], bundle("bert")))
    with start() as service:
        crash(service)
    (file,) = tmp_path.glob("anaume-*/routing-*.json")
    file.write_text(edit(SAMPLE.read_text()))
    with start() as service:
        assert [answering(service, name) for name in (None, "alias", "other")] == answers
        assert str(file) in service.output
