"""Small checkpoints with random weights and real tokenizers, for each architecture."""

import io
import json
import string
import unicodedata
from pathlib import Path

import fugashi
import ipadic
import sentencepiece
import tokenizers
import torch
import transformers
import unidic_lite

SENTENCES = (Path(__file__).parents[2] / "benchmarks/corpus.txt").read_text().splitlines()
_ENGLISH = ["The capital of France is Paris.", "A quick brown fox jumps over the lazy dog, playing."]
_TRAINING = [
    *SENTENCES,
    *_ENGLISH * 9,
    "お爺さんは森に狩りへ出かける。東北大学の株式会社。データ。日本の首都は東京です。",
]
MAX_TOKENS = 64

_BERT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
_ROBERTA = _BERT | {"max_position_embeddings": MAX_TOKENS + 2, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
_MODELS = {
    "bert": ("BertForMaskedLM", _BERT | {"max_position_embeddings": MAX_TOKENS}),
    "distilbert": (
        "DistilBertForMaskedLM",
        {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 64, "max_position_embeddings": MAX_TOKENS},
    ),
    "roberta": ("RobertaForMaskedLM", _ROBERTA),
    "xlm-roberta": ("XLMRobertaForMaskedLM", _ROBERTA),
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
KINDS = {
    "bert": ("bert", {"tokenizer_class": "BertTokenizer", "do_lower_case": False}),
    "distilbert": ("distilbert", {"tokenizer_class": "DistilBertTokenizer", "do_lower_case": True}),
    "roberta": ("roberta", {"tokenizer_class": "RobertaTokenizer", "mask_token": _SWALLOWS_SPACE}),
    "xlm-roberta": ("xlm-roberta", {"tokenizer_class": "XLMRobertaTokenizer"}),
    "ipadic": ("bert", _mecab("ipadic")),
    "unidic-lite": ("bert", _mecab("unidic_lite", do_lower_case=True)),
    "characters": ("bert", _mecab("ipadic", subword_tokenizer_type="character")),
}


def make_checkpoint(folder, kind, seed=0, extra_words=0, **config):
    architecture, tokenizer_config = KINDS[kind]
    folder.mkdir(parents=True)
    write = {"roberta": _byte_pairs, "xlm-roberta": _sentencepiece}.get(architecture, _wordpieces)
    size = write(folder) + extra_words
    if extra_words:
        with (folder / "vocab.txt").open("a") as vocabulary:
            vocabulary.writelines(f"word{number}\n" for number in range(extra_words))
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    name, defaults = _MODELS[architecture]
    model_class = getattr(transformers, name)
    torch.manual_seed(seed)
    model = model_class(model_class.config_class(**{"vocab_size": size} | defaults | config))
    with torch.no_grad():  # Far from the initial values, so that context and every bias matter.
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def edit_json(path, **changes):
    """A value of ... removes its key."""
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({name: value for name, value in content.items() if value is not ...}))


def _wordpieces(folder):
    text = unicodedata.normalize("NFKC", " ".join(_TRAINING))
    characters = sorted(set(text + string.ascii_letters + string.digits + "é") - {" "})
    words = set()
    for dictionary in (ipadic, unidic_lite):
        tagger = fugashi.GenericTagger(f'-d "{dictionary.DICDIR}" -r "{dictionary.DICDIR}/mecabrc"')
        words |= {word.surface for word in tagger(text)}
    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters]
    entries += [f"##{character}" for character in characters] + sorted(words - set(characters))
    (folder / "vocab.txt").write_text("\n".join(entries) + "\n")
    return len(entries)


def _byte_pairs(folder):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokenizer.train_from_iterator(_TRAINING, 900, special_tokens=special, show_progress=False)
    tokenizer.save_model(str(folder))
    return tokenizer.get_vocab_size()


def _sentencepiece(folder):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_TRAINING), model_writer=model, vocab_size=640, num_threads=1, minloglevel=2
    )
    (folder / "sentencepiece.bpe.model").write_bytes(model.getvalue())
    return 642  # XLM-R adds <pad> and <mask>.
