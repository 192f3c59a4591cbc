"""`make tasks`: how often score, rank, correct and whole words are right, and how many tokens they read."""

import argparse
import json
import random
import re
import statistics
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import anaume
from benchmarks.workload import DEFAULT_MODEL
from model_server.tasks.look_alikes import LOOK_ALIKES
from tests.support.services import Service, serving

T = TypeVar("T")
R = TypeVar("R")

LONGEST_RANKED = 45
LIST_LENGTH = 10


@dataclass(frozen=True)
class Bench:
    client: anaume.Client
    tokens_read: Callable[[], int]
    """By the model, since it started."""
    approximate: bool

    def each(self, ask: Callable[[T], R], cases: Iterable[T]) -> tuple[list[R], int]:
        """The outcomes, and the tokens that the model read for them."""
        before = self.tokens_read()
        with ThreadPoolExecutor(4) as pool:
            outcomes = list(pool.map(ask, cases))
        return outcomes, self.tokens_read() - before

    def share(self, name: str, is_right: Callable[[T], bool], cases: Iterable[T]) -> int:
        """Prints how many cases are right, and returns the tokens read."""
        outcomes, tokens = self.each(is_right, cases)
        right, count = sum(outcomes), len(outcomes)
        print(f"{name}: {right} of {count}, {right / count:.1%}. Tokens read: {tokens:,}", flush=True)
        return tokens

    def best_of(self, texts: list[str]) -> str:
        return self.client.rank(texts, approximate=self.approximate).ranking[0].text


def pairs(bench: Bench, lines: list[str]) -> None:
    """JSON Lines with `good` and `bad`, as in BLiMP."""

    def is_right(row: Any) -> bool:
        good, bad = (bench.client.score(row[name], approximate=bench.approximate) for name in ("good", "bad"))
        return good.log_probability > bad.log_probability

    bench.share("The good sentence scores higher", is_right, map(json.loads, lines))


def score(bench: Bench, lines: list[str]) -> None:
    """One sentence a line. Each is scored both exactly and approximately, and the two are compared."""
    exact, exact_tokens = bench.each(bench.client.score, lines)
    rough, rough_tokens = bench.each(lambda line: bench.client.score(line, approximate=True), lines)
    print(f"Tokens read: {exact_tokens:,} and {rough_tokens:,}, which is {exact_tokens / rough_tokens:.2f} times fewer")
    figures: dict[str, Callable[[anaume.ScoreAnswer], list[float]]] = {
        "the texts' log-probabilities": lambda answer: [answer.log_probability],
        "the texts' means for each token": lambda answer: [answer.log_probability / len(answer.tokens)],
        "the tokens' log-probabilities": lambda answer: [token.log_probability for token in answer.tokens],
    }
    for name, figure in figures.items():
        one, other = ([value for answer in answers for value in figure(answer)] for answers in (exact, rough))
        shift = statistics.fmean(other) - statistics.fmean(one)
        print(f"Correlation of {name}: {statistics.correlation(one, other):.4f}. Mean shift: {shift:+.2f}")


def rank(bench: Bench, lines: list[str]) -> None:
    """JSON Lines with `wrong` and `right`. The wrong text is sent first, so it wins a tie."""
    bench.share("The right text is first", lambda texts: bench.best_of(texts) == texts[1], _short_pairs(lines))


def lists(bench: Bench, lines: list[str]) -> None:
    """As for rank, with eight more texts. Each is the wrong or the right one, with an error planted in any place."""
    cases = map(hypotheses, _short_pairs(lines))
    bench.share("The right text is first of ten", lambda texts: bench.best_of(texts) == texts[1], cases)


def _short_pairs(lines: list[str]) -> list[list[str]]:
    return [[row["wrong"], row["right"]] for row in map(json.loads, lines) if len(row["wrong"]) <= LONGEST_RANKED]


def hypotheses(pair: list[str]) -> list[str]:
    """An error drops a character, adds one or replaces one. A new character is taken from the same sentence."""
    chooser, texts = random.Random(pair[0]), list(pair)
    while len(texts) < LIST_LENGTH:
        text = chooser.choice(pair)
        place, character = chooser.randrange(len(text)), chooser.choice(text)
        dropped, added = chooser.choice([(1, ""), (0, character), (1, character)])
        texts.append(text[:place] + added + text[place + dropped :])
    return texts


def correct(bench: Bench, lines: list[str]) -> None:
    """One sentence a line. Each gets one error, at any character of the built-in table with equal chance."""
    client, chooser, planted = bench.client, random.Random(0), []
    for line in lines:
        others = [
            sorted({other for group in LOOK_ALIKES if each in group for other in group} - {each}) for each in line
        ]
        if places := [place for place, each in enumerate(others) if each]:
            place = chooser.choice(places)
            planted.append((line[:place] + chooser.choice(others[place]) + line[place + 1 :], line))
    bench.share("Sentences restored exactly", lambda case: client.correct(case[0]).text == case[1], planted)
    bench.share("Clean sentences changed", lambda line: bool(client.correct(line).corrections), lines)


def words(bench: Bench, lines: list[str]) -> None:
    """JSON Lines with a `text` that has one blank, and the `word` that was there."""

    def is_found(row: Any, whole_word: bool) -> bool:
        labels = bench.client.fill(row["text"], whole_word=whole_word).labels
        return row["word"] in [label.removeprefix("##").strip() for label in labels]

    rows = [json.loads(line) for line in lines]
    one = bench.share("In the best five with one token", lambda row: is_found(row, False), rows)
    whole = bench.share("In the best five whole words", lambda row: is_found(row, True), rows)
    print(f"A whole word reads {whole / one:.1f} times a fill's tokens")


def _tokens_read(service: Service) -> int:
    (total,) = re.findall(r"^anaume_model_batch_tokens_sum (\S+)", service.client.get("/metrics").text, re.MULTILINE)
    return int(float(total))


def main() -> None:
    measures = {each.__name__: each for each in (pairs, score, rank, lists, correct, words)}
    formats = "\n".join(f"{name}: {each.__doc__}" for name, each in measures.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=formats, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name, a checkpoint or a bundle")
    parser.add_argument("--approximate", action="store_true", help="for pairs, rank and lists")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use only every Nth line")
    arguments = parser.parse_args()
    lines = [line for line in arguments.data.read_text("utf-8-sig").splitlines() if line.strip()]
    with (
        serving(arguments.model, ANAUME_REQUEST_TIMEOUT="600", ANAUME_CACHE_SIZE="0") as service,
        anaume.Client(service.url, timeout=600) as client,
    ):
        bench = Bench(client, lambda: _tokens_read(service), arguments.approximate)
        measures[arguments.measure](bench, lines[:: arguments.every])


if __name__ == "__main__":
    main()
