"""Decides whether a checkpoint is tokenized by MeCab, and with which dictionary. It never guesses."""

import re
from typing import Any

from anaume.bundle.manifest import Dictionary
from anaume.errors import TraceError
from tracing.sources.source import Source
from tracing.tokenizers.vocabulary import read_wordpieces

_DECLARED: dict[str, Dictionary] = {"ipadic": "ipadic", "unidic_lite": "unidic-lite"}
_TOHOKU: dict[str, Dictionary] = {
    r"(cl-tohoku|tohoku-nlp)/bert-base-japanese(-char)?(-whole-word-masking)?": "ipadic",
    r"(cl-tohoku|tohoku-nlp)/bert-(base|large)-japanese(-char)?-v[23]": "unidic-lite",
    r"(cl-tohoku|tohoku-nlp)/bert-large-japanese(-char)?": "unidic-lite",
}
# These entries identify the first Tohoku vocabulary, in a copy or a fine-tuned model that no longer has its name.
_FIRST_TOHOKU_WORDS = {1233: "調査", 6219: "冒険", 8496: "遊び", 8639: "釣り", 11899: "狩り", 25965: "朝食"}
# Unless it is told not to, BERT's own tokenizer splits kanji one by one, and so never produces such entries.
_KANJI_WORD = re.compile("[\u4e00-\u9fff]{2,}")
_ASK = (
    "Pass '--mecab-dictionary ipadic' or '--mecab-dictionary unidic-lite', whichever it was trained with: "
    "ipadic for the first Tohoku models and their descendants, unidic-lite for v2 and v3."
)


def choose_dictionary(
    source: Source, config: dict[str, Any], tokenizer_config: dict[str, Any], chosen: Dictionary | None
) -> Dictionary | None:
    """None for a checkpoint that does not use MeCab."""
    kind = tokenizer_config.get("tokenizer_class") or config.get("tokenizer_class")
    words = tokenizer_config.get("word_tokenizer_type")
    vocabulary = read_wordpieces(source)
    if words != "mecab" and (words or kind != "BertJapaneseTokenizer"):
        undescribed = not (kind or words) and bool(vocabulary) and not (source.folder / "tokenizer.json").exists()
        if chosen and not undescribed:
            raise TraceError(f"{source.origin} is not tokenized by MeCab; leave out '--mecab-dictionary'.")
        splits_kanji = tokenizer_config.get("tokenize_chinese_chars", True)
        has_kanji_words = sum(map(bool, map(_KANJI_WORD.fullmatch, vocabulary))) > 20
        if not chosen and not (undescribed and splits_kanji and has_kanji_words):
            return None
    options = tokenizer_config.get("mecab_kwargs") or {}
    names = (source.origin, str(config.get("_name_or_path")))
    by_name = next((each for name in names for pattern, each in _TOHOKU.items() if re.fullmatch(pattern, name)), None)
    is_first_tohoku = all(vocabulary[index : index + 1] == [word] for index, word in _FIRST_TOHOKU_WORDS.items())
    known: Dictionary | None = by_name or ("ipadic" if is_first_tohoku else None)
    if "mecab_dic" in options:
        known = _DECLARED.get(options["mecab_dic"])
    if chosen and known not in (None, chosen):
        evidence = "tokenizer_config.json" if "mecab_dic" in options else "name" if by_name else "vocabulary"
        raise TraceError(
            f"By its {evidence}, {source.origin} was trained with {known}, and {chosen} would split words otherwise. "
            f"Leave out '--mecab-dictionary'. If you did train it with {chosen}, say so in tokenizer_config.json: "
            f""""mecab_kwargs": {{"mecab_dic": "{chosen.replace("-", "_")}"}}."""
        )
    if chosen:
        return chosen
    if words is None and not by_name:
        raise TraceError(
            f"{source.origin} is Japanese, but has no tokenizer_config.json that says how to split words. "
            f"For MeCab with WordPiece: {_ASK} "
            """For BERT's own tokenizer, put {"tokenize_chinese_chars": false} in that file."""
        )
    if options.get("mecab_option") or options.get("mecab_dic", "ipadic") not in _DECLARED:
        raise TraceError(f"{source.origin} asks for MeCab with {options}, which anaume does not have. {_ASK}")
    if not known:
        raise TraceError(f"{source.origin} uses MeCab, but does not say with which dictionary. {_ASK}")
    return known
