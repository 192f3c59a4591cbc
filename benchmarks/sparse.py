"""`make bench-sparse`: sparse vectors against sentence-transformers by turns, and a batch job's memory."""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate, islice
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

from platformdirs import user_cache_path

import anaume
from anaume.bundle.manifest import read_manifest
from anaume.settings import EngineSettings
from benchmarks.batch import run_batch
from benchmarks.table import markdown_table
from model_server.text.tokenizer import Tokenizer
from tracing.cache import servable
from tracing.options import TraceOptions

MODEL = "opensearch-project/opensearch-neural-sparse-encoding-doc-v2-distill"
# The ONNX back end needs an older transformers than anaume's tests have, so these go in a folder of their own.
_ONNX_PACKAGES = ["sentence-transformers==5.7.0", "optimum==2.1.0", "optimum-onnx==0.1.0", "transformers==4.57.6"]
_ONNX_PACKAGES += ["huggingface_hub==0.36.2", "tokenizers==0.22.2"]
_BATCH_SIZES = (1, 2, 4, 8, 16, 32)
# A peer's turn reads about this many tokens, and anaume's three times as many, so that both take some seconds.
_TURN_TOKENS = 4_000

Vector = dict[int, float]
Encode = Callable[[Sequence[str], int], tuple[float, list[Vector]]]


class Passages:
    """Runs of words from random places in a corpus. No two are the same, so no cache can answer."""

    def __init__(self, bundle: Path, corpus: str) -> None:
        self._tokenizer, self._chooser = Tokenizer(bundle, read_manifest(bundle).tokenizer), random.Random(0)
        self._words = corpus.split()
        self._lengths = [len(self._tokenizer.split(f" {word}")) for word in self._words]
        self._seen: set[str] = set()

    def of(self, tokens: int, count: int) -> list[str]:
        """Each has that many tokens, give or take a fifth."""
        return list(islice(self._endless(tokens), count))

    def tokens_in(self, texts: Sequence[str]) -> int:
        return sum(len(self._tokenizer.split(text)) + 2 for text in texts)

    def _endless(self, tokens: int) -> Iterator[str]:
        for _ in range(1_000_000):
            first, most = (
                self._chooser.randrange(len(self._words) - 2 * tokens),
                tokens * self._chooser.uniform(0.8, 1.2),
            )
            count = sum(total + 2 <= most for total in accumulate(self._lengths[first : first + 2 * tokens]))
            if count and (text := " ".join(self._words[first : first + count])) not in self._seen:
                self._seen.add(text)
                yield text
        raise SystemExit("The corpus is too short for so many different passages.")


@contextmanager
def peer(source: str, backend: str, packages: Path) -> Iterator[Encode]:
    environment = dict(os.environ)
    if backend == "onnx":
        if not packages.exists():
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(packages)]
            subprocess.run([*install, *_ONNX_PACKAGES], check=True)
        environment["PYTHONPATH"] = str(packages)
    command = [sys.executable, "-m", "benchmarks.peers.sparse_encoder", source, backend, str(EngineSettings().threads)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:

        def encode(texts: Sequence[str], batch_size: int) -> tuple[float, list[Vector]]:
            assert process.stdout is not None
            print(json.dumps([texts, batch_size]), file=process.stdin, flush=True)
            seconds, vectors = json.loads(process.stdout.readline())
            return seconds, [dict(zip(*each, strict=True)) for each in vectors]

        yield encode


def _best_batch_size(encode: Encode, texts: Sequence[str]) -> int:
    """It stops at a size that is clearly slower than the best so far."""
    encode(texts[:1], 1)
    seconds: dict[int, float] = {}
    for size in _BATCH_SIZES:
        seconds[size] = encode(texts, size)[0]
        if size >= len(texts) or seconds[size] > 1.15 * min(seconds.values()):
            break
    return min(seconds, key=seconds.__getitem__)


def _difference(ours: anaume.SparseAnswer, theirs: Vector) -> float:
    own = dict(zip(ours.indices, ours.values, strict=True))
    return max((abs(own.get(index, 0) - theirs.get(index, 0)) for index in own | theirs), default=0)


def speed(
    model: anaume.LocalModel, peers: dict[str, Encode], passages: Passages, tokens: int, rounds: int
) -> list[str]:
    count = _TURN_TOKENS // tokens
    sample = passages.of(tokens, count // 2)
    sizes = {name: _best_batch_size(encode, sample) for name, encode in peers.items()}
    model.sparse_many(sample)
    rates, differences = [], list[float]()
    for _ in range(rounds):
        texts, started = passages.of(tokens, 3 * count), time.perf_counter()
        answers = model.sparse_many(texts)
        seconds = time.perf_counter() - started
        rates.append([passages.tokens_in(texts) / seconds])
        for name, encode in peers.items():
            seconds, vectors = encode(texts[:count], sizes[name])
            rates[-1].append(passages.tokens_in(texts[:count]) / seconds)
            differences += map(_difference, answers, vectors)
        print(f"{tokens} tokens:", *(f"{rate:,.0f}" for rate in rates[-1]), "tokens/s", file=sys.stderr)
    ours, *theirs = (median(column) for column in zip(*rates, strict=True))
    cells = [f"{rate:,.0f} (batches of {size})" for rate, size in zip(theirs, sizes.values(), strict=True)]
    ratio = median(own / max(others) for own, *others in rates)
    return [f"{tokens} tokens", f"{ours:,.0f}", *cells, f"{ratio:.2f}", f"{max(differences):.1e}"]


def memory(bundle: Path, passages: Passages, tokens: int, counts: Sequence[int]) -> Iterator[list[str]]:
    """A job of one word stands for the idle process."""
    idle = run_batch(bundle, ["idle"], {}, "--task", "sparse").peak_mb
    for count in counts:
        job = run_batch(bundle, passages.of(tokens, count), {}, "--task", "sparse")
        yield [f"{count:,} of {tokens} tokens", f"{job.seconds:.0f}", f"{job.peak_mb:.0f}", f"{job.peak_mb - idle:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a Hub name or a checkpoint")
    parser.add_argument("--corpus", type=Path, help="a long text file; by default, Python's manual")
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--tokens", type=int, nargs="+", default=[65, 400], help="the passages' lengths")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--passages", type=int, nargs="+", default=[2_000, 20_000], help="in each batch job")
    parser.add_argument("--onnx-packages", type=Path, default=user_cache_path("anaume-benchmarks") / "onnx-packages")
    arguments = parser.parse_args()
    corpus = arguments.corpus.read_text("utf-8-sig") if arguments.corpus else " ".join(dict.fromkeys(topics.values()))
    with servable(arguments.model, TraceOptions(), "cpu") as bundle:
        # The manual underlines its headings and rules its tables, and each of those marks would be a token.
        passages = Passages(bundle, " ".join(word for word in corpus.split() if any(map(str.isalnum, word))))
        if arguments.only != "memory":
            with ExitStack() as stack:
                opened = {name: peer(arguments.model, name, arguments.onnx_packages) for name in ("torch", "onnx")}
                peers = {name: stack.enter_context(each) for name, each in opened.items()}
                model = stack.enter_context(anaume.load(bundle))
                for encode in peers.values():  # Each must have finished loading before any is timed.
                    encode(["ready"], 1)
                rows = [speed(model, peers, passages, tokens, arguments.rounds) for tokens in arguments.tokens]
            print(markdown_table(["Tokens/s", "anaume", *peers, "Times the faster", "Largest difference"], rows), "\n")
        if arguments.only != "speed":
            rows = [row for tokens in arguments.tokens for row in memory(bundle, passages, tokens, arguments.passages)]
            print(markdown_table(["Passages", "Seconds", "Peak MB", "MB over idle"], rows))


if __name__ == "__main__":
    main()
