"""Small checkpoints with random weights and real tokenizers, for each architecture."""

import json
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import pytest
import torch
import transformers

from tests.support import vocabularies

SENTENCES = vocabularies.SENTENCES
MAX_TOKENS = 64

_BERT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
_ROBERTA = _BERT | {"max_position_embeddings": MAX_TOKENS + 2, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
_NARROW = _BERT | {"max_position_embeddings": MAX_TOKENS, "embedding_size": 16}
# The real ones have 256 buckets, and a window of 128.
_DEBERTA = _BERT | {"max_position_embeddings": MAX_TOKENS, "position_buckets": 16, "relative_attention": True}
_DEBERTA |= {"share_att_key": True, "norm_rel_ebd": "layer_norm", "pos_att_type": ["p2c", "c2p"]}
_DEBERTA |= {"position_biased_input": False, "type_vocab_size": 0, "layer_norm_eps": 1e-7}
_MODERNBERT = _BERT | {"max_position_embeddings": MAX_TOKENS, "num_hidden_layers": 4, "local_attention": 8}
_MODERNBERT |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"])
_MODELS = {
    "bert": ("BertForMaskedLM", _BERT | {"max_position_embeddings": MAX_TOKENS}),
    "distilbert": (
        "DistilBertForMaskedLM",
        {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 64, "max_position_embeddings": MAX_TOKENS},
    ),
    "roberta": ("RobertaForMaskedLM", _ROBERTA),
    "xlm-roberta": ("XLMRobertaForMaskedLM", _ROBERTA),
    "camembert": ("CamembertForMaskedLM", _ROBERTA),
    "albert": ("AlbertForMaskedLM", _NARROW | {"num_hidden_layers": 3}),
    "electra": ("ElectraForMaskedLM", _NARROW),
    "deberta": ("DebertaV2ForMaskedLM", _DEBERTA),
    "modernbert": ("ModernBertForMaskedLM", _MODERNBERT),
}


def _mecab(dictionary, **more):
    return {
        "tokenizer_class": "BertJapaneseTokenizer",
        "word_tokenizer_type": "mecab",
        "subword_tokenizer_type": "wordpiece",
        "do_lower_case": False,
        "mecab_kwargs": {"mecab_dic": dictionary},
    } | more


_SWALLOWS_SPACE = {"__type": "AddedToken", "content": "<mask>", "lstrip": True, "normalized": False, "special": True}


def _special(**tokens):
    return {f"{name}_token": token for name, token in tokens.items()}


_BRACKETED = _special(cls="[CLS]", sep="[SEP]", pad="[PAD]", mask="[MASK]", unk="[UNK]")
_LINE = _mecab("unidic_lite", subword_tokenizer_type="sentencepiece", do_lower_case=True, keep_accents=True)
_LINE |= _BRACKETED | _special(pad="<pad>", unk="<unk>")
_LINE["auto_map"] = {"AutoTokenizer": ["distilbert_japanese_tokenizer.DistilBertJapaneseTokenizer", None]}
_MODERNBERT_JA = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "add_eos_token": True, "legacy": False}
_MODERNBERT_JA |= _special(bos="<s>", eos="</s>", cls="<cls>", sep="<sep>", pad="<pad>", mask="<mask>", unk="<unk>")
_RINNA = {"tokenizer_class": "T5Tokenizer", "extra_ids": 0, "do_lower_case": True} | _BRACKETED | _special(unk="<unk>")


class Kind(NamedTuple):
    architecture: str
    vocabulary: Callable
    tokenizer_config: dict
    config: Mapping = MappingProxyType({})


KINDS = {
    "bert": Kind("bert", vocabularies.wordpieces, {"tokenizer_class": "BertTokenizer", "do_lower_case": False}),
    "distilbert": Kind(
        "distilbert", vocabularies.wordpieces, {"tokenizer_class": "DistilBertTokenizer", "do_lower_case": True}
    ),
    "roberta": Kind(
        "roberta", vocabularies.byte_pairs, {"tokenizer_class": "RobertaTokenizer", "mask_token": _SWALLOWS_SPACE}
    ),
    "xlm-roberta": Kind("xlm-roberta", vocabularies.xlm_roberta, {"tokenizer_class": "XLMRobertaTokenizer"}),
    "ipadic": Kind("bert", vocabularies.wordpieces, _mecab("ipadic")),
    "unidic-lite": Kind("bert", vocabularies.wordpieces, _mecab("unidic_lite", do_lower_case=True)),
    "characters": Kind("bert", vocabularies.wordpieces, _mecab("ipadic", subword_tokenizer_type="character")),
    "camembert": Kind("camembert", vocabularies.camembert, {}),
    "electra": Kind("electra", vocabularies.wordpieces, {"tokenizer_class": "ElectraTokenizer", "do_lower_case": True}),
    "albert": Kind("albert", vocabularies.albert, {"keep_accents": True}),
    "modernbert": Kind(
        "modernbert", vocabularies.modernbert, {"tokenizer_class": "PreTrainedTokenizerFast"} | _BRACKETED
    ),
    "modernbert-ja": Kind("modernbert", vocabularies.modernbert_ja, _MODERNBERT_JA, {"num_hidden_layers": 3}),
    "deberta": Kind("deberta", vocabularies.deberta, {"tokenizer_class": "DebertaV2Tokenizer", "do_lower_case": False}),
    "deberta-characters": Kind(
        "deberta",
        vocabularies.wordpieces,
        _mecab("", word_tokenizer_type="basic", subword_tokenizer_type="character", mecab_kwargs=None),
        {"conv_kernel_size": 3, "conv_act": "gelu"},
    ),
    "line": Kind("distilbert", vocabularies.line, _LINE),
    "rinna": Kind("roberta", vocabularies.rinna, _RINNA, {"pad_token_id": 3, "type_vocab_size": 2}),
}


# These differ from one of the above only in their tokenizer's files, so fewer tests use them.
VARIANTS = {
    "llm-jp": Kind("modernbert", vocabularies.llm_jp, _MODERNBERT_JA),
    "mmbert": Kind("modernbert", vocabularies.mmbert, _MODERNBERT_JA, {"cls_token_id": 1, "bos_token_id": 2}),
    "waseda": Kind(
        "roberta",
        vocabularies.waseda,
        {"tokenizer_class": "AlbertTokenizer", "keep_accents": True},
        {"pad_token_id": 0},
    ),
}


def make_checkpoint(folder, kind, seed=0, extra_words=0, **config):
    architecture, write, tokenizer_config, own_config = (KINDS | VARIANTS)[kind]
    folder.mkdir(parents=True)
    size = write(folder) + extra_words
    if extra_words:
        with (folder / "vocab.txt").open("a") as vocabulary:
            vocabulary.writelines(f"word{number}\n" for number in range(extra_words))
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    name, defaults = _MODELS[architecture]
    model_class = getattr(transformers, name, None) or pytest.skip(f"this transformers has no {name}")
    torch.manual_seed(seed)
    model = model_class(model_class.config_class(**{"vocab_size": size} | defaults | dict(own_config) | config))
    with torch.no_grad():  # Far from the initial values, so that context and every bias matter.
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def edit_json(path, /, **changes):
    """A value of ... removes its key."""
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({name: value for name, value in content.items() if value is not ...}))
