"""Serving from a name or a checkpoint, which is traced once into ANAUME_HOME."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from anaume import ServiceError, load
from anaume.bundle import manifest as manifest_module
from anaume.bundle.manifest import TracedModel, read_manifest
from anaume.errors import DownloadError, TraceError
from anaume.settings import StoreSettings
from anaume_batch.models import model_of
from tests.support.cache import NEW, NEW_WORDS, OLD, OLD_WORDS, quick_cache
from tests.support.checkpoints import edit_json
from tests.support.hub import local_hub
from tests.support.reference import assert_same, expected
from tests.support.services import free_port
from tests.tracing.adapters import train
from tracing.cache import servable
from tracing.cache.folder import CacheFolder
from tracing.options import TraceOptions
from tracing.sources.identity import is_checkpoint, state_of

TEXT = "雨が[MASK]。"
OLD_PINS = {"owner/model": OLD, "owner/words": OLD_WORDS}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ANAUME_HOME", str(tmp_path / "home"))
    return lambda: sorted(path.parent for path in tmp_path.glob("home/bundles/*/*/manifest.json"))


@pytest.fixture
def cache(tmp_path):
    with quick_cache(tmp_path) as quick:
        yield quick


@pytest.fixture
def moved_on(cache, checkpoint):
    """Fills the cache in the given way, and then gives the model and the tokenizer new commits."""

    def begin(fill):
        cache.publish("owner/model", OLD, checkpoint("bert"))
        cache.publish("owner/words", OLD_WORDS, checkpoint("bert"))
        fill()
        cache.publish("owner/model", NEW, checkpoint("electra"))
        cache.publish("owner/words", NEW_WORDS, checkpoint("bert"))
        cache.traces.clear()
        return cache.bundles()[0]

    return begin


def start(source="owner/model", begun=None, **options):
    """The manifest of the bundle that a start gets, which must be whole."""
    with servable(source, TraceOptions(**{"tokenizer": "owner/words"} | options), "cpu", begun) as bundle:
        return read_manifest(bundle)


def test_a_hub_name_is_traced_once_and_then_needs_neither_the_hub_nor_torch(anaume, checkpoint, home, tmp_path):
    answer = expected(checkpoint("bert"), TEXT)

    def fill(env):
        result = anaume("batch", "-", "-", "--model", "owner/model", "--precision", "fp32", input=TEXT, env=env)
        assert result.returncode == 0, result.stderr
        assert_same(json.loads(result.stdout), answer)
        return result.stderr

    with local_hub(tmp_path / "hub") as hub, ThreadPoolExecutor() as pool:
        hub.publish("owner/model", OLD, checkpoint("bert"))
        waited, traced = sorted(pool.map(fill, [hub.env] * 2), key=lambda log: "Verifying" in log)
        assert "Verifying" in traced
        assert ("Waiting for another process" in waited, "Tracing" in waited) == (True, False)
        hub.publish("owner/model", NEW, checkpoint("electra"))
        log = fill(hub.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert ("Tracing" in log, " torch\n" in log, " huggingface_hub\n" in log, len(home())) == (False, False, False, 1)


def test_it_stays_on_its_commits_through_an_upgrade_until_it_is_asked_to_move(cache, moved_on, monkeypatch):
    moved_on(start)
    assert (start().pins, cache.traces) == (OLD_PINS, [])
    monkeypatch.setattr("anaume.__version__", "99.0")
    assert (start().pins, len(cache.traces), len(cache.bundles())) == (OLD_PINS, 1, 1)
    assert (start(revision=NEW).revision, start().revision, start(max_tokens=32).revision) == (NEW, OLD, OLD)
    with load("owner/model", tokenizer="owner/words", force=True) as model:
        assert model.info().models[0].revision == NEW
    assert (start().pins, len(cache.traces)) == ({"owner/model": NEW, "owner/words": NEW_WORDS}, 4)


def test_an_adapter_that_changes_is_merged_into_the_same_commit_of_its_base(cache, moved_on, checkpoint, tmp_path):
    def train_and_start():
        train(checkpoint("bert")).save_pretrained(adapter := tmp_path / "adapter", save_embedding_layers=False)
        edit_json(adapter / "adapter_config.json", base_model_name_or_path="owner/model")
        return start(str(adapter), tokenizer=None)

    moved_on(train_and_start)
    assert (train_and_start().pins, len(cache.traces)) == ({"owner/model": OLD}, 1)


def test_a_job_gets_its_own_commit_and_leaves_the_cache_on_another(cache, moved_on):
    moved_on(start)
    begun = model_of(cache.bundles()[0], StoreSettings())
    start(replace=True)
    assert start(begun=begun).identity == begun.identity
    assert (start().revision, len(cache.traces)) == (NEW, 2)


def test_if_the_commit_is_gone_an_upgrade_keeps_the_bundle_and_damage_is_an_error(cache, moved_on, monkeypatch):
    bundle = moved_on(start)
    shutil.rmtree(cache.hub / "models--owner--model/snapshots" / OLD)
    monkeypatch.setattr("anaume.__version__", "99.0")
    assert (start().pins, cache.bundles()) == (OLD_PINS, [bundle])
    (bundle / "weights.bin").unlink()
    with pytest.raises(DownloadError, match=f"at {OLD}.*'anaume trace owner/model --force'"):
        start()


DAMAGE = {
    "cut weights": lambda bundle: (bundle / "weights.bin").write_bytes(b""),
    "no probes": lambda bundle: (bundle / "probes.json").unlink(),
    "bad manifest": lambda bundle: (bundle / "manifest.json").write_text("{"),
    "no bundle": shutil.rmtree,
    "no manifest or pins": lambda bundle: [(bundle / name).unlink() for name in ("manifest.json", "../pins.json")],
}


def test_a_damaged_bundle_is_traced_again_from_the_same_commits(cache, moved_on):
    bundle = moved_on(start)
    for count, (name, damage) in enumerate(DAMAGE.items(), 1):
        start()
        damage(bundle)
        assert (start().pins, len(cache.traces), cache.bundles()) == (OLD_PINS, count, [bundle]), name
    (bundle.parent / "pins.json").write_text("[]")
    assert (start().pins, len(cache.traces)) == (OLD_PINS, len(DAMAGE))


def test_a_warm_start_hashes_nothing_unless_the_last_one_failed(cache, checkpoint):
    def hashes():
        spying = mock.patch.object(manifest_module, "sha256_of", wraps=manifest_module.sha256_of)
        with spying as spy, servable(str(checkpoint("bert")), TraceOptions(), "cpu"):
            return spy.call_count

    hashes()
    assert hashes() == 0
    with pytest.raises(OSError, match="rot"), servable(str(checkpoint("bert")), TraceOptions(), "cpu"):
        raise OSError("rot")
    assert hashes() > 0


def test_a_full_cache_names_its_variable(cache, checkpoint):
    full = OSError(errno.ENOSPC, "No space left on device")
    for step in ("tracing.trace.write_probes", "tracing.cache.folder.publishing"):
        with mock.patch(step, side_effect=full), pytest.raises(ServiceError) as refusal:
            load(checkpoint("bert"))
        assert [word in str(refusal.value) for word in ("Free some", "ANAUME_HOME", "--out")] == [True, True, False]


@pytest.mark.parametrize("damage", [None, "bad manifest"])
def test_a_cache_from_0_2_0_stays_on_its_commits(cache, moved_on, damage):
    bundle = moved_on(cache.as_left_by_0_2_0)
    DAMAGE.get(damage, str)(bundle)
    assert (start().pins, start().pins, len(cache.traces)) == (OLD_PINS, OLD_PINS, 1)
    assert bundle.exists() == (damage is None)


def test_a_cache_from_0_2_0_whose_commits_cannot_be_found_is_not_moved(cache, moved_on):
    bundle = moved_on(cache.as_left_by_0_2_0)
    shutil.rmtree(cache.hub / "models--owner--words/snapshots" / OLD_WORDS)
    assert (start().libraries["anaume"], cache.traces) == ("0.2.0", [])
    DAMAGE["cut weights"](bundle)
    with pytest.raises(TraceError, match=r"cannot tell which commit.*--force"):
        start()


def test_the_stored_pins_are_read_and_newer_ones_refused(tmp_path):
    (tmp_path / "pins.json").write_text('{"format_version": 1, "pins": {"owner/model@v2": "abc"}}')
    assert CacheFolder(tmp_path).read_pins() == {"owner/model@v2": "abc"}
    (tmp_path / "pins.json").write_text('{"format_version": 2}')
    with pytest.raises(TraceError, match="Upgrade anaume"):
        CacheFolder(tmp_path).read_pins()


def test_an_mlflow_alias_is_followed_only_where_the_version_changes_with_it(cache, checkpoint, tmp_path_factory):
    from tests.support.mlflow_registry import shared_registry
    from transformers import pipeline  # isort: skip

    def served(**options):
        manifest = start("models:/cached@champion", tokenizer=None, **options)
        return manifest.label, manifest.source

    registry = shared_registry(tmp_path_factory.getbasetemp())
    logged = registry.log("cached", pipeline("fill-mask", str(checkpoint("bert"))))
    with registry.in_use():
        registry.client.create_model_version("cached", logged.model_uri)
        registry.client.set_registered_model_alias("cached", "champion", 1)
        first = start("models:/cached@champion", tokenizer=None)
        assert served(version="live") == ("cached:live", "models:/cached/1")
        registry.client.set_registered_model_alias("cached", "champion", 2)
        assert served(version="live") == ("cached:live", "models:/cached/1")
        assert served() == ("cached:2", "models:/cached/2")
        assert served(begun=TracedModel(first.identity, first.pins, first.precision)) == (
            "cached:1",
            "models:/cached/1",
        )


def test_a_changed_checkpoint_or_flag_is_traced_anew_and_a_bundle_in_use_is_kept(checkpoint, cache, tmp_path):
    source = shutil.copytree(checkpoint("bert"), tmp_path / "source")
    weights = source / "model.safetensors"
    with load(source) as before:
        (source / "answers.json").touch()
        load(f"{source}/../source/").close()
        assert len(cache.bundles()) == 1
        times, content = weights.stat(), weights.read_bytes()
        weights.write_bytes(content[:-4096] + bytes(4096))
        os.utime(weights, ns=(times.st_atime_ns, times.st_mtime_ns))
        with load(source) as after:
            assert len(cache.bundles()) == 2
            assert after.score("雨が海").log_probability != before.score("雨が海").log_probability
    load(source).close()
    assert len(cache.bundles()) == 1
    with load(source, max_tokens=np.int64(32)) as shorter:
        assert (shorter.info().models[0].max_tokens, len(cache.bundles())) == (32, 2)


@pytest.mark.parametrize(
    ("source", "changed"),
    [
        ("run", "run/last.ckpt"),
        ("run/last.ckpt", "run/config.json"),
        ("adapter", "adapter/adapter_model.safetensors"),
        ("adapter", "run/last.ckpt"),
    ],
)
def test_adapters_their_bases_and_lightnings_files_are_watched(tmp_path, source, changed):
    for name in ("run/config.json", "run/last.ckpt", "adapter/adapter_model.safetensors"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "adapter/adapter_config.json").write_text(json.dumps({"base_model_name_or_path": f"{tmp_path}/run"}))
    before = state_of(source := str(tmp_path / source))
    (tmp_path / changed).write_text("other")
    assert (is_checkpoint(source), state_of(source) != before) == (True, True)


def test_a_name_that_cannot_be_downloaded_exits_as_trace_does(anaume, home, tmp_path):
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HOME": str(tmp_path)}
    result = anaume("serve", "owner/model", "--port", free_port(), "--model-port", free_port(), env=env)
    assert (result.returncode, "Could not download owner/model" in result.stderr, home()) == (3, True, [])
    assert "Traceback" not in result.stderr


def test_what_cannot_be_traced_is_told_at_once(bundle, checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bundles").mkdir()
    (tmp_path / "file").touch()
    monkeypatch.setenv("ANAUME_HOME", "file")
    for source, options, cause in [
        ("bundles/mistyped", {}, "is not a bundle"),
        ("~nobody-at-all/model", {}, "is not a bundle"),
        (bundle("bert"), {"precision": "int8"}, "whose precision is fp32"),
        (checkpoint("bert"), {"precision": "int4"}, "'--precision' takes auto, fp32"),
        (checkpoint("bert"), {"tokenizer": tmp_path, "threads": 0}, "ANAUME_THREADS"),
        (checkpoint("bert"), {}, "Point ANAUME_HOME elsewhere"),
    ]:
        with pytest.raises(ServiceError, match=cause):
            load(source, **options)
