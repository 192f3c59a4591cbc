"""Chooses a checkpoint's tokenizer, loads it, and checks that it fits the model."""

import json
from collections.abc import Callable
from typing import Any

import tokenizers
import transformers

from anaume.bundle.manifest import Dictionary, MecabSpec, TokenizerSpec
from anaume.errors import AnaumeError, TraceError
from tracing.sources.config_files import read_settings, section
from tracing.sources.source import VOCABULARIES, Source
from tracing.tokenizers import japanese, rinna
from tracing.tokenizers.base import ReferenceTokenizer, byte_ids
from tracing.tokenizers.dictionary import choose_dictionary
from tracing.tokenizers.normalization import unstated_for_albert, unstated_settings
from tracing.tokenizers.sentencepiece_schema import import_schema
from tracing.tokenizers.vocabulary import SPLIT_WORDS, was_trained_on_split_words

_WITH_WORDPIECE = ("bert", "distilbert", "electra")


def load_tokenizer(
    checkpoint: Source,
    given: Source | None,
    config: Any,
    dictionary: Dictionary | None,
    progress: Callable[[str], None],
) -> ReferenceTokenizer:
    """The checkpoint's own tokenizer, unless another is given."""
    source = given or checkpoint
    # transformers would quietly make a tokenizer that knows five tokens.
    if not source.has_vocabulary:
        raise _no_tokenizer(source)
    settings = read_settings(source, "tokenizer_config.json")
    described = read_settings(checkpoint, "config.json") | read_settings(source, "config.json")
    dictionary = choose_dictionary(source, described, settings, dictionary)
    kind = str(settings.get("tokenizer_class") or described.get("tokenizer_class") or "").removesuffix("Fast")
    try:
        import_schema()
        if kind == "T5Tokenizer" and config.model_type == "roberta":
            progress(rinna.CONVENTIONS)
            tokenizer = rinna.load_rinna(source, config, settings)
        elif dictionary or settings.get("word_tokenizer_type"):
            japanese.check_supported(source, settings)
            tokenizer = _describe(source, japanese.load_japanese(source, settings, dictionary))
        else:
            tokenizer = _describe(source, _load_fast(source, config, kind, settings, progress))
    except AnaumeError:
        raise
    except Exception as error:  # The tokenizers library raises bare Exception.
        raise TraceError(f"Cannot load the tokenizer of {source.origin}: {error}") from error
    # A model's vocabulary may be rounded up, but not by much. A tokenizer from elsewhere must fit more closely,
    # since BERT's cased and uncased vocabularies differ in size by only 5%.
    padding = (128 if config.vocab_size % 8 == 0 else 0) if given else max(128, config.vocab_size // 20)
    if not 0 <= config.vocab_size - (size := len(tokenizer.labels)) <= padding:
        raise TraceError(
            f"The tokenizer of {source.origin} has {size:,} tokens, and the model {config.vocab_size:,}. "
            "They come from different checkpoints, or the vocabulary file is cut short."
        )
    # Only an adapter makes the vocabulary larger than config.json has it.
    if not given and size <= described.get("vocab_size", config.vocab_size) < config.vocab_size:
        raise TraceError(
            f"The adapter of {source.origin} was trained with added tokens, and its base's tokenizer lacks them. "
            "With '--tokenizer', give the folder of the one that it was trained with."
        )
    return tokenizer


def _no_tokenizer(source: Source) -> TraceError:
    """A `Trainer` saves none in its checkpoint-N folders unless it was given one."""
    parent = source.folder.resolve().parent
    example = f", such as {parent}" if not source.on_hub and Source(parent.name, parent).has_vocabulary else ""
    return TraceError(
        f"{source.origin} has no tokenizer: none of {', '.join(VOCABULARIES)} is there. "
        f"With '--tokenizer', give the Hub name or the folder of the one that it was trained with{example}."
    )


def _load_fast(
    source: Source, config: Any, kind: str, settings: dict[str, Any], progress: Callable[[str], None]
) -> Any:
    unstated = {}
    if kind == "AlbertTokenizer" or (not kind and config.model_type == "albert"):
        unstated = unstated_for_albert(source, settings)
    elif config.model_type in _WITH_WORDPIECE:
        unstated = unstated_settings(source, settings)
    changed = {name: value for name, value in unstated.items() if value is (name == "keep_accents")}
    for name, value in changed.items():
        progress(f"Turning {'on' if value else 'off'} {name}, as its vocabulary needs: no tokenizer_config.json says")
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        source.folder, config=config, trust_remote_code=False, **unstated
    )
    if not tokenizer.is_fast:
        raise TraceError(f"{source.origin} uses {type(tokenizer).__name__}, which anaume does not have.")
    if isinstance(tokenizer.backend_tokenizer.model, tokenizers.models.Unigram):
        _follow_own_files(source, tokenizer.backend_tokenizer)
    return tokenizer


def _follow_own_files(source: Source, library: tokenizers.Tokenizer) -> None:
    """For ALBERT and DeBERTa, transformers makes a unigram model with no byte fallback, whatever the files say."""
    if not (has_bytes := bool(byte_ids(library.get_vocab()))) and (source.folder / "tokenizer.json").is_file():
        return
    built = json.loads(library.to_str())["model"]
    if stated := section(read_settings(source, "tokenizer.json"), "model"):
        has_bytes = bool(stated.get("byte_fallback"))
    elif all(score == int(score) for _, score in built["vocab"]):  # BPE's scores are the ranks of its merges.
        raise TraceError(
            f"The SentencePiece model of {source.origin} is BPE, which transformers would misread as a unigram model."
        )
    if has_bytes and not built.get("byte_fallback"):
        library.model = tokenizers.models.Unigram([*map(tuple, built["vocab"])], built["unk_id"], byte_fallback=True)


def _describe(source: Source, tokenizer: Any) -> ReferenceTokenizer:
    if tokenizer.mask_token is None:
        raise TraceError(f"The tokenizer of {source.origin} has no mask token.")
    # The template says what encloses a text. It is not always the cls_token and the sep_token.
    if len(around := tokenizer("")["input_ids"]) != 2:
        raise TraceError(f"The tokenizer of {source.origin} does not add one start and one end token.")
    steps, vocabulary = None if tokenizer.is_fast else japanese.steps_of(tokenizer), tokenizer.get_vocab()
    if steps:
        library, sentencepiece = japanese.files_of(tokenizer)
    else:
        library, sentencepiece = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()), None
        library.no_truncation()
        library.no_padding()
    added = tokenizer.added_tokens_decoder
    is_unigram = isinstance(library.model, tokenizers.models.Unigram)
    is_split = steps.words == "spaces" if steps else is_unigram and was_trained_on_split_words(vocabulary)
    return ReferenceTokenizer(
        spec=TokenizerSpec(
            mask_token=str(tokenizer.mask_token),
            mask_id=tokenizer.mask_token_id,
            start_id=around[0],
            end_id=around[1],
            pad_id=tokenizer.pad_token_id or 0,
            special_ids=sorted({*tokenizer.all_special_ids, *(index for index in added if added[index].special)}),
            continuation=getattr(library.model, "continuing_subword_prefix", None) or "",
            mecab=steps if isinstance(steps, MecabSpec) else None,
            steps=None if isinstance(steps, MecabSpec) else steps,
            byte_ids=byte_ids(vocabulary),
        ),
        split=lambda text: tokenizer(text, add_special_tokens=False)["input_ids"],
        added=[token.content for token in added.values() if not token.special],
        max_tokens=int(tokenizer.model_max_length),
        library=library,
        labels=[tokenizer.decode([token_id]) for token_id in range(max(vocabulary.values()) + 1)],
        sentencepiece=sentencepiece,
        notice=SPLIT_WORDS if is_split else None,
    )
