"""What a loaded model holds on to, and what it lets go of."""

import shutil
import sys

import pytest

from anaume.errors import BundleError
from anaume.settings import EngineSettings
from model_server.model import Model
from tests.support.forks import both_tiers
from tests.support.reference import assert_error, assert_same, expected
from tests.support.stores import ADMIN_KEY, make_store, manage

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads a process's mappings")

TEXT = "The capital of [MASK] is Paris."


def test_loading_a_mecab_model_again_and_again_leaves_nothing_mapped(bundle):
    with both_tiers(bundle("ipadic"), ANAUME_ADMIN_KEY=ADMIN_KEY) as service:
        for _ in range(20):
            assert manage(service, "unload", "ipadic").status_code == 200
            assert manage(service, "load", "ipadic").status_code == 200
            assert service.client.post("/invocations", json={"text": "雨が[MASK]"}).status_code == 200
        assert manage(service, "unload", "ipadic").status_code == 200
        mapped = [each.path for each in service.model_server.family()[0].memory_maps(grouped=False)]
    assert sum(path.endswith("sys.dic") for path in mapped) == 1
    assert not any("weights.bin" in path for path in mapped)


@pytest.mark.parametrize(("target", "replicas"), [("onnx", "1"), ("onnx", "2"), ("torchscript", "1")])
def test_writing_over_a_loaded_bundle_changes_no_answer(bundle, checkpoint, tmp_path, target, replicas):
    store = make_store(tmp_path / "a store", {"m/1": bundle("bert", target)})
    (link := tmp_path / "link").symlink_to(store)
    settings = {"ANAUME_CACHE_SIZE": "0", "ANAUME_THREADS": "4", "ANAUME_REPLICAS": replicas}
    with both_tiers(link, ANAUME_ADMIN_KEY=ADMIN_KEY, **settings) as service:
        files = {path: path.read_bytes() for path in (store / "m/1").iterdir() if path.name != "manifest.json"}
        for rewrite in (lambda content: bytes(len(content)), lambda _: b""):  # `cp` truncates a file first.
            for path, content in files.items():
                path.write_bytes(rewrite(content))
            for _ in range(2):
                answer = service.client.post("/invocations", json={"text": TEXT}).json()
                assert_same(answer, expected(checkpoint("bert"), TEXT))
        assert manage(service, "unload", "m").status_code == 200
        assert_error(manage(service, "load", "m"), 422, "bad_bundle", "truncated or altered")


def test_a_file_that_is_written_during_the_load_is_refused(bundle, tmp_path):
    copy = shutil.copytree(bundle("bert"), tmp_path / "bundle")

    class Interrupted(Model):
        def self_check(self, thorough=False):
            shutil.copy(bundle("bert") / "weights.bin", copy)
            return super().self_check(thorough)

    with pytest.raises(BundleError, match=r"weights\.bin changed while it was being loaded"):
        Interrupted.load(copy, EngineSettings())
