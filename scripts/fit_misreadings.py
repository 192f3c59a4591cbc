"""Writes which characters a scanner tends to write for which, by having Tesseract read the dictionary's words.

    python -m scripts.fit_misreadings --fonts FONT...

It needs Debian's tesseract-ocr-jpn, and takes about ten minutes.
"""

import argparse
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import ipadic
import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from benchmarks.scans import pairs
from model_server.tasks.correct.misreadings import MISREADINGS_FILE
from model_server.tasks.correct.shapes import is_rare, shapes
from model_server.tasks.correct.vocabulary import LETTER

_PIXELS = 12, 18
# How often a common kanji, a rare one and a kana are printed at the least.
_COMMON, _RARE, _KANA = 48, 8, 400
_WORDS_PER_LINE, _BETWEEN = 10, ["の", "を", "に", "は", "が", "と", "、", ""]
_WIDTH, _PENALTY, _STEPS, _BATCH = 32, 3.0, 600, 384


def lines() -> Iterator[str]:
    """Of words, since a scanner reads a character by its neighbours too."""
    entries = Path(ipadic.DICDIR, "sys.dic").read_text("utf-8", "ignore")
    words_with = defaultdict(list)
    for word in sorted(set(re.findall(rf"\0[^,\0]+,(?!固有名詞)(?:[^,\0]*,){{5}}({LETTER}{{1,6}}),", entries))):
        for character in word:
            words_with[character].append(word)
    chooser, printed, words = random.Random(0), Counter[str](), list[str]()
    for character in reversed(re.findall(LETTER, shapes().characters)):
        while printed[character] < (_RARE if is_rare(character) else _COMMON if character >= "一" else _KANA):
            printed.update(word := chooser.choice(words_with[character] or [character]))
            words.append(word + chooser.choice(_BETWEEN))
    chooser.shuffle(words)
    return ("".join(words[first : first + _WORDS_PER_LINE]) for first in range(0, len(words), _WORDS_PER_LINE))


def count(readings: Iterable[tuple[str, str]]) -> Tensor:
    """A row for each printed character, and a column for each that was read. The last row is for nothing printed."""
    places = shapes().places
    counts = np.zeros((len(places) + 1, len(places)), np.float32)
    for read, true in readings:
        for block in Levenshtein.opcodes(read, true):
            printed = true[block.dest_start : block.dest_end]
            for index, character in enumerate(read[block.src_start : block.src_end]):
                if character in places:
                    counts[places[printed[index]] if printed else -1, places[character]] += 1
    return torch.tensor(counts)


def fit(swaps: Tensor) -> tuple[Tensor, Tensor]:
    """Vectors whose product is the log-probability of a reading, given that the printed character is misread.

    They start from the shapes, so that a character with few misreadings shares those of the ones that look like it.
    """
    torch.manual_seed(0)
    looks, misread = torch.tensor(shapes().vectors), swaps.sum(1).nonzero()[:, 0]
    shared = (0.3 * torch.randn(2, looks.shape[1], _WIDTH)).requires_grad_()
    own, bias = torch.zeros(2, len(looks), _WIDTH, requires_grad=True), torch.zeros(len(looks), requires_grad=True)

    def logits(rows: Tensor) -> Tensor:
        printed, read = looks @ shared + own
        return torch.scatter(printed[rows] @ read.T + bias, 1, rows[:, None], -30)

    optimizer = torch.optim.Adam([shared, own, bias], 0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    for _ in range(_STEPS):
        rows = misread[torch.randint(len(misread), (_BATCH,))]
        # A misreading that repeats counts for less each time, since another font would have its own.
        loss = -(swaps[rows] ** 0.8 * logits(rows).log_softmax(1)).sum() * len(misread) / _BATCH
        optimizer.zero_grad()
        (loss + _PENALTY * own.square().sum() + 0.1 * bias.square().sum()).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        (printed, read), ones = looks @ shared + own, torch.ones(len(looks))
        totals = logits(torch.arange(len(looks))).logsumexp(1)
        return torch.column_stack([printed, ones, -totals]), torch.column_stack([read, bias, ones])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fonts", type=Path, nargs="+", required=True)
    counts = count(pairs(list(lines()), "tesseract", parser.parse_args().fonts, _PIXELS))
    right, added = counts.diagonal().clone(), counts[-1]
    swaps = counts[:-1].fill_diagonal_(0)
    printed, read = fit(swaps)
    stored = {
        "printed": printed,
        "read": read,
        "misread": ((swaps.sum(1) + 0.2) / (swaps.sum(1) + right + 1)).log(),
        "swapped_in": swaps.sum(0).log1p(),
        "added": added.log1p(),
    }
    # Rounded, they compress to a third of their size.
    rounded = {name: ((16 * each).round() / 16).half().numpy() for name, each in stored.items()}
    np.savez_compressed(MISREADINGS_FILE, allow_pickle=False, **rounded)


if __name__ == "__main__":
    main()
