"""Archives made by torch-model-archiver in the ways that people make them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from anaume.bundle.manifest import read_manifest
from tests.support.checkpoints import edit_json, make_checkpoint
from tests.support.tracing import PickledCode, assert_answers_as, assert_refused, offline_hub, save_as_on, take_weights
from tests.tracing.adapters import assert_serves, lora, train
from tracing.options import TraceOptions
from tracing.trace import trace

ARCHIVER = Path(sys.executable).with_name("torch-model-archiver")


@pytest.fixture
def archive(tmp_path, scratch):
    """Runs the archiver, with a handler and a model file that leave a mark if they are so much as imported."""
    mark, store = tmp_path / "ran", tmp_path / "model-store"
    store.mkdir()
    for name in ("handler.py", "model.py"):
        (tmp_path / name).write_text(f"open({str(mark)!r}, 'w').close()")

    def make(serialized, extra, *flags, version="2.1"):
        command = [ARCHIVER, "--model-name", "fill_ja", "--version", version, "--export-path", store, *flags]
        command += ["--handler", "handler.py", "--model-file", "model.py", "--extra-files", ",".join(map(str, extra))]
        subprocess.run([*command, *["--serialized-file", serialized] * bool(serialized)], cwd=tmp_path, check=True)
        return next(store.iterdir())

    yield make
    assert not mark.exists()


@pytest.fixture
def assert_traced(checkpoint, out):
    def check(mar, kind="ipadic"):
        assert trace(str(mar), out, TraceOptions(precision="fp32")).label == "fill_ja:2.1"
        assert_answers_as(out, checkpoint(kind))

    return check


def beside(weights):
    return [path for path in weights.parent.iterdir() if path != weights]


def test_the_name_and_version_are_kept(archive, source, out, checkpoint):
    weights = source / "model.safetensors"
    trace(str(archive(weights, beside(weights))), out, TraceOptions(precision="fp32"))
    assert (read_manifest(out).label, read_manifest(out).source) == ("fill_ja:2.1", "fill_ja.mar")
    assert_answers_as(out, checkpoint("ipadic"))


@pytest.mark.parametrize("kind", ["zip-store", "tgz", "no-archive"])
def test_every_format(archive, source, assert_traced, kind):
    assert_traced(archive(source / "model.safetensors", [source], "--archive-format", kind))


def test_flags_replace_a_name_or_version(archive, source, out):
    mar = archive(None, [source], version="2.1 beta")
    assert_refused(mar, out, "version '2.1 beta'.*--version")
    assert_refused(mar, out, "local file", revision="main")
    assert trace(str(mar), out, TraceOptions(precision="fp32", version="3")).label == "fill_ja:3"
    assert (
        trace(str(mar), out, TraceOptions(precision="fp32", name="mine", version="1", replace=True)).label == "mine:1"
    )


@pytest.mark.parametrize("name", ["pytorch_model.bin", "best-epoch.pt"])
def test_weights_saved_on_a_gpu_under_any_name(archive, source, assert_traced, name):
    save_as_on("cuda:0", take_weights(source), source / name)
    assert_traced(archive(source / name, beside(source / name)))


def test_the_serialized_file_comes_before_other_weights(archive, source, tmp_path, assert_traced):
    (source / "model.safetensors").rename(tmp_path / "tuned.safetensors")
    shutil.copy(make_checkpoint(tmp_path / "base", "ipadic", seed=1) / "model.safetensors", source)
    assert_traced(archive(tmp_path / "tuned.safetensors", [source]))


@pytest.mark.parametrize("serialized", ["model.safetensors", "adapter_model.safetensors"])
def test_an_adapter_is_merged_whichever_file_is_the_serialized_one(archive, source, out, serialized):
    (trained := train(source, lora(r=256, lora_alpha=16))).save_pretrained(source)  # Too big to be a placeholder.
    trace(str(archive(source / serialized, beside(source / serialized))), out, TraceOptions(precision="fp32"))
    assert_serves(out, trained, source)


def test_one_shard_as_the_serialized_file(archive, source, assert_traced):
    model = transformers.BertForMaskedLM.from_pretrained(source)
    (source / "model.safetensors").unlink()
    model.save_pretrained(source, max_shard_size="50KB")
    assert_traced(archive(min(source.glob("model-*")), [source]))


def test_subfolders_with_a_placeholder_and_the_handlers_own_config(archive, source, tmp_path, assert_traced):
    files = tmp_path / "files"
    make_checkpoint(files / "model/checkpoint-500", "ipadic", seed=1)
    for name in ("config.json", "model.safetensors"):
        (source / name).rename(files / "model" / name)
    (files / "config.json").write_text('{"max_length": 128}')
    source.rename(files / "tokenizer")
    for name in ("vocab.txt", "tokenizer_config.json"):
        (files / "model/checkpoint-500" / name).unlink()
    (tmp_path / "placeholder.pt").write_text("unused")
    assert_traced(archive(tmp_path / "placeholder.pt", [files]))


@pytest.mark.parametrize(("kind", "serialized"), [("zip", True), ("zip", False), ("gztar", False)])
def test_an_archive_inside(archive, source, tmp_path, assert_traced, kind, serialized):
    inner = shutil.make_archive(tmp_path / "model", kind, source.parent, source.name)
    (tmp_path / "unrelated.zip").write_text("not needed, so its damage does not matter")
    assert_traced(archive(serialized and inner, [tmp_path / "unrelated.zip", *[inner] * (not serialized)]))


@pytest.mark.parametrize("in_yaml", [False, True])
def test_the_example_handlers_settings_give_what_the_archive_lacks(
    archive, checkpoint, tmp_path, assert_traced, in_yaml
):
    source = shutil.copytree(checkpoint("bert"), tmp_path / "source")
    edit_json(source / "tokenizer_config.json", do_lower_case=...)  # BERT's default is to lowercase.
    settings = {"model_name": "owner/base", "do_lower_case": False}
    file = tmp_path / ("model-config.yaml" if in_yaml else "setup_config.json")
    file.write_text(json.dumps({"handler": settings} if in_yaml else settings))
    extra, flags = ([], ["--config-file", file]) if in_yaml else ([file], [])
    with offline_hub(tmp_path / "hub") as publish:
        publish("owner/base", "a" * 40, source)
        assert_traced(archive(source / "model.safetensors", [source / "config.json", *extra], *flags), "bert")


def test_an_archive_with_no_manifest_is_named_for_its_file(source, tmp_path, out):
    assert (
        trace(shutil.make_archive(tmp_path / "ja", "gztar", source), out, TraceOptions(precision="fp32")).label
        == "ja:1"
    )


def test_pickled_code_is_never_run(archive, source, tmp_path, out):
    torch.save(take_weights(source) | {"extra": PickledCode(tmp_path / "ran")}, source / "model.pt")
    assert_refused(archive(source / "model.pt", [source]), out, "pickled code")


def test_torchscript_is_refused(archive, source, out):
    (source / "model.safetensors").unlink()
    torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(str(source / "traced_model.pt"))
    assert_refused(archive(source / "traced_model.pt", [source]), out, "traced_model.pt is TorchScript")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", '{"model_type": "be', "Cannot read config.json of fill_ja.mar"),
        ("vocab.txt", None, "no tokenizer"),
        ("model.safetensors", None, "neither model.safetensors nor.*Hub name"),
        ("adapter_config.json", '{"peft_type": "PREFIX_TUNING"}', "PREFIX_TUNING"),
    ],
)
def test_what_is_missing_or_unusable_is_named(archive, source, out, name, content, message):
    (source / name).write_text(content) if content else (source / name).unlink()
    assert_refused(archive(None, [source]), out, message)


def test_it_never_guesses_between_two_models(archive, source, tmp_path, out):
    for name in ("english", "japanese"):
        shutil.copytree(source, tmp_path / "files" / name)
    assert_refused(archive(None, [tmp_path / "files"]), out, "more than one checkpoint: in english, japanese")


def test_a_missing_archive_is_not_sought_on_the_hub(out):
    assert_refused("absent.mar", out, "no file absent.mar")
