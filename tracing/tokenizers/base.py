"""A checkpoint's tokenizer, as the rest of tracing sees it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tokenizers

from anaume.bundle.files import LABELS_FILE, SENTENCEPIECE_FILE, TOKENIZER_FILE
from anaume.bundle.manifest import TokenizerSpec


@dataclass(frozen=True, kw_only=True)
class ReferenceTokenizer:
    spec: TokenizerSpec
    split: Callable[[str], list[int]]
    """The ids that the model's authors would give a text, without the start and end tokens."""
    added: Sequence[str] = ()
    """The ordinary words that were added to its vocabulary."""
    max_tokens: int
    positions_from_zero: bool = False
    """Whether the model numbers positions from 0, whatever its architecture does."""
    library: tokenizers.Tokenizer
    """The whole tokenizer, or only its vocabulary if `spec` has steps of its own."""
    labels: Sequence[str]
    sentencepiece: bytes | None = None
    notice: str | None = None

    def encode(self, text: str, max_tokens: int) -> list[int]:
        """With the start and end tokens, and cut to length."""
        return self.spec.enclose(self.split(text)[: max_tokens - len(self.spec.enclose([]))])

    def write(self, folder: Path) -> None:
        (folder / TOKENIZER_FILE).write_text(self.library.to_str(), "utf-8")
        (folder / LABELS_FILE).write_text(json.dumps(self.labels, ensure_ascii=False), "utf-8")
        if self.sentencepiece:
            (folder / SENTENCEPIECE_FILE).write_bytes(self.sentencepiece)


def vocabulary_only(vocabulary: Mapping[str, int], unknown: str, continuation: str) -> tokenizers.Tokenizer:
    model = tokenizers.models.WordPiece(dict(vocabulary), unk_token=unknown, continuing_subword_prefix=continuation)
    return tokenizers.Tokenizer(model)


def byte_ids(vocabulary: Mapping[str, int]) -> list[int]:
    """The tokens with which SentencePiece spells a character that it lacks, if it has them."""
    names = [f"<0x{byte:02X}>" for byte in range(256)]
    # A vocabulary may leave out a few bytes that are tokens anyway, such as the tab.
    found = [vocabulary[name] for name in names if name in vocabulary]
    return found if len(found) > len(names) // 2 else []
