"""Runs `anaume batch`, and prints its seconds without the imports and the loading of its model. Usage: ARGUMENTS

Those vary by tenths of a second from run to run, so another run's start-up could not be taken off instead.
"""

import sys
import time
from importlib import import_module
from typing import Any
from unittest.mock import patch

from anaume_cli.main import app
from model_server.model import Model


def main() -> None:
    for name in ("anaume_batch.job", "tracing.cache"):
        import_module(name)
    load, started = Model.load, time.perf_counter()

    def load_untimed(*arguments: Any) -> Model:
        nonlocal started
        before = time.perf_counter()
        model = load(*arguments)
        started += time.perf_counter() - before
        return model

    with patch.object(Model, "load", load_untimed):
        code = app(["batch", *sys.argv[1:]], standalone_mode=False)
    print(time.perf_counter() - started)
    sys.exit(code)


if __name__ == "__main__":
    main()
