"""Small tokenizers, in the files that each family's real checkpoints have. Each function returns its size."""

import io
import json
import math
import string
import unicodedata
from pathlib import Path

import fugashi
import ipadic
import sentencepiece
import tokenizers
import unidic_lite
from tokenizers import decoders, normalizers, pre_tokenizers, processors

from tracing.tokenizers.sentencepiece_schema import import_schema

SENTENCES = (Path(__file__).parents[2] / "benchmarks/corpus.txt").read_text().splitlines()
_ENGLISH = ["The capital of France is Paris.", "A quick brown fox jumps over the lazy dog, playing."]
_TRAINING = [
    *SENTENCES,
    *_ENGLISH * 9,
    "お爺さんは森に狩りへ出かける。東北大学の株式会社。データ。日本の首都は東京です。",
]


def _tagger(dictionary):
    return fugashi.GenericTagger(f'-d "{dictionary.DICDIR}" -r "{dictionary.DICDIR}/mecabrc"')


def split_into_words(lines):
    tagger = _tagger(unidic_lite)
    return [" ".join(word.surface for word in tagger(line)) for line in lines]


def wordpieces(folder):
    text = unicodedata.normalize("NFKC", " ".join(_TRAINING))
    characters = sorted(set(text + string.ascii_letters + string.digits + "é") - {" "})
    words = {word.surface for dictionary in (ipadic, unidic_lite) for word in _tagger(dictionary)(text)}
    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters]
    entries += [f"##{character}" for character in characters] + sorted(words - set(characters))
    (folder / "vocab.txt").write_text("\n".join(entries) + "\n")
    return len(entries)


def byte_pairs(folder):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokenizer.train_from_iterator(_TRAINING, 900, special_tokens=special, show_progress=False)
    tokenizer.save_model(str(folder))
    return tokenizer.get_vocab_size()


def modernbert(folder):
    tokenizer = tokenizers.ByteLevelBPETokenizer(unicode_normalizer="nfc")
    tokenizer.train_from_iterator(_TRAINING, 900, show_progress=False)
    tokenizer.add_tokens(["   ", "  "])
    tokenizer.add_special_tokens(["[UNK]", "[CLS]", "[SEP]", "[PAD]", tokenizers.AddedToken("[MASK]", lstrip=True)])
    return _save(tokenizer, folder, "[CLS]", "[SEP]")


def modernbert_ja(folder):
    """Unigram with byte fallback, no normalizer and no word splitting."""
    special = ["<unk>", "<s>", "</s>", "<pad>", "<sep>", "<mask>", "<cls>"]
    trained = _train(_TRAINING, 900, byte_fallback=True, pad_id=3, control_symbols=special[4:], add_dummy_prefix=False)
    model = sentencepiece.SentencePieceProcessor(model_proto=trained)
    pieces = [(model.id_to_piece(index), model.get_score(index)) for index in range(len(model))]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, unk_id=0, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never", split=False)
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(special)
    return _save(tokenizer, folder, "<s>", "</s>")


def llm_jp(folder):
    """As modernbert-ja's, but its normalizer adds the space marks."""
    size, path = modernbert_ja(folder), str(folder / "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(path)
    marks = [normalizers.Replace(tokenizers.Regex(pattern), "▁") for pattern in (r"(?<!\n)^", " ")]
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Sequence(marks), None
    _save(tokenizer, folder, "<cls>", "<sep>")
    return size


def mmbert(folder):
    """BPE with byte fallback."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Replace(" ", "▁"), pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    special = ["<pad>", "</s>", "<s>", "<unk>", "<mask>", "<cls>", "<sep>"]
    first = [*special, *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=1_000, special_tokens=first, show_progress=False)
    tokenizer.train_from_iterator([*_TRAINING, *["の に は を が"] * 20], trainer)
    content = json.loads(tokenizer.to_str()) | {"added_tokens": []}
    in_order = sorted(content["model"]["vocab"], key=lambda name: len(name) == 1)  # SentencePiece's BPE has these last.
    content["model"]["vocab"] = {name: index for index, name in enumerate(in_order)}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(content))
    tokenizer.add_special_tokens(special)
    return _save(tokenizer, folder, "<s>", "</s>")


def _save(tokenizer, folder, start, end):
    around = [(each, tokenizer.token_to_id(each)) for each in (start, end)]
    tokenizer.post_processor = processors.TemplateProcessing(f"{start} $A {end}", special_tokens=around)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer.get_vocab_size()


def _train(lines, size, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=size, num_threads=1, minloglevel=2, **options
    )
    return model.getvalue()


def _sentencepiece(name, prepare=list, size=640, added=0, **options):
    def write(folder):
        (folder / name).write_bytes(_train(prepare(_TRAINING), size, **options))
        return size + added

    return write


def _on_split_words(name, size=900, **options):
    """A unigram model, trained as BPE: on so little text, only that learns that a particle starts a word."""

    def write(folder):
        trained = _train(split_into_words(_TRAINING), size, model_type="bpe", **options)
        model = import_schema().ModelProto.FromString(trained)
        model.trainer_spec.model_type = model.trainer_spec.UNIGRAM
        for piece in model.pieces:
            piece.score = -math.log(50 - piece.score) if piece.type == piece.NORMAL else 0
        (folder / name).write_bytes(model.SerializeToString())
        return size

    return write


def _lower(lines):
    return [line.lower() for line in lines]


_AS_ALBERT = {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1, "control_symbols": ["[CLS]", "[SEP]", "[MASK]"]}
_AS_DEBERTA = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "control_symbols": ["[MASK]"]}
_AS_DEBERTA |= {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}

xlm_roberta = _sentencepiece("sentencepiece.bpe.model", added=2)
camembert = _sentencepiece("sentencepiece.bpe.model", added=5)
albert = _sentencepiece("spiece.model", _lower, **_AS_ALBERT)
deberta = _on_split_words("spm.model", **_AS_DEBERTA)
deberta_with_bytes = _on_split_words("spm.model", 1_100, byte_fallback=True, **_AS_DEBERTA)
waseda = _on_split_words("spiece.model", **_AS_ALBERT)
rinna = _sentencepiece("spiece.model", _lower, control_symbols=["[PAD]", "[CLS]", "[SEP]", "[MASK]"])
# The lines with commas give it a token that ends in a digit and a comma.
line = _sentencepiece(
    "spiece.model",
    lambda lines: [*_lower(split_into_words(lines)), *['19, "a"'] * 20],
    size=900,
    model_type="bpe",
    split_by_number=False,
    **_AS_ALBERT,
)
