"""Weights as training scripts save them, and folders that hold several files of them."""

import argparse
import collections
import enum
import functools
import os
import pickle
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import torch
import transformers

from anaume.errors import TraceError
from tests.support.checkpoints import edit_json, make_checkpoint
from tests.support.hub import local_hub
from tests.support.tracing import PickledCode, assert_answers_as, assert_refused, offline_hub, take_weights
from tracing.checkpoint import load_config, load_model
from tracing.options import TraceOptions
from tracing.sources.locate import located
from tracing.sources.weights import read_tensors
from tracing.trace import trace

both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "before-torch-1.6"])


class Stage(enum.Enum):
    FIT = "fit"


class Settings(dict):
    """As Lightning's AttributeDict."""

    class Inner:
        pass


class OnXla:
    def __init__(self, tensor):
        self.tensor = tensor

    def __reduce__(self):
        return torch._utils._rebuild_device_tensor_from_cpu_tensor, (self.tensor, self.tensor.dtype, "xla:0", False)


def model_of(folder):
    return transformers.AutoModelForMaskedLM.from_pretrained(folder)


def assert_loads_as(source, checkpoint):
    with located(str(source), None, print) as found:
        ours = load_model(found, load_config(found, "onnx"))
    ids = torch.arange(5, 25)[None]
    torch.testing.assert_close(ours(ids).logits, model_of(checkpoint)(ids).logits, atol=1e-4, rtol=0)


def save_as_lightning(model, path, **hyper_parameters):
    module = torch.nn.ModuleDict({"model": model, "loss": torch.nn.CrossEntropyLoss(torch.ones(3))})
    optimizer = torch.optim.AdamW(module.parameters(), lr=0)
    model(torch.tensor([[5, 6]])).logits.sum().backward()
    optimizer.step()
    saved = {"epoch": 3, "pytorch-lightning_version": "2.5.0", "state_dict": module.state_dict()}
    saved |= {"optimizer_states": [optimizer.state_dict()], "callbacks": {"best": {"score": torch.tensor(0.5)}}}
    torch.save(saved | {"hyper_parameters": Settings(hyper_parameters)}, path)


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("newer") / "newer", "ipadic", seed=1)


@pytest.mark.parametrize("kind", ["bert", "modernbert"])  # ModernBERT's own names start with "model."
@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "module._orig_mod.", "model.", "bert.", "net.mlm."])
def test_a_prefix_on_every_name(checkpoint, tmp_path, kind, prefix):
    source = shutil.copytree(checkpoint(kind), tmp_path / "source")
    weights = {prefix + name: each for name, each in take_weights(source).items()}
    safetensors.torch.save_file(weights, source / "model.safetensors")
    edit_json(source / "config.json", model_type=..., architectures=...)
    assert_loads_as(source, checkpoint(kind))


def test_a_wrapper_around_each_layer(source, checkpoint):
    model = model_of(checkpoint("ipadic"))
    model.bert.encoder.layer = torch.nn.ModuleList(map(torch.nn.DataParallel, model.bert.encoder.layer))
    take_weights(source)
    torch.save(model.state_dict(), source / "pytorch_model.bin")
    assert_loads_as(source, checkpoint("ipadic"))


def test_lightnings_checkpoint_with_objects_among_its_settings(source, checkpoint, tmp_path, out):
    model = model_of(checkpoint("ipadic"))
    settings = {"config": model.config, "data": Path("data"), "args": argparse.Namespace(lr=1e-5), "ids": {1, 2}}
    settings |= {"by_stage": collections.defaultdict(list, {Stage.FIT: [1]}), "hook": PickledCode(tmp_path / "ran")}
    take_weights(source)
    save_as_lightning(model, source / "last.ckpt", inner=Settings.Inner(), **settings)
    (source / "._last.ckpt").write_bytes(bytes(4096))
    trace(str(source), out, TraceOptions(precision="fp32"))
    assert_answers_as(out, checkpoint("ipadic"))
    assert not (tmp_path / "ran").exists()


def test_a_training_loops_own_file_is_given_as_the_source(source, newer):
    saved = {"args": argparse.Namespace(), "loss": torch.ones(1), "model_state_dict": model_of(newer).state_dict()}
    torch.save(saved, source / "best.pt")
    assert_loads_as(source / "best.pt", newer)


def test_two_models_in_one_file_are_refused(source, newer, out):
    both = torch.nn.ModuleDict({"teacher": model_of(source), "student": model_of(newer)})
    torch.save({"state_dict": both.state_dict()}, source / "last.ckpt")
    assert_refused(source / "last.ckpt", out, "more than one model: under 'teacher.' and 'student.'")


@pytest.mark.parametrize("kind", ["bert", "distilbert", "deberta", "modernbert"])
def test_weights_that_a_layer_would_leave_out_are_refused(checkpoint, tmp_path, out, kind):
    source = shutil.copytree(checkpoint(kind), tmp_path / "source")
    edit_json(source / "config.json", num_hidden_layers=1, n_layers=1, layer_types=...)
    assert_refused(source, out, r"no place for, such as \S+\.layers?\.1\.")


@pytest.mark.parametrize("extra", ["another head", "a teacher", "a second name"])
def test_what_training_saved_beside_the_model_is_left_out(source, checkpoint, newer, extra):
    model = model_of(source)
    if extra == "another head":
        model.tagger = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 1)
    elif extra == "a teacher":
        model.teacher = model_of(newer)
    else:
        model = torch.nn.ModuleDict({"bert": model.bert, "mlm": model})
    torch.save(model.state_dict(), source / "best.pt")
    assert_loads_as(source / "best.pt", checkpoint("ipadic"))


def test_weights_saved_from_xla(source, checkpoint):
    torch.save({name: OnXla(each) for name, each in take_weights(source).items()}, source / "pytorch_model.bin")
    assert_loads_as(source, checkpoint("ipadic"))


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
def test_a_copy_in_half_precision_is_no_obstacle(source, checkpoint, kind):
    torch.save(model_of(source).to(kind).state_dict(), source / "pytorch_model.bin")
    assert_loads_as(source, checkpoint("ipadic"))


@pytest.mark.parametrize("name", ["pytorch_model.bin", "last.ckpt", "model.safetensors.index.json"])
def test_files_that_disagree_are_refused_until_one_is_named(source, checkpoint, newer, tmp_path, out, name):
    if name == "last.ckpt":
        save_as_lightning(model_of(newer), source / name)
    elif name == "pytorch_model.bin":
        torch.save(model_of(newer).state_dict(), source / name)
    else:
        model_of(newer).save_pretrained(tmp_path / "shards", max_shard_size="50KB")
        shutil.copytree(tmp_path / "shards", source, dirs_exist_ok=True)
    message = f"both model.safetensors and {name}, which hold different weights.*as the source"
    assert_refused(source, out, message)
    assert_refused(shutil.make_archive(tmp_path / "packed", "tar", source), out, message)
    assert_loads_as(source / name, newer)
    assert_loads_as(source / "model.safetensors", checkpoint("ipadic"))


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "albert"])
def test_files_that_hold_the_same_weights_are_no_obstacle(checkpoint, tmp_path, kind):
    source = shutil.copytree(checkpoint(kind), tmp_path / "source")
    torch.save(model_of(source).state_dict(), source / "pytorch_model.bin")
    save_as_lightning(model_of(source), source / "last.ckpt")
    assert_loads_as(source, checkpoint(kind))


def test_a_pointer_or_an_index_without_its_shards_is_no_second_copy(source, checkpoint):
    (source / "pytorch_model.bin").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\n")
    (source / "model.safetensors.index.json").write_text('{"weight_map": {"a": "model-00001-of-00002.safetensors"}}')
    assert_loads_as(source, checkpoint("ipadic"))


def test_a_second_file_that_cannot_be_read_is_not_passed_over(source, newer, out):
    torch.save(model_of(newer).state_dict(), source / "pytorch_model.bin")
    os.truncate(source / "pytorch_model.bin", 5000)
    assert_refused(source, out, "both model.safetensors and pytorch_model.bin, which may differ. Cannot read")


def test_the_hub_gives_one_format(source, newer, checkpoint, tmp_path, monkeypatch):
    torch.save(model_of(newer).state_dict(), source / "pytorch_model.bin")
    with local_hub(tmp_path / "home") as hub:
        hub.publish("owner/model", "a" * 40, source)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", hub.env["HF_HUB_CACHE"])
        download = functools.partial(huggingface_hub.snapshot_download, endpoint=hub.env["HF_ENDPOINT"], token=False)
        monkeypatch.setattr("huggingface_hub.snapshot_download", download)
        assert_loads_as("owner/model", checkpoint("ipadic"))
    assert list((tmp_path / "home").rglob("*.bin")) == []
    with offline_hub(tmp_path / "filled") as publish:  # Some other program has downloaded both.
        publish("owner/model", "a" * 40, source)
        assert_loads_as("owner/model", checkpoint("ipadic"))


@both_formats
def test_no_library_unpickles_a_checkpoint(source, checkpoint, monkeypatch, zipped):
    """So it does not matter which version of torch is installed."""
    torch.save(take_weights(source), source / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    for name in ("torch.load", "torch.jit.load", "pickle.load", "pickle.loads"):
        monkeypatch.setattr(name, lambda *_, **__: pytest.fail("This can run a file's code."))
    assert_loads_as(source, checkpoint("ipadic"))


@both_formats
def test_every_kind_of_tensor_is_read_as_it_was_saved(tmp_path, zipped):
    table, marked = torch.randn(4, 6), torch.ones(2)
    marked.note = "an attribute"
    saved = {"whole": table, "turned": table.T, "part": table[1:3, 2::2], "spread": torch.arange(3).expand(2, 3)}
    saved |= {"parameter": torch.nn.Parameter(table + 1), "marked": marked, "none": torch.ones(0), "one": table[0, 0]}
    saved |= {str(kind): table.to(kind) for kind in (torch.float16, torch.bfloat16, torch.float64, torch.bool)}
    torch.save(saved, tmp_path / "file.bin", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(read_tensors(tmp_path / "file.bin", "it"), saved, atol=0, rtol=0)


@both_formats
def test_a_file_cut_anywhere_is_refused(tmp_path, zipped):
    torch.save({"a.weight": torch.ones(50)}, path := tmp_path / "file.bin", _use_new_zipfile_serialization=zipped)
    for size in range(path.stat().st_size - 4, -1, -23):
        os.truncate(path, size)
        with pytest.raises(TraceError, match=r"Cannot read the weights in file\.bin"):
            read_tensors(path, "it")


@pytest.mark.parametrize(
    "save",
    [
        lambda code, path: path.write_bytes(pickle.dumps(code)),
        lambda code, path: torch.save(code, path),
        lambda code, path: torch.save({"a.bias": torch.ones(1), "b": code}, path, _use_new_zipfile_serialization=False),
        lambda code, path: torch.save({"state_dict": {"a.bias": torch.ones(1), "b": code}}, path),
    ],
)
def test_code_in_the_place_of_weights_is_refused_unrun(tmp_path, save):
    save(PickledCode(tmp_path / "ran"), tmp_path / "file.ckpt")
    with pytest.raises(TraceError, match=r"pickled code|torch\.save did not write it"):
        read_tensors(tmp_path / "file.ckpt", "it")
    assert not (tmp_path / "ran").exists()
