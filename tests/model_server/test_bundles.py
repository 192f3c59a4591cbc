"""A bundle that is damaged, too new or wrong on this machine is refused at start."""

import json
import shutil
import subprocess
import sys

import pytest
import torch

from anaume.bundle.manifest import read_manifest, write_manifest
from anaume.errors import BundleError
from anaume.settings import EngineSettings
from model_server.model import Model
from tests.support.checkpoints import edit_json

FILES = ["manifest.json", "model.onnx", "weights.bin", "tokenizer.json", "labels.json", "probes.json"]


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle("ipadic"), tmp_path / "bundle")


def load(folder, **settings):
    return Model.load(folder, EngineSettings(**settings))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["truncate", "alter", "remove"])
def test_a_damaged_file_is_named(copy, name, damage):
    content = bytearray((copy / name).read_bytes())
    (copy / name).unlink()
    content[content.index(b"ipadic") if name == "manifest.json" else len(content) // 2] ^= damage == "alter"
    if damage != "remove":
        (copy / name).write_bytes(content[:-20] if damage == "truncate" else content)
    with pytest.raises(BundleError, match=name):
        load(copy)


def test_a_newer_format_asks_for_an_upgrade(copy):
    edit_json(copy / "manifest.json", format_version=99)
    with pytest.raises(BundleError, match=r"manifest.json has format version 99.*Upgrade"):
        load(copy)


def test_a_manifest_saved_again_by_an_editor_still_opens(copy):
    content = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps(content, indent=4), "utf-8-sig", newline="\r\n")
    assert load(copy).manifest.label == "ipadic:1"


def test_the_wrong_dictionary_fails_the_self_check(copy):
    manifest = read_manifest(copy)
    manifest.tokenizer.mecab.dictionary = "unidic-lite"
    write_manifest(copy, manifest)
    with pytest.raises(BundleError, match=r"self-check.*東北大学.*unidic-lite"):
        load(copy)


@pytest.mark.parametrize("factor", [1.01, float("nan")])
def test_wrong_scores_fail_the_self_check(copy, factor):
    manifest = read_manifest(copy)
    weights = torch.frombuffer(bytearray((copy / "weights.bin").read_bytes()), dtype=torch.float32)
    (copy / "weights.bin").write_bytes((weights * factor).numpy().tobytes())
    write_manifest(copy, manifest)
    with pytest.raises(BundleError, match="self-check on this machine"):
        load(copy)


def test_a_device_that_is_not_there_is_refused(bundle):
    with pytest.raises(BundleError, match="--target torchscript"):
        load(bundle("bert"), device="cuda")
    with pytest.raises(BundleError, match="CUDA devices"):
        load(bundle("bert", "torchscript"), device="cuda:99")


def test_the_torchscript_graph_is_tied_to_no_device(bundle):
    graph = str(torch.jit.load(bundle("bert", "torchscript") / "model.pt").inlined_graph)
    assert "aten::softmax" in graph
    assert "Device = prim::Constant" not in graph


def test_serving_onnx_imports_neither_torch_nor_transformers(bundle):
    script = (
        "import sys, pathlib, model_server.server as s\n"
        "s.open_registry(pathlib.Path(sys.argv[1]), s.ModelServerSettings())\n"
        "print({'torch', 'transformers', 'onnxruntime'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, bundle("ipadic")]) == b"{'onnxruntime'}\n"
