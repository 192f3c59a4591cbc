"""`make soak`: goodput under a flood, and memory over many different requests."""

import argparse
import itertools
import random
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import transformers

from benchmarks.load import Case, at_rate, with_clients
from benchmarks.workload import add_workload_flags, make_workload
from tests.support.services import ANAUME, Service, serving

CHARACTERS = [chr(code) for code in itertools.chain(range(0x3041, 0x3097), range(0x4E00, 0x5600))]


def peak_rate(url: str, cases: Sequence[Case]) -> float:
    """A few scores keep the model as busy as many fills do."""
    if cases[0].task:
        return with_clients(url, cases, 6, 10).rate
    return max(with_clients(url, cases, clients, 8).rate for clients in (32, 128))


def flood(service: Service, cases: Sequence[Case], multiples: Sequence[float], seconds: float) -> None:
    """The requests are evenly spaced, and none waits for another."""
    after = peak_rate(url := f"{service.url}/invocations", cases)
    for multiple in multiples:
        with ThreadPoolExecutor(1) as pool:
            sending, pings = pool.submit(at_rate, url, cases, multiple * after, seconds), []
            while not sending.done():
                started = time.perf_counter()
                pings.append((service.status("/ping"), time.perf_counter() - started))
                time.sleep(0.5)
        run = sending.result()
        # A shared machine's speed drifts, so the peak is taken on both sides of the flood.
        before, after = after, peak_rate(url, cases)
        goodput = sum(moment <= seconds for moment in run.finished) / seconds
        print(f"Offered {multiple * before:.0f}/s, {multiple:g} times the peak, for {seconds:g} s:")
        part = 2 * goodput / (before + after)
        print(f"  goodput {goodput:.1f}/s, {part:.0%} of the peaks, {before:.1f} before and {after:.1f} after")
        print(f"  statuses {dict(Counter(run.statuses))}, slowest 429 {run.slowest_refusal:.2f} s")
        print(
            f"  /ping: {dict(Counter(status for status, _ in pings))}, slowest {max(s for _, s in pings):.2f} s",
            flush=True,
        )


def small_bundle(scratch: Path) -> Path:
    """A model so small that HTTP is the limit. It uses MeCab, so that the tokenizer's own memory shows too."""
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *CHARACTERS, *(f"##{c}" for c in CHARACTERS)]
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64
    )
    transformers.BertForMaskedLM(config).save_pretrained(scratch / "checkpoint")
    (scratch / "checkpoint/vocab.txt").write_text("\n".join(vocabulary), "utf-8")
    command = [ANAUME, "trace", scratch / "checkpoint", "--out", scratch / "small", "--mecab-dictionary", "ipadic"]
    subprocess.run([str(part) for part in command], check=True)
    return scratch / "small"


def memory(bundle: Path) -> None:
    chooser = random.Random(0)
    with serving(bundle) as service:
        print("Requests  Model server MB  Gateway MB")
        for done in range(5_000, 50_001, 5_000):
            texts = ("".join(chooser.choices(CHARACTERS, k=chooser.randint(1, 520))) for _ in range(5_000))
            run = with_clients(f"{service.url}/invocations", [Case(f"{text}[MASK]") for text in texts], 32, 0)
            if set(run.statuses) != {200}:
                raise SystemExit(f"Some requests failed: {set(run.statuses)}")
            sizes = [sum(p.memory_info().rss for p in service.tier(tier)) / 1e6 for tier in ("model-server", "gateway")]
            print(f"{done:8,}  {sizes[0]:15.1f}  {sizes[1]:10.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_workload_flags(parser)
    parser.add_argument("--bundle", type=Path, help="the model's bundle; by default it is traced in int16")
    parser.add_argument("--replicas", default="1", help="ANAUME_REPLICAS, for the floods")
    parser.add_argument("--times", type=float, nargs="+", default=[10, 10, 10, 5, 3], help="each flood, over the peak")
    parser.add_argument("--seconds", type=float, default=60, help="of each flood")
    parts = ["fills", "scores", "tiny", "memory"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    fills = make_workload(arguments.model, arguments.corpus, 128, 0).sentences
    # They are of about one length, because a flood lets short scores in first, which would overstate the goodput.
    middling = sorted(fills, key=lambda case: case.tokens)[len(fills) // 2 :][:8]
    scores = [replace(case, text=case.text.replace("[MASK]", ""), task="score") for case in middling]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        real, small = arguments.bundle or scratch / "real", small_bundle(scratch)
        if not arguments.bundle and {"fills", "scores"} & set(arguments.only):
            subprocess.run([ANAUME, "trace", arguments.model, "--precision", "int16", "--out", real], check=True)
        for name, bundle, cases in (("fills", real, fills), ("scores", real, scores), ("tiny", small, fills)):
            if name in arguments.only:
                print(f"\n{name.capitalize()}")
                with serving(bundle, ANAUME_CACHE_SIZE="0", ANAUME_REPLICAS=arguments.replicas) as service:
                    flood(service, cases, arguments.times, arguments.seconds)
        if "memory" in arguments.only:
            memory(small)


if __name__ == "__main__":
    main()
