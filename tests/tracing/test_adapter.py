"""Adapters as peft saves them. Each must answer as the model did in training, with the adapter unmerged."""

import shutil
import sys

import peft
import pytest
import torch
import transformers

from anaume.errors import AnaumeError
from tests.support.checkpoints import edit_json, make_checkpoint
from tests.support.tracing import PickledCode, assert_refused, offline_hub, take_weights
from tests.tracing.adapters import ATTENTION, assert_serves, lora, train
from tracing.adapter import MERGEABLE
from tracing.checkpoint import load_config, load_model
from tracing.options import TraceOptions
from tracing.sources.identity import state_of
from tracing.sources.locate import located
from tracing.trace import trace

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # peft's advice on training.

IDS = torch.arange(5, 45)[None]


def assert_loads_as(source, trained):
    with located(str(source), None, print) as found:
        ours = load_model(found, load_config(found, "onnx"))
    torch.testing.assert_close(ours(IDS).logits, trained(input_ids=IDS).logits, atol=1e-4, rtol=0)
    return found


@pytest.fixture
def adapter(tmp_path):
    return tmp_path / "adapter"


def test_an_adapter_beside_its_base_is_served(source, out):
    (trained := train(source)).save_pretrained(source)
    edit_json(source / "adapter_config.json", base_model_name_or_path="/where/it/was/trained")
    base = (source / "model.safetensors").read_bytes()
    trace(str(source), out, TraceOptions(precision="fp32"))
    assert_serves(out, trained, source)
    assert (source / "model.safetensors").read_bytes() == base  # The merge is in place, and the file is mapped.


CONFIGS = {
    "patterns": lambda: lora(rank_pattern={"value": 2}, alpha_pattern={"layer.1.attention.self.query": 32}),
    "rslora": lambda: lora(use_rslora=True),
    "dora": lambda: lora(use_dora=True),
    "pissa": lambda: lora(init_lora_weights="pissa"),
    "all-biases": lambda: lora(bias="all"),
    "own-biases": lambda: lora(bias="lora_only"),
    "lora-bias": lambda: lora(lora_bias=True),
    "all-linear": lambda: lora(target_modules="all-linear"),
    "one-layer": lambda: lora(layers_to_transform=[1]),
    "any-task": lambda: lora(task_type="TOKEN_CLS"),
    "saved-head": lambda: lora(modules_to_save=["cls"]),
    "saved-decoder": lambda: lora(modules_to_save=["decoder"]),
    "saved-embeddings": lambda: lora(modules_to_save=["word_embeddings"]),
    "embeddings": lambda: lora(target_modules=["word_embeddings"]),
    "decoder": lambda: lora(target_modules=["decoder"]),
    "embeddings-and-decoder": lambda: lora(target_modules=["word_embeddings", "decoder"]),
    "kept-tied": lambda: lora(target_modules=["word_embeddings"], ensure_weight_tying=True),
    "some-tokens": lambda: lora(trainable_token_indices=[7, 8]),
    "ADALORA": lambda: peft.AdaLoraConfig(target_modules=ATTENTION, total_step=10),
    "IA3": lambda: peft.IA3Config(),
    "LOHA": lambda: peft.LoHaConfig(target_modules=ATTENTION),
    "LOKR": lambda: peft.LoKrConfig(target_modules=ATTENTION),
    "OFT": lambda: peft.OFTConfig(target_modules=ATTENTION, r=4, oft_block_size=0),
    "VERA": lambda: peft.VeraConfig(target_modules=ATTENTION, r=8),
    "LN_TUNING": lambda: peft.LNTuningConfig(target_modules=["LayerNorm"]),
    "TRAINABLE_TOKENS": lambda: peft.TrainableTokensConfig(target_modules=["word_embeddings"], token_indices=[7, 8]),
}


@pytest.mark.parametrize("name", dict.fromkeys([*CONFIGS, *MERGEABLE[1:]]))
def test_what_peft_writes_is_merged(checkpoint, adapter, name):
    (trained := train(checkpoint("bert"), CONFIGS[name]())).save_pretrained(adapter)
    assert_loads_as(adapter, trained)


@pytest.mark.parametrize("kind", ["roberta", "distilbert", "albert", "electra", "deberta", "modernbert"])
def test_every_family(checkpoint, adapter, kind):
    (trained := train(checkpoint(kind), lora(target_modules="all-linear", bias="all"))).save_pretrained(adapter)
    assert_loads_as(adapter, trained)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"modules_to_save": ["word_embeddings", "decoder"]},
        {"modules_to_save": ["word_embeddings"]},
        {"modules_to_save": ["cls"]},
        {"target_modules": ["word_embeddings"]},
        {"trainable_token_indices": [7, 8]},
    ],
    ids=str,
)
def test_added_tokens(checkpoint, adapter, out, settings):
    (trained := train(checkpoint("bert"), lora(**settings), added=1)).save_pretrained(adapter)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint("bert"))
    assert tokenizer.add_tokens(["anaume"]) == 1
    tokenizer.save_pretrained(adapter)
    trace(str(adapter), out, TraceOptions(precision="fp32"))
    assert_serves(out, trained, adapter, "The anaume [MASK]")


def test_added_tokens_without_their_tokenizer_are_refused(checkpoint, adapter, out):
    train(checkpoint("bert"), added=1).save_pretrained(adapter)
    assert_refused(adapter, out, "its base's tokenizer lacks them. With '--tokenizer'")


def test_added_tokens_without_their_embeddings_are_refused(checkpoint, adapter, out):
    (trained := train(checkpoint("bert"), added=1)).save_pretrained(adapter, save_embedding_layers=False)
    trained.config.save_pretrained(adapter)
    assert_refused(adapter, out, "lacks the weights of tokens that were added")


@pytest.mark.parametrize("settings", [{"modules_to_save": ["cls"]}, {"init_lora_weights": "pissa"}], ids=str)
def test_a_base_that_was_saved_with_the_adapter_attached(source, settings):
    (trained := train(source, lora(**settings))).save_pretrained(source)
    take_weights(source)
    torch.save(trained.get_base_model().state_dict(), source / "pytorch_model.bin")
    assert_loads_as(source, trained)


def test_the_adapter_brings_the_head_that_its_base_lacks(source, adapter):
    transformers.BertForSequenceClassification.from_pretrained(source).save_pretrained(source)
    (trained := train(source, lora(modules_to_save=["cls"]))).save_pretrained(adapter)
    assert_loads_as(adapter, trained)


def test_a_pickled_adapter_is_read_and_never_run(checkpoint, adapter, tmp_path, out, monkeypatch):
    (trained := train(checkpoint("bert"))).save_pretrained(adapter, safe_serialization=False)
    monkeypatch.setattr("torch.load", lambda *_, **__: pytest.fail("This can run a file's code."))
    assert_loads_as(adapter, trained)
    weights = peft.get_peft_model_state_dict(trained)
    torch.save(weights | {"extra": PickledCode(tmp_path / "ran")}, adapter / "adapter_model.bin")
    assert_refused(adapter, out, "adapter_model.bin .* pickled code")
    assert not (tmp_path / "ran").exists()


def test_two_files_of_an_adapter_must_agree(checkpoint, adapter, out):
    (trained := train(checkpoint("bert"))).save_pretrained(adapter)
    trained.save_pretrained(adapter, safe_serialization=False)
    assert_loads_as(adapter, trained)
    train(checkpoint("bert"), lora(r=2)).save_pretrained(adapter, safe_serialization=False)
    assert_refused(adapter, out, "differ, adapter_model.safetensors and adapter_model.bin")


def test_a_base_on_the_hub_is_taken_at_the_adapters_revision(source, adapter, tmp_path, out):
    name, used = "tohoku-nlp/bert-base-japanese", "a" * 40
    (trained := train(source)).save_pretrained(adapter)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=name, revision=used)
    edit_json(source / "tokenizer_config.json", mecab_kwargs=...)
    with offline_hub(tmp_path / "hub") as publish:
        assert_refused(adapter, out, f"Could not download {name} at {used}.*the base that adapter names")
        publish(name, used, source)
        publish(name, "b" * 40, make_checkpoint(tmp_path / "newer", "ipadic", seed=1))
        publish("owner/tuned", "c" * 40, adapter)
        assert assert_loads_as(adapter, trained).commit == used
        manifest = trace("owner/tuned", out, TraceOptions(precision="fp32"))
    assert (manifest.label, manifest.revision, manifest.tokenizer.mecab.dictionary) == ("tuned:1", "c" * 40, "ipadic")


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize("place", ["base", "base/lora", "adapter", "alone", "inner.zip"])
def test_an_adapter_in_an_archive(checkpoint, tmp_path, kind, place):
    files = tmp_path / "files"
    if place != "alone":
        shutil.copytree(checkpoint("bert"), files / "base")
    (trained := train(checkpoint("bert"))).save_pretrained(files / place)
    if place == "inner.zip":
        shutil.make_archive(files / "inner", "zip", (files / place).rename(tmp_path / "inner"))
    assert_loads_as(shutil.make_archive(tmp_path / "model", kind, files), trained)


@pytest.mark.parametrize("settings", [{}, {"use_dora": True}])
def test_an_adapter_is_not_applied_to_weights_that_already_hold_it(source, tmp_path, out, settings):
    (trained := train(source, lora(**settings))).save_pretrained(source)
    trained.save_pretrained(source / "checkpoint-500")
    (merged := trained.merge_and_unload()).save_pretrained(tmp_path / "merged")
    (tmp_path / "merged/model.safetensors").replace(source / "model.safetensors")
    assert_refused(source, out, "already hold its adapter")
    (source / "adapter_config.json").unlink()
    assert_loads_as(source, merged)
    assert_loads_as(shutil.make_archive(tmp_path / "run", "tar", source), merged)


def test_the_base_that_an_adapter_names_is_trusted_however_alike_they_are(source, adapter, tmp_path):
    train(source).merge_and_unload().save_pretrained(tmp_path / "merged")
    (tmp_path / "merged/model.safetensors").replace(source / "model.safetensors")
    (trained := train(source)).save_pretrained(adapter)
    assert_loads_as(adapter, trained)


@pytest.mark.parametrize("named", ["", "adapter_model.safetensors"])
def test_the_cache_notices_a_change_to_a_local_base(source, adapter, named):
    train(source).save_pretrained(adapter)
    before = state_of(str(adapter / named))
    edit_json(source / "config.json", layer_norm_eps=1e-6)
    assert state_of(str(adapter / named)) != before


def test_an_adapter_in_a_folder_below_the_weights_is_not_overlooked(source, out):
    (trained := train(source)).save_pretrained(source / "legal")
    assert_refused(source, out, "has an adapter in its folder legal")
    assert_loads_as(source / "legal", trained)
    assert_loads_as(source / "model.safetensors", transformers.BertForMaskedLM.from_pretrained(source))


def test_a_state_dict_with_an_adapter_inside_is_refused_as_such(source, out):
    torch.save(train(source).state_dict(), source / "last.ckpt")
    assert_refused(source / "last.ckpt", out, "If they are an adapter's, save it with peft")


@pytest.mark.parametrize("config", ["PromptTuningConfig", "PrefixTuningConfig", "PromptEncoderConfig"])
def test_a_kind_that_adds_tokens_to_each_text_is_refused_by_name(source, out, config):
    config = getattr(peft, config)(task_type="FEATURE_EXTRACTION", num_virtual_tokens=2)
    config.save_pretrained(source)
    assert_refused(source, out, f"of the kind {config.peft_type.value}, which anaume cannot merge")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/no/such/folder"}, "adapter for /no/such/folder, and there is no such"),
        ({"r": 2}, "does not fit its base model: .*size mismatch"),
        ({"target_modules": ["query"]}, "no place for its .*value.lora_A"),
        ({"target_modules": ["query", "key", "value"]}, "it lacks .*key.lora_A"),
        ({"use_future_scaling": True}, "use_future_scaling=True, which peft .* does not know"),
        ({"megatron_config": {"a": 1}, "megatron_core": "own_code"}, "has megatron_config"),
        ({"init_lora_weights": "lora_ga"}, "'lora_ga', which changed its base"),
        ({"alora_invocation_tokens": [5]}, "has alora_invocation_tokens"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(checkpoint, adapter, out, changes, message):
    train(checkpoint("bert")).save_pretrained(adapter)
    edit_json(adapter / "adapter_config.json", **changes)
    assert_refused(adapter, out, message)


def test_a_classifiers_adapter_is_refused(source, out):
    classifier = transformers.BertForSequenceClassification.from_pretrained(source)
    peft.get_peft_model(classifier, lora(task_type="SEQ_CLS")).save_pretrained(source)
    assert_refused(source, out, "no place for its classifier")
    (source / "adapter_model.safetensors").unlink()
    assert_refused(source, out, "neither adapter_model.safetensors nor adapter_model.bin")


def test_a_merge_that_changes_the_answers_is_refused(checkpoint, adapter, out, monkeypatch):
    train(checkpoint("bert"), lora(target_modules=["word_embeddings"])).save_pretrained(adapter)
    monkeypatch.setattr("tracing.adapter._untie", lambda model: None)
    assert_refused(adapter, out, "merging it changes its answers")


def test_only_an_adapter_needs_peft(source, adapter, monkeypatch):
    (trained := train(source)).save_pretrained(adapter)
    plain = transformers.BertForMaskedLM.from_pretrained(source)
    monkeypatch.setitem(sys.modules, "peft", None)
    assert_loads_as(source, plain)
    with pytest.raises(AnaumeError, match="'peft' is missing"):
        assert_loads_as(adapter, trained)
