"""The requests that every system gets, and the answers that `transformers` gives to them."""

import itertools
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.load import Case

DEFAULT_MODEL = "google-bert/bert-base-multilingual-cased"
DEFAULT_CORPUS = Path(__file__).with_name("corpus.txt")
PASSAGE_TOKENS = 400


@dataclass(frozen=True)
class Workload:
    sentences: list[Case]
    passages: list[Case]
    config: Any


def make_workload(model_name: str, corpus: Path, sentences: int, passages: int) -> Workload:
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

    # Evenly spaced by length, so that a sample has the corpus's mix of lengths.
    by_length = sorted(lines, key=lambda line: len(tokenizer.tokenize(line)))
    count = min(sentences, len(lines))
    sample = [by_length[int((index + 0.5) * len(lines) / count)] for index in range(count)]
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
