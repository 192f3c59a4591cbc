"""A bundle's tokenizer: the ids of `transformers`, with offsets into the text it was given."""

import json
import os
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Sequence
from pathlib import Path

import tokenizers

from anaume.bundle.files import LABELS_FILE, TOKENIZER_FILE
from anaume.bundle.manifest import TokenizerSpec
from anaume.errors import InvalidRequest
from model_server.text.library import LibrarySplitter, space_mark
from model_server.text.pieces import Piece
from model_server.text.steps import StepSplitter

_RESERVED = re.compile(r"\[unused\d+\]|<unused\d+>")

# One text at a time gains nothing from a thread pool, whose size would ignore the CPU quota.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


class Tokenizer:
    def __init__(self, folder: Path, spec: TokenizerSpec) -> None:
        self.spec = spec
        self.labels: list[str] = json.loads((folder / LABELS_FILE).read_bytes())
        """Each id's `token_str`."""
        self._library = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._added = {
            index: token.content
            for index, token in self._library.get_added_tokens_decoder().items()
            if not token.special and self._library.model.id_to_token(index) is None
        }
        for index, content in self._added.items():  # Decoding gives the normalized form, such as " 図  書  館 ".
            self.labels[index] = content
        self._steps = spec.mecab or spec.steps
        self._split: Callable[[str], list[list[Piece]]]
        self.space_mark = ""
        """What a token that follows a space begins with. WordPiece has none: it marks the other tokens instead."""
        if self._steps:
            self.space_mark = "▁" if self._steps.subwords == "sentencepiece" else ""
            self._split = StepSplitter(folder, self._steps, self._library)
        else:
            self.space_mark = space_mark(self._library)
            self._split = LibrarySplitter(self._library, spec, self.space_mark)

    def split(self, text: str) -> list[Piece]:
        """A text's tokens, without the start and end tokens."""
        return [piece for word in self._split(text) for piece in word]

    def words(self, text: str) -> list[list[Piece]]:
        """A text's tokens, grouped into the words that MeCab or the pre-tokenizer found, or that spaces part."""
        words: list[list[Piece]] = []
        for word in self._split(text):
            for index, piece in enumerate(word):
                if not index or (self.space_mark == "▁" and self.starts_word(piece.id)):
                    words.append([])
                words[-1].append(piece)
        return words

    def is_unknown(self, piece: Piece, text: str) -> bool:
        """Whether it stands for characters that the vocabulary lacks. Any other special token was typed as it is."""
        return piece.id in self.spec.special_ids and text[piece.start : piece.end] != self.spelling(piece.id)

    def unknown_chars(self, pieces: Sequence[Piece], text: str) -> list[int]:
        """For each of a text's tokens, how many characters it hides from the model.

        Those are an unknown token's own, and any unreadable ones before it that the tokenizer dropped.
        """
        counts = [piece.end - piece.start if self.is_unknown(piece, text) else 0 for piece in pieces]
        if pieces and (dropped := set(filter(self._is_lost, set(text)))):
            ends = [piece.end for piece in pieces]
            for place in (place for place, character in enumerate(text) if character in dropped):
                piece = pieces[index := min(bisect_right(ends, place), len(pieces) - 1)]
                counts[index] += not (self.is_unknown(piece, text) and piece.start <= place < piece.end)
        return counts

    def _is_lost(self, character: str) -> bool:
        """BERT drops U+FFFD, which marks damaged text, and private-use characters, which stand for rare kanji."""
        is_suspect = character == "\ufffd" or unicodedata.category(character) in ("Co", "Cn")
        return is_suspect and not any(self.written(piece.id) for piece in self.split(character))

    def find(self, spelling: str) -> int | None:
        token_id: int | None = self._library.token_to_id(spelling)
        return self._steps.added_tokens.get(spelling, token_id) if self._steps else token_id

    def find_marked(self, spelling: str) -> int | None:
        """The token that this names in the vocabulary's own notation, as `##ing`, `Ġgood` and `[unused1]` do."""
        token_id = self.find(spelling)
        if token_id is None or token_id in self._added:
            return None
        if _RESERVED.fullmatch(spelling) or (self.space_mark and spelling.startswith(self.space_mark)):
            return token_id
        # A vocabulary of bytes has an entry "é", but that is one byte of other characters, and not the letter.
        return token_id if self.written(token_id) != spelling and "\ufffd" not in self.labels[token_id] else None

    def spelling(self, token_id: int) -> str:
        """The token as the vocabulary writes it."""
        return self._added.get(token_id) or self._library.id_to_token(token_id) or self.labels[token_id]

    def written(self, token_id: int) -> str:
        """The token as it stands in a text: without the marks for a word's start or continuation."""
        label = self.labels[token_id]
        return label.removeprefix(self.spec.continuation).strip(" ") or label.strip(" ")

    def decode(self, ids: Sequence[int]) -> str:
        """The tokens as one text, as `transformers` writes them."""
        if max(ids, default=0) >= len(self.labels):
            raise InvalidRequest(f"The vocabulary has no token {max(ids)}.")
        if not self._steps and self._library.decoder:
            return str(self._library.decode(ids, skip_special_tokens=False))
        if self.space_mark:
            return "".join(" " * self.starts_word(each) + self.written(each) for each in ids).strip(" ")
        return " ".join(self.labels[each] for each in ids).replace(" ##", "")

    def marks_word_after(self, left: str) -> bool:
        """Whether a word gets the space mark after this character, or at a text's start if there is none."""
        before = "a" if left else ""
        without, with_word = (
            sum(self.starts_word(piece.id) for piece in self.split(text)) for text in (before, f"{before}{left}a")
        )
        return with_word > without

    def starts_word(self, token_id: int) -> bool:
        if self.space_mark:
            return self.spelling(token_id).startswith(self.space_mark)
        if self._steps and self._steps.subwords == "character":  # Such a vocabulary does not tell.
            return False
        return not self.labels[token_id].startswith(self.spec.continuation)
