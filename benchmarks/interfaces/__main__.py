"""`make bench-interfaces`: every task through every interface, as a share of the bare backend's rate."""

import argparse
import gc
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import anaume
from benchmarks.interfaces import commands, in_python, over_http
from benchmarks.interfaces.bare import Bare
from benchmarks.interfaces.base import CLIENTS, NO_CACHE, Subject
from benchmarks.interfaces.tasks import TASKS, requests_for
from benchmarks.interfaces.turns import Timing, by_turns, seconds_of
from benchmarks.load import Case, with_clients
from benchmarks.systems import traced
from benchmarks.table import markdown_table
from benchmarks.workload import add_workload_flags
from tests.support.services import ANAUME, serving

INTERFACES = over_http.INTERFACES | in_python.INTERFACES | commands.INTERFACES
_FIRST_ANSWER = "import anaume, sys; anaume.load(sys.argv[1]).fill('[MASK]')"

Timings = Mapping[tuple[str, str], list[Timing]]
"""Each round's, by interface and task."""


@contextmanager
def opened(bundle: Path) -> Iterator[Subject]:
    os.environ |= NO_CACHE
    with serving(bundle, **NO_CACHE) as service, anaume.Client(service.url) as client, anaume.load(bundle) as loaded:
        # Each of the gateway's workers sets some things up on its first request.
        with_clients(f"{service.url}/invocations", [Case("[MASK]")] * CLIENTS, CLIENTS, 0)
        yield Subject(bundle, client.info().models[0].name, service, client, loaded)


def _chosen(names: Collection[str], only: Collection[str]) -> list[str]:
    return [name for name in names if name in only] or list(names)


def _start_ups(subject: Subject) -> str:
    seconds = {
        "`anaume --help`": seconds_of(lambda: commands.output_of(ANAUME, "--help")),
        "`anaume serve`, until it is ready": subject.service.seconds_to_ready,
        "Python, `anaume.load` and one fill": seconds_of(
            lambda: commands.output_of(sys.executable, "-c", _FIRST_ANSWER, subject.bundle)
        ),
    }
    return markdown_table(["Start-up", "Seconds"], ([name, f"{each:.2f}"] for name, each in seconds.items()))


def _table(title: str, timings: Timings, cell: Callable[[list[Timing]], str]) -> str:
    tasks = [task for task in TASKS if any(task == each for _, each in timings)]
    rows = (
        [name, *(cell(timings[name, task]) if (name, task) in timings else "–" for task in tasks)]
        for name in INTERFACES
        if any(name == each for each, _ in timings)
    )
    return markdown_table([title, *tasks], rows)


def _share(rounds: list[Timing]) -> str:
    return f"{median(each.share for each in rounds):.0%}"


def _share_and_time(rounds: list[Timing]) -> str:
    return f"{_share(rounds)} ({1e3 * median(each.seconds for each in rounds):,.0f} ms)"


def measure(bundle: Path, arguments: argparse.Namespace) -> None:
    bare, timings = Bare(bundle), defaultdict[str, dict[tuple[str, str], list[Timing]]](dict)
    tokenizer, offered = bare.model.tokenizer, {name: INTERFACES[name] for name in _chosen(INTERFACES, arguments.only)}
    sentences = [line.strip() for line in arguments.corpus.read_text("utf-8-sig").splitlines() if tokenizer.split(line)]
    if not sentences:
        raise SystemExit(f"{arguments.corpus} holds no sentences; give one a line.")
    with opened(bundle) as subject:
        start_ups = _start_ups(subject)
        for name in _chosen(TASKS, arguments.only):
            if not (interfaces := {each: way for each, way in offered.items() if name in way.tasks}):
                continue
            requests = requests_for(TASKS[name], sentences, arguments.join, tokenizer)
            if not (works := bare.small_and_large(TASKS[name], requests, arguments.tokens)):
                print(f"{name} has no work for the model in this corpus.", file=sys.stderr)
            for _ in range(arguments.rounds):
                for size, interface, timing in by_turns(subject, bare, TASKS[name], works, interfaces):
                    timings[size].setdefault((interface, name), []).append(timing)
                    times = "{:.3f} s, and bare {:.3f} s".format(*timing)
                    print(f"{len(works[size].requests)} × {name}, {interface}: {times}", file=sys.stderr)
    info = bare.model.info()
    print(f"\n{info.name} in {info.precision} on {info.device}, as a share of the bare backend's rate.\n")
    large = _table(f"{arguments.tokens:,} tokens or more", timings["large"], _share)
    print(large, _table("One request", timings["small"], _share_and_time), start_ups, sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks.interfaces", description=__doc__)
    add_workload_flags(parser)
    parser.add_argument("--bundle", type=Path, help="measure this, in place of --model traced with no flags")
    parser.add_argument("--only", nargs="+", choices=[*TASKS, *INTERFACES], default=[], help="tasks and interfaces")
    parser.add_argument("--tokens", type=int, default=12_000, help="how many the model reads for a large input")
    parser.add_argument("--join", type=int, default=1, help="how many sentences make one text")
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    gc.freeze()  # Or `anaume.load` would pay for the collector's walks through the libraries of the other benchmarks.
    with tempfile.TemporaryDirectory() as scratch:
        measure(arguments.bundle or traced(arguments.model, Path(scratch, "bundle")), arguments)


if __name__ == "__main__":
    main()
