"""`make bench`: each system in turn, on the same model and sentences."""

import argparse
import json
import shlex
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks import hop, limit, report
from benchmarks.load import Run, at_rate, with_clients
from benchmarks.long_text import megabytes
from benchmarks.systems import ANAUME_ROLES, BUILDERS, System, checkout
from benchmarks.workload import Workload, add_workload_flags, make_workload


def measure(system: System, workload: Workload, seconds: float, rate: float, is_brief: bool) -> dict[str, float]:
    sentences, passages = workload.sentences, workload.passages
    few = workload.fewer(32)
    if system.role == "reference":  # Its cost does not depend on the text, and is seconds an answer.
        sentences, few, passages = few, few[:4], passages[:2]
    with system.start() as service:
        url = service.url + system.route
        # A system's memory is slow at first use, and the machine is slow for seconds after another system has stopped.
        with_clients(url, few, 32, seconds / 2)
        before = 0 if is_brief else limit.operations_per_second(1.5)
        crowd = with_clients(url, sentences, 32, seconds)
        multiply = 0 if is_brief else (before + limit.operations_per_second(1.5)) / 2
        alone = with_clients(url, few, 1, seconds / 4)
        runs, figures = [crowd, alone], {"1": alone.median_ms, "32": crowd.rate, "ready": service.seconds_to_ready}
        if not is_brief:
            runs += [
                some := with_clients(url, few, 8, seconds / 4),
                long := with_clients(url, passages, 8, seconds / 2),
            ]
            figures |= {
                "8": some.rate,
                "passages": long.rate,
                "multiply": multiply / 1e9,
                "limit": 100 * crowd.rate * limit.operations_per_answer(workload.config, workload.sentences) / multiply,
            }
            if crowd.rate > rate:  # Otherwise the queue only grows, and latency measures the test's length.
                runs.append(steady := at_rate(url, sentences, rate, seconds))
                figures |= {"steady median": steady.median_ms, "steady p99": steady.p99_ms}
        figures["memory"] = sum(megabytes(process.pid, "VmHWM") for process in service.family())
        if system.role in ANAUME_ROLES:
            model = service.client.get("/info").json()["models"][0]
            print(f"{system.name} runs {model['precision']} on {model['device']}.", file=sys.stderr)
            figures["model server memory"] = megabytes(service.tier("model-server")[0].pid, "VmHWM")
    if failed := [status for run in runs for status in run.statuses if status != 200]:
        raise SystemExit(f"{system.name} failed {len(failed)} requests, with {set(failed)}.")
    return figures | _agreement(crowd)


def _agreement(run: Run) -> dict[str, float]:
    """Peers do not drop special tokens, which costs them a little of this."""
    pairs = [(json.loads(body)["labels"], case.labels) for case, body in run.answers]
    return {
        "top 1": statistics.mean(ours[0] == right[0] for ours, right in pairs),
        "top 5": statistics.mean(sum(label in ours for label in right) / len(right) for ours, right in pairs),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_workload_flags(parser)
    parser.add_argument("--systems", nargs="+", choices=list(BUILDERS), default=list(BUILDERS))
    parser.add_argument(
        "--checkout",
        action="append",
        default=[],
        type=shlex.split,
        metavar="'FOLDER [TRACE FLAGS]'",
        help="add another checkout of anaume as a system",
    )
    parser.add_argument("--brief", action="store_true", help="measure only with 1 and 32 clients")
    parser.add_argument("--sentences", type=int, default=128, help="how many of the corpus's to use")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=8, help="the least time under each load")
    parser.add_argument("--rate", type=float, default=10, help="arrivals a second, for the fixed-rate test")
    parser.add_argument("--scratch", type=Path, help="keep the built models here, and reuse them")
    parser.add_argument("--chart", type=Path, help="draw the throughput to this file")
    arguments = parser.parse_args()
    workload = make_workload(
        arguments.model, arguments.corpus, arguments.sentences, passages=0 if arguments.brief else 8
    )
    results: report.Results = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (arguments.scratch or Path(temporary)).resolve()
        scratch.mkdir(parents=True, exist_ok=True)
        systems = [system for name in arguments.systems for system in BUILDERS[name](arguments.model, scratch)]
        systems += [checkout(arguments.model, scratch, *each) for each in arguments.checkout]
        for repeat in range(arguments.repeats):
            for system in systems:
                figures = measure(system, workload, arguments.seconds, arguments.rate, arguments.brief)
                print(f"{repeat + 1}/{arguments.repeats} {system.name}: {figures['32']:.1f}/s", file=sys.stderr)
                for name, value in figures.items():
                    results[system][name].append(value)
    tokens = statistics.mean(case.tokens for case in workload.sentences)
    print(f"\n{arguments.model}, {len(workload.sentences)} sentences of {tokens:.1f} tokens on average.")
    print()
    print(report.tables(results, arguments.rate), flush=True)
    if not arguments.brief:
        print(f"\n{hop.measure(workload.sentences)}", flush=True)
    if arguments.chart:
        report.draw(results, arguments.chart)
    if wrong := [each.name for each, f in results.items() if min(f["top 1"]) < 0.9 and each.role != "inexact peer"]:
        raise SystemExit(f"These gave wrong answers, so their figures mean nothing: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
