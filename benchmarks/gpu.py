"""`make bench-gpu`: anaume beside the `transformers` pipeline on one CUDA device, in fp32 and in fp16."""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

import anaume
from benchmarks.load import with_clients
from benchmarks.workload import add_workload_flags, make_workload
from tests.support.services import serving

BATCH_SIZES = (32, 128)
CLIENTS = 256
_ALONE = 100
Labels = list[list[str]]


def timed(answer: Callable[[], Labels]) -> tuple[float, Labels]:
    started = time.perf_counter()
    labels = answer()
    return len(labels) / (time.perf_counter() - started), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_workload_flags(parser)
    parser.add_argument("--sentences", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["ANAUME_CACHE_SIZE"] = "0"
    cases = make_workload(arguments.model, arguments.corpus, arguments.sentences, passages=0).sentences
    repeated = cases * 4
    texts = [case.text for case in repeated]

    def with_pipeline(fill: Any, size: int, count: int) -> Labels:
        answers = fill(texts[:count], batch_size=size)
        return [[candidate["token_str"] for candidate in answer] for answer in answers]

    def in_process(model: anaume.LocalModel, is_alone: bool) -> Labels:
        return [answer.labels for answer in (map(model.fill, texts[:_ALONE]) if is_alone else model.fill_many(texts))]

    def served(url: str, clients: int, count: int) -> Labels:
        answers = with_clients(f"{url}/invocations", repeated[:count], clients, 0).answers
        labels = {case.text: json.loads(body)["labels"] for case, body in answers}
        return [labels[text] for text in texts[:count]]

    systems: dict[str, Callable[[], Labels]] = {}
    with ExitStack() as stack:
        for precision in ("fp32", "fp16"):
            dtype = torch.float32 if precision == "fp32" else torch.float16
            fill = transformers.pipeline("fill-mask", arguments.model, device="cuda", dtype=dtype)
            systems[f"pipeline, {precision}, one at a time"] = partial(with_pipeline, fill, 1, _ALONE)
            for size in BATCH_SIZES:
                systems[f"pipeline, {precision}, batches of {size}"] = partial(with_pipeline, fill, size, len(texts))
            model = stack.enter_context(anaume.load(arguments.model, device="cuda", precision=precision))
            systems[f"anaume.load, {precision}, one at a time"] = partial(in_process, model, True)
            systems[f"anaume.load, {precision}, fill_many"] = partial(in_process, model, False)
            settings = {"ANAUME_DEVICE": "cuda", "ANAUME_CACHE_SIZE": "0"}
            url = stack.enter_context(serving(Path(arguments.model), "--precision", precision, **settings)).url
            systems[f"anaume serve, {precision}, 1 client"] = partial(served, url, 1, _ALONE)
            systems[f"anaume serve, {precision}, {CLIENTS} clients"] = partial(served, url, CLIENTS, len(texts))
        _, *rounds = ({name: timed(each) for name, each in systems.items()} for _ in range(1 + arguments.rounds))
    tokens = statistics.mean(case.tokens for case in cases)
    print(f"\n{torch.cuda.get_device_name()}, {len(cases)} sentences of {tokens:.1f} tokens on average.\n")
    print("| System | Answers/s | Top 1 |\n|---|--:|--:|")
    for name in systems:
        rates = [each[name][0] for each in rounds]
        same = statistics.mean(
            ours[0] == case.labels[0] for ours, case in zip(rounds[0][name][1], repeated, strict=False)
        )
        print(f"| {name} | {statistics.median(rates):,.0f} ({min(rates):,.0f}–{max(rates):,.0f}) | {same:.1%} |")


if __name__ == "__main__":
    main()
