"""Serving from a name or a checkpoint, which is traced once into ANAUME_HOME."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anaume import ServiceError, load
from anaume.bundle.manifest import read_manifest
from tests.support.hub import local_hub
from tests.support.reference import assert_same, expected
from tests.support.services import free_port
from tests.support.tracing import offline_hub
from tracing import cache
from tracing.sources import identity
from tracing.trace import TraceOptions, trace

TEXT = "雨が[MASK]。"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ANAUME_HOME", str(tmp_path / "home"))
    return lambda: sorted(path.parent for path in tmp_path.glob("home/bundles/*/*/manifest.json"))


def test_a_hub_name_is_traced_once_for_each_commit_and_then_needs_no_network(anaume, checkpoint, home, tmp_path):
    def fill(env):
        result = anaume("batch", "-", "-", "--model", "owner/model", input=TEXT, env=env)
        assert result.returncode == 0, result.stderr
        assert_same(json.loads(result.stdout), expected(hub.checkpoint, TEXT))
        return result.stderr

    with local_hub(tmp_path / "hub") as hub, ThreadPoolExecutor() as pool:
        hub.checkpoint = checkpoint("bert")
        waited, traced = sorted(pool.map(fill, [hub.env] * 2), key=lambda log: "Verifying" in log)
        assert ("Verifying" in traced, "Waiting for another process" in waited, "Tracing" in waited) == (
            True,
            True,
            False,
        )
        first = home()
        hub.checkpoint = checkpoint("electra")
        assert "Verifying" in fill(hub.env)
    assert len(first) == len(home()) == 1
    assert first != home()
    shutil.rmtree(tmp_path / "hub")
    log = fill(hub.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert ("Tracing" in log, " torch\n" in log) == (False, False)


def test_a_changed_checkpoint_or_flag_is_traced_anew_and_a_bundle_in_use_is_kept(checkpoint, home, tmp_path):
    source = shutil.copytree(checkpoint("bert"), tmp_path / "source")
    weights = source / "model.safetensors"
    with load(source) as before:
        (source / "answers.json").touch()
        load(f"{source}/../source/").close()
        assert len(home()) == 1
        times, content = weights.stat(), weights.read_bytes()
        weights.write_bytes(content[:-4096] + bytes(4096))
        os.utime(weights, ns=(times.st_atime_ns, times.st_mtime_ns))
        with load(source) as after:
            assert len(home()) == 2
            assert after.score("雨が海").log_probability != before.score("雨が海").log_probability
    load(source).close()
    assert len(home()) == 1
    with load(source, max_tokens=np.int64(32)) as shorter:
        assert (shorter.info().models[0].max_tokens, len(home())) == (32, 2)


def test_an_older_commit_that_the_hubs_client_falls_back_to_is_not_kept_for_the_new_one(
    checkpoint, home, tmp_path, monkeypatch
):
    monkeypatch.setattr(cache, "trace_in_subprocess", lambda source, out, options, _: trace(source, out, options))
    with offline_hub(tmp_path / "hub") as publish:
        monkeypatch.setattr(identity, "_commit_on_hub", lambda *_: "b" * 40)
        for cached in "ab":
            publish("owner/model", cached * 40, checkpoint("bert"))
            with load("owner/model") as model:
                assert model.info().models[0].revision == cached * 40
    (home()[0] / "model.onnx").write_bytes(b"")
    with offline_hub(tmp_path / "hub"), cache.servable("owner/model", TraceOptions(replace=True), "cpu") as bundle:
        assert (read_manifest(bundle).revision, home()) == ("b" * 40, [bundle])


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
        (bundle("bert"), {"precision": "int8"}, "need a Hub name or a checkpoint"),
        (checkpoint("bert"), {"precision": "int4"}, "'--precision' takes fp32"),
        (checkpoint("bert"), {"tokenizer": tmp_path, "threads": 0}, "ANAUME_THREADS"),
        (checkpoint("bert"), {}, "Point ANAUME_HOME elsewhere"),
    ]:
        with pytest.raises(ServiceError, match=cause):
            load(source, **options)
