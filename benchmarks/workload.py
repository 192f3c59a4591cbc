"""The requests that every system gets, and the answers that `transformers` gives to them."""

import argparse
import itertools
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers

from benchmarks.load import Case

T = TypeVar("T")

DEFAULT_MODEL = "google-bert/bert-base-multilingual-cased"
DEFAULT_CORPUS = Path(__file__).with_name("corpus.txt")
PASSAGE_TOKENS = 400


@dataclass(frozen=True)
class Workload:
    sentences: list[Case]
    passages: list[Case]
    config: Any

    def fewer(self, count: int) -> list[Case]:
        chosen = _evenly(sorted(self.sentences, key=lambda case: case.tokens), count)
        return [case for case in self.sentences if case in chosen]


def add_workload_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--corpus", type=Path, default=DEFAULT_CORPUS, help="one sentence a line")


def _evenly(by_length: list[T], count: int) -> list[T]:
    """A sample with the same mix of lengths."""
    count = min(count, len(by_length))
    return [by_length[int((index + 0.5) * len(by_length) / count)] for index in range(count)]


def make_workload(model_name: str, corpus: Path, sentences: int, passages: int) -> Workload:
    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)
    if not tokenizer.is_fast:
        raise SystemExit(f"The benchmark places masks by offsets, which the tokenizer of {model_name} lacks.")
    model = transformers.AutoModelForMaskedLM.from_pretrained(model_name).eval()
    lines = [line.strip() for line in corpus.read_text("utf-8-sig").splitlines() if tokenizer.tokenize(line)]
    if not lines:
        raise SystemExit(f"{corpus} holds no sentences; give one a line.")
    chooser = random.Random(0)

    def case(text: str, most_tokens: int) -> Case:
        offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        offsets = offsets[: most_tokens - 2]
        start, end = chooser.choice(offsets)
        text = text[:start] + tokenizer.mask_token + text[end : offsets[-1][1]]
        ids = tokenizer(text, return_tensors="pt")["input_ids"]
        with torch.inference_mode():
            best = model(input_ids=ids).logits[ids == tokenizer.mask_token_id][0].topk(15).indices.tolist()
        labels = [str(tokenizer.decode([token])) for token in best if token not in tokenizer.all_special_ids]
        return Case(text, ids.shape[1], labels[:5])

    sample = _evenly(sorted(lines, key=lambda line: len(tokenizer.tokenize(line))), sentences)
    chooser.shuffle(sample)
    running_text = itertools.cycle(lines)
    long_texts = []
    for _ in range(passages):
        text = ""
        while len(tokenizer.tokenize(text)) < PASSAGE_TOKENS:
            text += next(running_text) + " "
        long_texts.append(text)
    return Workload(
        [case(text, PASSAGE_TOKENS) for text in sample],
        [case(text, PASSAGE_TOKENS) for text in long_texts],
        model.config,
    )
