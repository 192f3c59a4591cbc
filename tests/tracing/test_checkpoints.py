"""Checkpoints as people save them: each is traced rightly, or refused with its cause."""

import json
import os
import resource

import pytest
import torch
import transformers

from anaume.bundle.manifest import read_manifest
from anaume.errors import TraceError
from tests.support.checkpoints import edit_json, make_checkpoint
from tests.support.engine import ask
from tests.support.reference import assert_same, expected
from tests.support.services import free_port
from tests.support.tracing import PickledCode, assert_refused, save_as_on, take_weights
from tracing.options import TraceOptions
from tracing.targets import onnx_attention
from tracing.trace import trace


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_pytorch_model_bin_saved_on_any_device(source, out, checkpoint, device):
    save_as_on(device, take_weights(source), source / "pytorch_model.bin")
    trace(str(source), out, TraceOptions(precision="fp32"))
    assert_same(ask(out, [{"text": "雨が[MASK]"}])[0], expected(checkpoint("ipadic"), "雨が[MASK]"))


def test_half_precision_in_shards(source, out):
    model = transformers.BertForMaskedLM.from_pretrained(source).half()
    (source / "model.safetensors").unlink()
    model.save_pretrained(source, max_shard_size="50KB")
    assert trace(str(source), out, TraceOptions(precision="fp32")).verification.top1_agreement == 1


def test_pickled_code_is_never_run(source, out, tmp_path):
    torch.save(take_weights(source) | {"extra": PickledCode(tmp_path / "ran")}, source / "pytorch_model.bin")
    assert_refused(source, out, "pickled code")
    assert not (tmp_path / "ran").exists()


def test_torchscript_is_never_loaded(source, out):
    (source / "model.safetensors").unlink()
    torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(str(source / "pytorch_model.bin"))
    assert_refused(source, out, "pytorch_model.bin is TorchScript")


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("config.json", {"model_type": "gpt2"}, "'gpt2'.*BERT, .*ModernBERT, RoBERTa and XLM-R"),
        ("config.json", {"auto_map": {"AutoModelForMaskedLM": "own.Model"}}, "own code"),
        ("config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("config.json", {"hidden_act": "mish"}, "mish"),
        ("config.json", {"is_decoder": True}, "is_decoder"),
        ("config.json", {"num_hidden_layers": 3}, "lacks 16 of the encoder's weights"),
        ("config.json", {"intermediate_size": 65}, "not the size"),
        ("config.json", {"vocab_size": 100}, "different checkpoints"),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}, "own code"),
        ("tokenizer_config.json", {"word_tokenizer_type": "sudachi"}, "sudachi"),
        ("tokenizer_config.json", {"mecab_kwargs": ...}, "--mecab-dictionary"),
        ("tokenizer_config.json", {"mecab_kwargs": {"mecab_dic": "unidic"}}, "--mecab-dictionary"),
        ("tokenizer_config.json", {"mecab_kwargs": {"mecab_option": "-u own.dic"}}, "own.dic"),
    ],
)
def test_what_cannot_be_traced_is_named(source, out, name, changes, message):
    edit_json(source / name, **changes)
    assert_refused(source, out, message)


def test_a_kernel_named_by_the_checkpoint_is_ignored(source, out):
    edit_json(source / "config.json", _attn_implementation="own/kernel", attn_implementation="own/kernel")
    assert trace(str(source), out, TraceOptions(precision="fp32")).verification.top1_agreement == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("config.json", "no config.json"),
        ("vocab.txt", "no tokenizer"),
        ("model.safetensors", "neither model.safetensors nor pytorch_model.bin"),
        ("tokenizer_config.json", "is Japanese.*--mecab-dictionary"),
    ],
)
def test_a_missing_file_is_named(source, out, name, message):
    (source / name).unlink()
    assert_refused(source, out, message)


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "model.safetensors"])
def test_a_truncated_file_is_refused(source, out, name):
    os.truncate(source / name, (source / name).stat().st_size // 2)
    assert_refused(source, out, "Cannot read")


@pytest.mark.parametrize("kept", [0, 800])
def test_a_vocabulary_cut_short_is_refused(source, out, kept):
    (source / "vocab.txt").write_text("".join((source / "vocab.txt").read_text().splitlines(True)[:kept]))
    assert_refused(source, out, "cut short")


def test_an_empty_folder_is_filled_where_it_is(source, out):
    (out / "lost+found").mkdir(parents=True)
    folder = out.stat().st_ino
    trace(str(source), out, TraceOptions(precision="fp32"))
    assert out.stat().st_ino == folder
    assert {path.name for path in out.iterdir()} == {"lost+found", "manifest.json", *read_manifest(out).files}


@pytest.mark.parametrize("value", [float("nan"), float("-inf")])
def test_a_weight_that_is_not_finite_is_refused_although_no_probe_reads_it(tmp_path, out, value):
    source = make_checkpoint(tmp_path / "diverged", "bert", extra_words=1, tie_word_embeddings=False)
    weights = take_weights(source)
    weights["bert.embeddings.word_embeddings.weight"][-1, 3] = value
    torch.save(weights, source / "pytorch_model.bin")
    assert_refused(source, out, "word_embeddings.weight holds NaN or infinity")


def test_a_checkpoint_without_a_trained_head_is_refused(source, out):
    transformers.BertForSequenceClassification.from_pretrained(source).save_pretrained(source)
    assert_refused(source, out, "no trained masked-language-model .* lacks cls.predictions")
    transformers.BertForMaskedLM.from_pretrained(source).save_pretrained(source)
    assert_refused(source, out, "no trained masked-language-model .* initial values")


@pytest.mark.parametrize(
    ("name", "dictionary"),
    [
        ("cl-tohoku/bert-base-japanese-whole-word-masking", "ipadic"),
        ("tohoku-nlp/bert-base-japanese-char", "ipadic"),
        ("cl-tohoku/bert-base-japanese-v2", "unidic-lite"),
        ("tohoku-nlp/bert-base-japanese-v3", "unidic-lite"),
    ],
)
@pytest.mark.parametrize("words", ["mecab", ...])
def test_a_tohoku_models_name_gives_its_dictionary(source, out, name, dictionary, words):
    edit_json(source / "tokenizer_config.json", mecab_kwargs=..., word_tokenizer_type=words)
    edit_json(source / "config.json", _name_or_path=name)
    assert trace(str(source), out, TraceOptions(precision="fp32")).tokenizer.mecab.dictionary == dictionary


def test_the_first_tohoku_vocabulary_gives_ipadic(tmp_path, out):
    source = make_checkpoint(tmp_path / "copy", "ipadic", vocab_size=32_000)
    known = {1233: "調査", 6219: "冒険", 8496: "遊び", 8639: "釣り", 11899: "狩り", 25965: "朝食"}
    known |= dict(enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]))
    (source / "vocab.txt").write_text("".join(f"{known.get(index, index)}\n" for index in range(32_000)))
    edit_json(source / "tokenizer_config.json", mecab_kwargs=...)
    assert_refused(source, out, "By its vocabulary, .* trained with ipadic", dictionary="unidic-lite")
    assert trace(str(source), out, TraceOptions(precision="fp32")).tokenizer.mecab.dictionary == "ipadic"


@pytest.mark.parametrize("described", [True, False])
def test_the_flag_gives_a_dictionary_that_the_checkpoint_does_not(source, out, described):
    edit_json(source / "tokenizer_config.json", mecab_kwargs=...)
    if not described:
        (source / "tokenizer_config.json").unlink()
    trace(str(source), out, TraceOptions(precision="fp32", dictionary="unidic-lite"))
    assert read_manifest(out).tokenizer.mecab.dictionary == "unidic-lite"


def test_the_flag_cannot_contradict_the_checkpoint(source, out):
    assert_refused(source, out, "By its tokenizer_config.json, .* trained with ipadic", dictionary="unidic-lite")
    edit_json(source / "config.json", _name_or_path="tohoku-nlp/bert-base-japanese-v3")
    assert (
        trace(
            str(source), source / "out", TraceOptions(precision="fp32", dictionary="ipadic")
        ).tokenizer.mecab.dictionary
        == "ipadic"
    )
    edit_json(source / "tokenizer_config.json", mecab_kwargs=...)
    assert_refused(source, out, "By its name, .* trained with unidic-lite", dictionary="ipadic")


def test_flags_that_do_not_apply_are_refused(checkpoint, out):
    assert_refused(checkpoint("bert"), out, "not tokenized by MeCab", dictionary="ipadic")
    assert_refused(checkpoint("bert"), out, "local folder", revision="main")
    assert_refused(checkpoint("bert"), out, "--name", name="a:b")
    assert_refused("./no/such/folder", out, "neither an existing folder nor a Hub name")


def test_a_graph_that_disagrees_is_not_written(source, out, monkeypatch):
    monkeypatch.setattr(onnx_attention, "MASKED_SCORE", 0.0)  # Texts in a row now see each other.
    assert_refused(source, out, "disagrees with transformers")


def test_only_a_bundle_is_replaced_and_only_when_asked(source, out):
    trace(str(source), out, TraceOptions(precision="fp32"))
    with pytest.raises(TraceError, match="--force"):
        trace(str(source), out, TraceOptions(precision="fp32", version="2"))
    trace(str(source), out, TraceOptions(precision="fp32", version="2", replace=True))
    assert (read_manifest(out).version, list(out.parent.iterdir())) == ("2", [out])
    (source / "manifest.json").write_text(json.dumps({"name": "another tool's"}))
    with pytest.raises(TraceError, match="is not a bundle"):
        trace(str(source), source, TraceOptions(precision="fp32", replace=True))


@pytest.mark.parametrize("target", ["onnx", "torchscript"])
def test_running_out_of_room_leaves_nothing(anaume, source, out, target):
    result = anaume("trace", source, "--out", out, "--target", target, limits={resource.RLIMIT_FSIZE: 50_000})
    assert result.returncode == 1
    assert "File too large. Free some space" in result.stderr
    assert list(out.parent.iterdir()) == []


def test_a_failed_download_has_its_own_exit_status(anaume, out, tmp_path):
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HOME": str(tmp_path / "hub")}
    result = anaume("trace", "owner/model", "--revision", "v2", "--out", out, env=hub)
    assert result.returncode == 3
    assert "Could not download owner/model at v2" in result.stderr
    assert "Traceback" not in result.stderr
    assert list(out.parent.iterdir()) == []
