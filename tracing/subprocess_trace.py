"""Traces in a process of its own, so that the gigabytes which torch takes are free again afterwards."""

import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from anaume.errors import AnaumeError, TraceError
from anaume.extras import needs_extra
from tracing.options import TraceOptions
from tracing.plan import Plan
from tracing.steps import Steps

# Not "-m", which would import any ./tracing or ./model_server in the working folder.
_LAUNCHER = f"import sys; sys.path[:] = filter(None, sys.path); from {__name__} import _main; _main(sys.argv[1])"


def trace_in_subprocess(source: str, out: Path, options: TraceOptions, plan: Plan, lock: int) -> None:
    """The child holds `lock` too, so that no other trace starts beside it if this process is killed."""
    with tempfile.NamedTemporaryFile(prefix="anaume-") as exchange:
        Path(exchange.name).write_bytes(pickle.dumps((source, out, options, plan)))
        command = [sys.executable, "-c", _LAUNCHER, exchange.name]
        # This process's standard input and output may be a batch job's records.
        # A notebook shows only what is written to its own sys.stderr.
        log = 2 if sys.stderr is sys.__stderr__ else subprocess.PIPE
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT, pass_fds=[lock], errors="replace"
        ) as child:
            try:
                for line in child.stdout or ():
                    print(line, end="", file=sys.stderr, flush=True)
                code = child.wait()
            finally:
                child.kill()  # After Ctrl-C or SIGTERM. The next trace removes its draft.
        if isinstance(outcome := pickle.loads(Path(exchange.name).read_bytes()), AnaumeError):
            raise outcome
    if code == -signal.SIGKILL:
        raise TraceError(f"Tracing {source} was killed, most likely for lack of memory.")
    if code:
        raise TraceError(f"Tracing {source} failed with status {code}. Standard error has the cause.")


def _main(exchange: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The parent reports a Ctrl-C.
    steps, (source, out, options, plan) = Steps(), pickle.loads(Path(exchange).read_bytes())
    try:
        with needs_extra("trace", f"Tracing {source}"):
            from tracing.trace import trace

        if notice := trace(source, out, options, steps.start, plan).notice:
            steps.start(f"Notice: {notice}")
    except AnaumeError as error:
        Path(exchange).write_bytes(pickle.dumps(error))
