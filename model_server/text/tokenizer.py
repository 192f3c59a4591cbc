"""A bundle's tokenizer: the ids of `transformers`, with offsets into the text it was given."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple, Protocol

import tokenizers

from anaume.extras import needs_extra
from anaume.manifest import TokenizerSpec

TOKENIZER_FILE = "tokenizer.json"
LABELS_FILE = "labels.json"

# One text at a time gains nothing from a thread pool, whose size would ignore the CPU quota.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


class Piece(NamedTuple):
    id: int
    start: int
    end: int


class Splitter(Protocol):
    def __call__(self, text: str) -> list[Piece]: ...


class Tokenizer:
    def __init__(self, folder: Path, spec: TokenizerSpec) -> None:
        self.spec = spec
        self.labels: list[str] = json.loads((folder / LABELS_FILE).read_bytes())
        """Each id's `token_str`."""
        self._library = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self.split: Splitter = _LibrarySplitter(self._library)
        """A text's tokens, without the start and end tokens."""
        if spec.mecab:
            with needs_extra(spec.mecab.dictionary, "This model's tokenizer"):
                from model_server.text.mecab import MecabSplitter

                self.split = MecabSplitter(spec.mecab, self._library)

    def find(self, spelling: str) -> int | None:
        token_id: int | None = self._library.token_to_id(spelling)
        return token_id

    def spelling(self, token_id: int) -> str:
        """The token as the vocabulary writes it."""
        return self._library.id_to_token(token_id) or self.labels[token_id]

    def written(self, token_id: int) -> str:
        """The token as it stands in a text: without the marks for a word's start or continuation."""
        label = self.labels[token_id]
        return label.removeprefix(self.spec.continuation).strip() or label


class _LibrarySplitter:
    def __init__(self, library: tokenizers.Tokenizer) -> None:
        self._library = library
        # SentencePiece's normalizer deletes most control characters. When they open the text or follow an
        # added token, the library shifts every later offset; so those are taken out beforehand.
        normalize = library.normalizer.normalize_str if library.normalizer else str
        deleted = re.escape("".join(c for c in map(chr, [*range(32), *range(127, 160)]) if not normalize(c)))
        added = [f"(?<={re.escape(token.content)})" for token in library.get_added_tokens_decoder().values()]
        opening = "|".join(["^", *added])
        self._leading = re.compile(f"(?=[{deleted}])(?:{opening})[{deleted}]+" if deleted else "(?!)")

    def __call__(self, text: str) -> list[Piece]:
        dropped = {index for run in self._leading.finditer(text) for index in range(*run.span())}
        if not dropped:
            return self._split(text)
        kept = [index for index in range(len(text)) if index not in dropped]
        pieces = self._split("".join(text[index] for index in kept))
        kept.append(len(text))
        return [
            Piece(token_id, kept[start], kept[end - 1] + 1 if end > start else kept[start])
            for token_id, start, end in pieces
        ]

    def _split(self, text: str) -> list[Piece]:
        # Unlike encode(), this lets go of the interpreter lock.
        (encoding,) = self._library.encode_batch([text], add_special_tokens=False)
        pieces = []
        for token_id, token, (start, end) in zip(encoding.ids, encoding.tokens, encoding.offsets, strict=True):
            covered = text[start:end]
            if word := covered.strip():
                # The space before a word belongs to its token, but not to what a candidate replaces.
                start += len(covered) - len(covered.lstrip())
                # SentencePiece's own word-start mark is reported on top of the next character.
                end = start if token == "▁" != word else start + len(word)
            pieces.append(Piece(token_id, start, end))
        return pieces
