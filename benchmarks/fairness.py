"""`make fairness`: short requests beside arrays of every size, and a light caller beside one that floods."""

import argparse
import itertools
import random
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import httpx

from anaume.limits import MAX_REQUEST_TOKENS
from benchmarks.load import Case, Run, at_rate, with_clients
from benchmarks.workload import Workload, add_workload_flags, make_workload
from tests.support.services import ANAUME, serving

KEYS = 'keys = {heavy.key = "heavy", other.key = "other", light.key = "light"}'
BATCH_TOKENS = 512
ARRAY_TOKENS = [2**power for power in range(8, 19)]
MOST_ITEMS = 2_000


class Outcome(NamedTuple):
    tokens: int
    status: int
    seconds: float


def array_of(tokens: int, workload: Workload) -> list[dict[str, str]]:
    """Sentences, or passages where so many sentences would be over the limit on items."""
    for cases in (workload.sentences, workload.passages):
        totals = itertools.accumulate(case.tokens for case in itertools.cycle(cases))
        count = next(index for index, total in enumerate(totals) if total > min(tokens, MAX_REQUEST_TOKENS))
        if count <= MOST_ITEMS:
            break
    return [{"text": case.text} for case in itertools.islice(itertools.cycle(cases), count)]


def post(url: str, body: object, key: str) -> tuple[httpx.Response, float]:
    with httpx.Client(headers={"x-api-key": key}, timeout=120, trust_env=False) as client:
        started = time.perf_counter()
        return client.post(url, json=body), time.perf_counter() - started


def full_batch_seconds(url: str, workload: Workload) -> float:
    body = array_of(BATCH_TOKENS, workload)
    return statistics.median(post(url, body, "light")[1] for _ in range(9))


def send_arrays(url: str, workload: Workload, key: str, seed: int, until: float) -> list[Outcome]:
    """Ignores Retry-After, and waits only a second after a refusal."""
    outcomes = []
    for tokens in itertools.cycle(random.Random(seed).sample(ARRAY_TOKENS, len(ARRAY_TOKENS))):
        if time.monotonic() > until:
            break
        response, seconds = post(url, array_of(tokens, workload), key)
        outcomes.append(Outcome(tokens, response.status_code, seconds))
        if response.status_code != 200:
            time.sleep(1)
    return outcomes


def report(name: str, run: Run) -> None:
    print(f"  {name}: statuses {dict(Counter(run.statuses))}", end="")
    print(f", median {run.median_ms:.0f} ms, slowest {1e3 * max(run.latencies):.0f} ms" if run.latencies else "")


def beside_arrays(url: str, workload: Workload, peak: float, seconds: float) -> None:
    before, until = full_batch_seconds(url, workload), time.monotonic() + seconds
    with ThreadPoolExecutor(8) as pool:
        senders = [pool.submit(send_arrays, url, workload, ("heavy", "other")[n % 2], n, until) for n in range(8)]
        # They share a key with half of the arrays, so that weights alone cannot explain the result.
        short = at_rate(url, workload.sentences, peak / 10, seconds, "heavy")
        outcomes = [outcome for sender in senders for outcome in sender.result()]
    after = full_batch_seconds(url, workload)
    print(f"Eight clients send arrays. A full batch takes {1e3 * before:.0f} ms before and {1e3 * after:.0f} ms after.")
    report("short requests", short)
    for (tokens, status), group in itertools.groupby(sorted(outcomes), lambda each: (each.tokens, each.status)):
        times = [each.seconds for each in group]
        print(f"  arrays of {tokens:7,} tokens: {len(times):3} got {status}, the slowest after {max(times):.1f} s")


def beside_a_flood(url: str, cases: Sequence[Case], peak: float, seconds: float) -> None:
    with ThreadPoolExecutor() as pool:
        flood = pool.submit(at_rate, url, cases, 10 * peak, seconds, "heavy")
        light = at_rate(url, cases, peak / 10, seconds, "light")
        print(f"One caller offers {10 * peak:.0f}/s and another {peak / 10:.1f}/s.")
        report("the flood", flood.result())
        report("the light caller", light)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_workload_flags(parser)
    parser.add_argument("--bundle", type=Path, help="the model's bundle; by default it is traced")
    parser.add_argument("--seconds", type=float, default=120, help="of each test")
    parser.add_argument("--only", choices=["arrays", "flood"])
    arguments = parser.parse_args()
    workload = make_workload(arguments.model, arguments.corpus, 128, 8)
    with tempfile.TemporaryDirectory() as scratch:
        bundle, keys = arguments.bundle or Path(scratch, "bundle"), Path(scratch, "keys.toml")
        keys.write_text(KEYS)
        if not arguments.bundle:
            subprocess.run([ANAUME, "trace", arguments.model, "--out", bundle], check=True)
        env = {"ANAUME_CACHE_SIZE": "0", "ANAUME_BATCH_TOKENS": str(BATCH_TOKENS), "ANAUME_KEYS_FILE": str(keys)}
        with serving(bundle, **env) as service:
            url = f"{service.url}/invocations"
            peak = with_clients(url, workload.sentences, 32, 15, "light").rate
            print(f"Peak {peak:.1f} answers/s.")
            if arguments.only != "flood":
                beside_arrays(url, workload, peak, arguments.seconds)
            if arguments.only != "arrays":
                beside_a_flood(url, workload.sentences, peak, arguments.seconds)


if __name__ == "__main__":
    main()
