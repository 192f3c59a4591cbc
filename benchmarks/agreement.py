"""`make agreement`: int16 or int8 against fp32 through both tiers, and how far a score moves from run to run."""

import argparse
import json
import random
import tempfile
from pathlib import Path
from statistics import mean, median

import anaume
from benchmarks.load import Case, with_clients
from benchmarks.systems import BUILDERS
from benchmarks.workload import add_workload_flags
from tests.support.services import Service

_MASKS_PER_SENTENCE = 2
Scores = dict[str, dict[int, float]]


def masked_cases(service: Service, corpus: Path) -> list[Case]:
    chooser, texts = random.Random(0), []
    with anaume.Client(service.url) as client:
        for line in filter(str.strip, corpus.read_text("utf-8-sig").splitlines()):
            tokens = client.tokenize(line)
            for token in chooser.sample(tokens, min(_MASKS_PER_SENTENCE, len(tokens))):
                texts.append(f"{line[: token.start]}[MASK]{line[token.end :]}")
    return [Case(text) for text in dict.fromkeys(texts)]


def scores(service: Service, cases: list[Case], clients: int) -> Scores:
    """Each text's best tokens, in order."""
    answers = with_clients(f"{service.url}/invocations", cases, clients, 0).answers
    return {
        case.text: {each["token"]: each["score"] for each in json.loads(body)["masks"][0]["candidates"]}
        for case, body in answers
    }


def compare(title: str, first: Scores, second: Scores) -> None:
    pairs = [(first[text], second[text]) for text in second]
    top1 = mean(next(iter(one)) == next(iter(other)) for one, other in pairs)
    top5 = mean(len(one.keys() & other.keys()) / len(one) for one, other in pairs)
    moves = [max((abs(one[t] - other[t]) for t in one.keys() & other.keys()), default=1) for one, other in pairs]
    print(
        f"| {title} | {len(pairs):,} | {top1:.1%} | {top5:.1%} | {median(moves):.2g} | {max(moves):.2g} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_workload_flags(parser)
    parser.add_argument("--scratch", type=Path, help="keep the bundles here, and reuse them")
    parser.add_argument("--precision", choices=["int16", "int8", "int8-native"], default="int8")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = arguments.scratch or Path(temporary)
        fp32, other = (BUILDERS[name](arguments.model, scratch)[0] for name in ("fp32", arguments.precision))
        with fp32.start() as service:
            cases = masked_cases(service, arguments.corpus)
            exact = scores(service, cases, 32)
        with other.start() as service:
            rounded, alone = scores(service, cases, 32), scores(service, cases[::_MASKS_PER_SENTENCE], 1)
    print("| | Masks | Top 1 | Top 5 | Median score change | Largest |\n|---|--:|--:|--:|--:|--:|")
    compare(f"{arguments.precision} against fp32", exact, rounded)
    compare(f"{arguments.precision} alone, against under load", rounded, alone)


if __name__ == "__main__":
    main()
