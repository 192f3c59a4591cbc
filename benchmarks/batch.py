"""`make bench-batch`: `anaume batch` against the HTTP service, and its time and memory as the input grows."""

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import transformers

from benchmarks.load import Case, with_clients
from benchmarks.workload import add_workload_flags, make_workload
from tests.support.services import ANAUME, clean_environment, serving

CLIENTS = 32
ROUNDS = 3
NO_CACHE = {"ANAUME_CACHE_SIZE": "0"}


class Job(NamedTuple):
    seconds: float
    """Of the whole command, with loading the model."""
    peak_mb: float


def run_batch(bundle: Path, texts: Iterable[str], env: dict[str, str], *flags: str) -> Job:
    with tempfile.TemporaryDirectory() as folder:
        source, peak = Path(folder, "in.jsonl"), 0
        with source.open("w", encoding="utf-8") as file:
            for number, text in enumerate(texts):
                print(json.dumps({"id": number, "text": text}, ensure_ascii=False), file=file)
        command = [ANAUME, "batch", source, Path(folder, "out.jsonl"), "--model", bundle, *flags]
        started = time.perf_counter()
        with Path(folder, "log").open("w+") as log:
            job = psutil.Popen([str(part) for part in command], env=clean_environment(env), stderr=log)
            # Sampled, because the kernel's own peak for a child starts from this much larger process's size.
            while job.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, job.memory_info().rss)
                time.sleep(0.02)
            seconds = time.perf_counter() - started
            if job.returncode:
                log.seek(0)
                raise SystemExit(f"'anaume batch' ended with {job.returncode}:\n{log.read()}")
    return Job(seconds, peak / 1e6)


def against_http(bundle: Path, cases: Sequence[Case], seconds: float) -> None:
    """Turn about, on the same requests, so that both see the same machine."""
    texts, rounds = [case.text for case in cases], []
    with serving(bundle, ANAUME_CACHE_SIZE="0") as service:
        url = f"{service.url}/invocations"
        with_clients(url, cases, CLIENTS, 0)
        print(f"Answers/s  HTTP, {CLIENTS} clients   Batch  Batch with its start-up")
        for number in range(1, ROUNDS + 1):
            http = with_clients(url, cases, CLIENTS, seconds)
            if set(http.statuses) != {200}:
                raise SystemExit(f"Some requests failed: {set(http.statuses)}")
            records = len(http.statuses)
            start_up = run_batch(bundle, texts[:1], NO_CACHE).seconds
            whole = run_batch(bundle, itertools.islice(itertools.cycle(texts), records + 1), NO_CACHE).seconds
            rounds.append((http.rate, records / (whole - start_up), records / whole))
            print("Round {}    {:16,.1f} {:7,.1f} {:24,.1f}".format(number, *rounds[-1]), flush=True)
    rates = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print("Median     {:16,.1f} {:7,.1f} {:24,.1f}".format(*rates))
    print(f"Batch runs at {rates[1] / rates[0]:.0%} of the service's rate, less a start-up of {start_up:.1f} s.\n")


def as_input_grows(corpus: Path, records: int, scratch: Path) -> None:
    """With a model so small that the job's own time and memory are what shows. No two texts are the same."""
    lines = [line for line in corpus.read_text("utf-8-sig").splitlines() if line.strip()]
    characters = sorted(
        {character for line in lines for character in line if not character.isspace()} | {*"0123456789"}
    )
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *(f"##{c}" for c in characters)]
    checkpoint, bundle = scratch / "checkpoint", scratch / "small"
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64
    )
    transformers.BertForMaskedLM(config).save_pretrained(checkpoint)
    (checkpoint / "vocab.txt").write_text("\n".join(vocabulary), "utf-8")
    (checkpoint / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer", "do_lower_case": false}')
    _trace(str(checkpoint), bundle)
    print("  Records  Seconds  Peak MB")
    jobs = []
    for count in (1, records, 10 * records):
        texts = (f"{number} {lines[number % len(lines)][:30]}[MASK]" for number in range(count))
        jobs.append(run_batch(bundle, texts, {}))
        print(f"{count:9,} {jobs[-1].seconds:8.1f} {jobs[-1].peak_mb:8.1f}", flush=True)
    start_up, once, tenfold = jobs
    longer = (tenfold.seconds - start_up.seconds) / (once.seconds - start_up.seconds)
    larger = tenfold.peak_mb / once.peak_mb - 1
    print(f"Ten times the input takes {longer:.1f} times as long, less start-up, and {larger:+.1%} memory.")


def _trace(model: str, bundle: Path) -> None:
    subprocess.run([ANAUME, "trace", model, "--out", str(bundle)], check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_workload_flags(parser)
    parser.add_argument("--seconds", type=float, default=12, help="of each side, in each round against HTTP")
    parser.add_argument("--records", type=int, default=10_000, help="the smaller of the two inputs")
    parser.add_argument("--only", choices=["http", "growth"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "growth":
            cases = make_workload(arguments.model, arguments.corpus, 128, 0).sentences
            _trace(arguments.model, Path(scratch, "real"))
            against_http(Path(scratch, "real"), cases, arguments.seconds)
        if arguments.only != "http":
            as_input_grows(arguments.corpus, arguments.records, Path(scratch))


if __name__ == "__main__":
    main()
