"""Guesses how many tokens the model will read for a record, with no tokenizer, so that parts take a similar time."""

from contextlib import suppress

from anaume.errors import InvalidRequest
from anaume_batch.options import Options
from anaume_batch.readers.fields import count_masks, is_true, request_of
from anaume_batch.readers.records import Record

# These figures decide where parts end, so a saved job resumes only while they stay the same.
_BYTES_PER_TOKEN = 3
_SCORE_WINDOW, _CORRECT_WINDOW, _WORD_WINDOW = 512, 64, 64
_PASSES_PER_WORD, _APPROXIMATE_PASSES = 64, 12
# A part's vectors are held in memory, so each counts as this many tokens.
_SPARSE_ANSWER = 1_000


def is_costly(options: Options) -> bool:
    """Whether a record needs dozens of passes or has a large answer, unlike a plain fill."""
    return options.task != "fill" or options.whole_word


def cost_of(record: Record, options: Options) -> int:
    try:
        request = request_of(record, options)
    except InvalidRequest:
        return 0
    texts = request[options.text_field]
    texts = [text for text in (texts if isinstance(texts, list) else [texts]) if isinstance(text, str)]
    lengths = [2 + _tokens(text) for text in texts]
    if options.task == "fill":
        blanks = max(1, sum(map(count_masks, texts)))
        return blanks * _PASSES_PER_WORD * min(sum(lengths), _WORD_WINDOW)
    if options.task == "sparse":
        return sum(lengths) + _SPARSE_ANSWER
    if options.task == "correct":
        return sum(length * min(length, _CORRECT_WINDOW) for length in lengths)
    window = min(_SCORE_WINDOW, 3 + 2 * _count(request.get("context"), _SCORE_WINDOW))
    before = _tokens(prefix) if isinstance(prefix := request.get("prefix"), str) else 0
    costs = [length * min(before + length, window) for length in lengths]
    if is_true(request.get("approximate")):
        costs = [
            min(cost, _APPROXIMATE_PASSES * (min(before, window) + length))
            for cost, length in zip(costs, lengths, strict=True)
        ]
    # Candidates count too, because a part's answers are held in memory.
    return sum(costs) + sum(lengths) * _count(request.get("top_k"), 0)


def _tokens(text: str) -> int:
    return len(text.encode("utf-8", "replace")) // _BYTES_PER_TOKEN


def _count(value: object, default: int) -> int:
    """A field that has not been validated yet."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, int | float | str):
            return max(0, int(value))
    return default
