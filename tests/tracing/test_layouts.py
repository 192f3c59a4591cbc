"""Checkpoints as each version of transformers saves them, and with the parts that people leave out."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers

from tests.support.checkpoints import edit_json, make_checkpoint
from tests.support.engine import ask
from tests.support.tracing import assert_answers_as, assert_refused, offline_hub, take_weights
from tests.tracing.layouts.write import TEXT
from tracing.options import TraceOptions
from tracing.tokenizers.fit import check_fit
from tracing.trace import trace

SENTENCE = "The Paris がぎぐ 東北大学の [MASK]"


@pytest.fixture
def copy(checkpoint, tmp_path):
    return lambda kind: shutil.copytree(checkpoint(kind), tmp_path / "copy")


@pytest.fixture(params=[4, 5], ids="transformers-{}".format)
def saved(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("layouts") / f"transformers-{request.param}.tar.gz", tmp_path / "in")
    return tmp_path / "in"


def assert_answers_as_when_saved(source, out, **options):
    trace(str(source), out, TraceOptions(target="torchscript", **options))
    (answer,) = ask(out, [{"text": TEXT.format(mask="[MASK]"), "top_k": 1000}])
    theirs, candidates = json.loads((source / "scores.json").read_text()), answer["masks"][0]["candidates"]
    assert [each["score"] for each in candidates] == pytest.approx([theirs[e["token"]] for e in candidates], abs=1e-5)
    return candidates


@pytest.mark.parametrize("tying", ["tied", "untied"])
@pytest.mark.parametrize("kind", ["bert", "roberta", "mecab"])
def test_a_checkpoint_with_added_tokens_answers_as_it_did_when_saved(saved, out, kind, tying):
    candidates = assert_answers_as_when_saved(saved / f"{kind}-{tying}", out)
    assert {each["token_str"]: each["sequence"] for each in candidates}["図書館"] == TEXT.format(mask="図書館")
    (answer,) = ask(out, [{"text": "の[MASK]と", "targets": ["図書館"]}])
    (candidate,) = answer["masks"][0]["candidates"]
    assert (len(candidate["tokens"]), candidate["sequence"]) == (1, "の図書館と")


@pytest.mark.parametrize("kind", ["bert", "roberta", "mecab"])
def test_a_trainers_folder_takes_its_tokenizer_from_the_flag(saved, out, kind):
    run = saved / f"{kind}-tied"
    (source := run / "checkpoint-500").mkdir()
    for name in ("config.json", "model.safetensors", "scores.json"):
        shutil.copy(run / name, source)
    torch.save({"state": {}}, source / "optimizer.pt")
    assert_refused(source, out, f"no tokenizer.*'--tokenizer'.*such as {run}")
    assert_answers_as_when_saved(source, out, tokenizer=str(run))


def test_the_tokenizer_can_come_from_the_hub_and_its_name_gives_the_dictionary(source, checkpoint, tmp_path, out):
    edit_json(source / "tokenizer_config.json", mecab_kwargs=...)
    with offline_hub(tmp_path / "hub") as publish:
        publish("tohoku-nlp/bert-base-japanese", "a" * 40, source)
        for name in ("vocab.txt", "tokenizer_config.json"):
            (source / name).unlink()
        trace(str(source), out, TraceOptions(precision="fp32", tokenizer="tohoku-nlp/bert-base-japanese"))
    assert_answers_as(out, checkpoint("ipadic"))


def test_a_tokenizer_that_is_not_the_models_is_refused(anaume, source, copy, out):
    vocabulary = copy("ipadic") / "vocab.txt"
    vocabulary.write_text("".join(vocabulary.read_text().splitlines(True)[:-200]))
    result = anaume("trace", source, "--out", out, "--tokenizer", vocabulary.parent)
    assert (result.returncode, "different checkpoints" in result.stderr) == (1, True)
    assert_refused(source, out, "'--tokenizer' takes a folder or a Hub name", tokenizer=str(vocabulary))


def test_a_tokenizer_that_matches_only_in_size_is_refused(tmp_path, out):
    def write_vocabulary(folder, words):
        (folder / "vocab.txt").write_text("\n".join([*entries[: -len(words)], *words]) + "\n")

    source = make_checkpoint(tmp_path / "source", "bert", extra_words=800, hidden_size=64)
    entries, other = (source / "vocab.txt").read_text().splitlines(), shutil.copytree(source, tmp_path / "other")
    write_vocabulary(source, [f"{mark}word{number}" for number in range(400) for mark in ("", "##")])
    write_vocabulary(other, [f"{mark}word{number}" for mark in ("", "##") for number in range(400)])
    weights = take_weights(source)
    table = weights["bert.embeddings.word_embeddings.weight"]
    table[-799::2] = table[-800::2] + 0.05 * torch.randn(400, 64)  # As training leaves "word" and "##word".
    torch.save(weights, source / "pytorch_model.bin")
    assert_refused(source, out, "not trained with the tokenizer of other", tokenizer=str(other))
    trace(str(source), out, TraceOptions(precision="fp32", tokenizer=str(shutil.copytree(source, tmp_path / "own"))))
    step = source.rename(other / "checkpoint-500")
    trace(str(step), out, TraceOptions(precision="fp32", tokenizer=str(other), replace=True))


def test_embeddings_that_have_learned_only_frequencies_say_nothing_of_a_tokenizer():
    tokens = [f"{mark}word{number}" for mark in ("", "##") for number in range(400)]
    table = 0.02 * torch.randn(800, 128) + 0.1 * torch.randn(800, 2) @ torch.randn(2, 128)
    check_fit({token: index for index, token in enumerate(tokens)}, table, "its own")


def test_torchs_old_format_with_the_old_names_and_no_decoder_bias(source, checkpoint, out):
    weights = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): tensor
        for name, tensor in take_weights(source).items()
    }
    weights["cls.predictions.decoder.weight"] = weights["bert.embeddings.word_embeddings.weight"]
    weights["cls.seq_relationship.bias"] = torch.zeros(2)
    assert "cls.predictions.decoder.bias" not in weights
    torch.save(weights, source / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    trace(str(source), out, TraceOptions(precision="fp32"))
    assert_answers_as(out, checkpoint("ipadic"))


def test_a_head_with_no_bias_or_no_untied_decoder_is_refused(source, out):
    weights = take_weights(source)
    torch.save(
        {name: each for name, each in weights.items() if name != "cls.predictions.bias"}, source / "pytorch_model.bin"
    )
    assert_refused(source, out, "no trained .* lacks cls.predictions.bias")
    torch.save(weights, source / "pytorch_model.bin")
    edit_json(source / "config.json", tie_word_embeddings=False)
    assert_refused(source, out, "no trained .* lacks cls.predictions.decoder.weight")


@pytest.mark.parametrize(
    ("kind", "architectures"),
    [
        ("bert", ["BertForPreTraining"]),
        ("xlm-roberta", ["XLMRobertaForMaskedLM"]),
        ("ipadic", ...),
        ("distilbert", ...),
        ("roberta", None),
    ],
)
def test_a_missing_model_type_is_worked_out(copy, checkpoint, out, kind, architectures):
    edit_json((source := copy(kind)) / "config.json", model_type=..., architectures=architectures)
    assert trace(str(source), out, TraceOptions(precision="fp32")).architecture == kind.replace("ipadic", "bert")
    assert_answers_as(out, checkpoint(kind))


def test_a_model_type_that_cannot_be_worked_out_is_asked_for(copy, out):
    edit_json((source := copy("xlm-roberta")) / "config.json", model_type=..., architectures=...)
    assert_refused(source, out, 'Add a line such as "model_type": "xlm-roberta"')
    edit_json(source / "config.json", architectures=["MegatronBertForMaskedLM"])
    assert_refused(source, out, "MegatronBertForMaskedLM")


def test_berts_own_tokenizer_with_whole_kanji_words_needs_no_dictionary(copy, out):
    source = copy("bert")
    edit_json(source / "tokenizer_config.json", tokenizer_class=..., tokenize_chinese_chars=False)
    assert trace(str(source), out, TraceOptions(precision="fp32")).tokenizer.mecab is None
    assert transformers.AutoTokenizer.from_pretrained(source).tokenize("東北大学") == ["東北大学"]
    assert_answers_as(out, source, SENTENCE)


def test_roberta_with_no_tokenizer_settings_leaves_no_space_before_the_mask(copy, checkpoint, out):
    ((source := copy("roberta")) / "tokenizer_config.json").unlink()
    trace(str(source), out, TraceOptions(precision="fp32"))
    assert_answers_as(out, checkpoint("roberta"), "The [MASK] of  [MASK]")


def test_a_space_left_before_the_mask_fails_the_trace(copy, out, monkeypatch):
    edit_json(
        (source := copy("roberta")) / "tokenizer_config.json", mask_token={"__type": "AddedToken", "content": "<mask>"}
    )
    monkeypatch.setattr("model_server.text.library._let_mask_take_space", lambda *_: "(?!)")
    assert_refused(source, out, "'Ġ', '<mask>'")


@pytest.mark.parametrize("vocabulary", ["vocab.txt", "tokenizer.json"])
def test_a_cased_vocabulary_is_not_lowercased_for_want_of_a_setting(copy, checkpoint, out, vocabulary):
    source = copy("bert")
    edit_json(source / "tokenizer_config.json", do_lower_case=...)
    if vocabulary == "tokenizer.json":
        transformers.AutoTokenizer.from_pretrained(checkpoint("bert")).backend_tokenizer.save(str(source / vocabulary))
        for name in ("vocab.txt", "tokenizer_config.json"):
            (source / name).unlink()
    steps = []
    trace(str(source), out, TraceOptions(precision="fp32"), steps.append)
    assert any("do_lower_case" in step for step in steps)
    assert_answers_as(out, checkpoint("bert"), SENTENCE)


def test_an_uncased_japanese_vocabulary_keeps_its_voicing_marks(copy, tmp_path, out):
    source = copy("bert")
    entries = (source / "vocab.txt").read_text().splitlines()
    uncased = [each if each == each.lower() or each[0] == "[" else f"[unused{n}]" for n, each in enumerate(entries)]
    (source / "vocab.txt").write_text("\n".join(uncased) + "\n")
    stated = shutil.copytree(source, tmp_path / "stated")
    edit_json(stated / "tokenizer_config.json", do_lower_case=True, strip_accents=False)
    edit_json(source / "tokenizer_config.json", do_lower_case=...)
    trace(str(source), out, TraceOptions(precision="fp32"))
    assert_answers_as(out, stated, "The 雨が[MASK]")
    reserved = next(each for each in uncased if "unused" in each)
    (answer,) = ask(out, [{"text": "雨が降る", "mask_index": 1, "targets": [reserved]}])
    assert answer["masks"][0]["candidates"][0]["tokens"] == [uncased.index(reserved)]


def test_an_added_token_that_anaume_would_split_otherwise_is_refused_by_name(source, out):
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokenizer.add_tokens([transformers.AddedToken("x", single_word=True)])
    tokenizer.save_pretrained(source)
    assert_refused(source, out, "cannot reproduce this tokenizer: it splits .* and transformers into")
