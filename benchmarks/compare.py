"""`make bench`: anaume against FastAPI around the pipeline, on the same sentences with 32 clients."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.load import Case, with_clients
from benchmarks.services import ANAUME, free_port, serving, started
from benchmarks.workload import DEFAULT_CORPUS, DEFAULT_MODEL, make_workload


def throughput(name: str, url: str, cases: list[Case]) -> float:
    with_clients(url, cases[:8], 2, 0)
    run = with_clients(url, cases, 32, 10)
    right = sum(json.loads(body)["labels"][0] == case.labels[0] for case, body in run.answers)
    print(f"{name:10} {run.rate:6.1f} answers/s, {right} of {len(run.statuses)} right")
    return run.rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--corpus", type=Path, default=DEFAULT_CORPUS, help="one sentence a line")
    arguments = parser.parse_args()
    cases = make_workload(arguments.model, arguments.corpus, 128, 0).sentences
    with tempfile.TemporaryDirectory() as bundle:
        subprocess.run([ANAUME, "trace", arguments.model, "--out", bundle], check=True)
        with serving(Path(bundle)) as service:
            ours = throughput("anaume", f"{service.url}/invocations", cases)
    port = free_port()
    with started([sys.executable, "-m", "benchmarks.peers.pipeline", arguments.model, port], port) as service:
        theirs = throughput("pipeline", f"{service.url}/predict", cases)
    print(f"anaume has {ours / theirs:.1f}× the throughput")


if __name__ == "__main__":
    main()
