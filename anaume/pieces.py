"""Cuts a text of any length into pieces for `correct`, and joins their answers. It does no I/O of its own."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from anaume.api.correct import CorrectAnswer, Correction

# A piece is a few seconds' work for a slow CPU. A fast one is kept busy by getting several at once.
_PIECE_CHARS = 400
# A sentence is cut only if it is longer than this.
_SENTENCE_CHARS = 800
# No printed line is longer than this.
_LINE_CHARS = 200
_SENTENCE_END = re.compile(r"[。！？][。！？」』）〕】》”’)\s]*")
# This is second best, because Tesseract also puts blank lines within sentences.
_BLANK_LINE = re.compile(r"(?:\r\n|\r(?!\n)|\n)[^\S\r\n]*[\r\n]\s*")
# The service knows such a blank line by the full line before it, so that line is best kept whole.
_REST_OF_LINE = re.compile(rf"(?<![\r\n])[^\r\n]*[^。！？\s][^\S\r\n]*{_BLANK_LINE.pattern}")
# The places to cut a longer sentence, best first.
_PAUSES = (re.compile(r"""[.!?]["'”’)]*\s+|[．｡]\s*"""), re.compile(r"[、，]\s*|[,;:]\s+"), re.compile(r"\s+"))
_JOINER = "\u200d"


def split_request(request: Mapping[str, Any]) -> dict[int, Mapping[str, Any]]:
    """A request for each piece, by where it starts in the text. The request need not be valid."""
    text, protect = request.get("text"), request.get("protect")
    if request.get("task") != "correct" or not isinstance(text, str) or len(text) <= _PIECE_CHARS or text.isspace():
        return {0: request}
    protected = {_plain(each) for each in protect if isinstance(each, str)} if isinstance(protect, list) else set()
    pieces: dict[int, Mapping[str, Any]] = {}
    start = 0
    while start < len(text):
        end = next((cut for cut in _cuts(text, start) if _may_cut(text, cut, protected)), len(text))
        if not (piece := text[start:end]).isspace():
            pieces[start] = {**request, "text": piece}
        start = end
    return pieces


def join_answers(text: str, answers: Mapping[int, CorrectAnswer]) -> CorrectAnswer:
    """`answers` has each piece's, in order, by where the piece starts."""
    corrections = [
        each.model_copy(update={"start": start + each.start, "end": start + each.end})
        for start, answer in answers.items()
        for each in answer.corrections
    ]
    models = dict.fromkeys(answer.model for answer in answers.values())  # A service may switch versions meanwhile.
    return CorrectAnswer(text=corrected(text, corrections), corrections=corrections, model=", ".join(models))


def corrected(text: str, corrections: Iterable[Correction]) -> str:
    stretches, done = [], 0
    for each in corrections:
        stretches += [text[done : each.start], each.replacement]
        done = each.end
    return "".join(stretches) + text[done:]


def located(error: Exception, start: int) -> str:
    """A piece's error. Its offsets count from the start of the piece."""
    return f"In the piece that starts at character {start:,}: {error}" if start else str(error)


def _cuts(text: str, start: int) -> Iterator[int]:
    """Where the piece that begins at `start` might end, best first."""
    full, longest = start + _PIECE_CHARS, start + _SENTENCE_CHARS
    ends = [found.end() for found in _SENTENCE_END.finditer(text, start, longest)]
    if len(text) <= longest:
        ends.append(len(text))
    yield from sorted(
        ends, key=lambda end: (bool(_REST_OF_LINE.match(text, end, end + _LINE_CHARS)), end > full, abs(end - full))
    )
    for pause, least in ((_BLANK_LINE, 0), *((each, _PIECE_CHARS // 2) for each in _PAUSES)):
        yield from reversed([found.end() for found in pause.finditer(text, start + least, longest)])
    yield from (cut for cut in range(full, len(text)) if not _is_mark(text[cut]))


def _may_cut(text: str, cut: int, protected: Iterable[str]) -> bool:
    before, after = _plain(text[max(0, cut - _SENTENCE_CHARS) : cut]), _plain(text[cut : cut + _SENTENCE_CHARS])
    if after and (_is_mark(after[0]) or _JOINER in (before[-1:], after[0])):
        return False
    return not any(each in before[1 - len(each) :] + after[: len(each) - 1] for each in protected if len(each) > 1)


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def _plain(text: str) -> str:
    """The service finds a protected string however it is wrapped, spaced or composed."""
    return "".join(unicodedata.normalize("NFKD", text).split())
