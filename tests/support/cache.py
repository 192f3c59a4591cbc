"""A cache of the test's own, which traces in this process from a Hub that is only a folder."""

import shutil
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.tracing import offline_hub
from tracing import cache
from tracing.trace import trace

# 0.2.0 traced this from owner/model at OLD, with the tokenizer of owner/words at OLD_WORDS.
STORED_CACHE = Path(__file__).parents[1] / "anaume_batch/formats/0.2.0/cache"
OLD, NEW, OLD_WORDS, NEW_WORDS = (letter * 40 for letter in "abcd")


@contextmanager
def quick_cache(folder):
    """`traces` gains a source for each trace, and `publish` makes a checkpoint a model's newest commit."""
    traces, bundles = [], folder / "home/bundles"

    def traced(source, out, options, plan, _):
        traces.append(source)
        trace(source, out, options, plan=plan)

    with pytest.MonkeyPatch.context() as patch, offline_hub(folder / "hub") as publish:
        patch.setenv("ANAUME_HOME", str(bundles.parent))
        patch.setattr(cache, "trace_in_subprocess", traced)
        yield SimpleNamespace(
            traces=traces,
            publish=publish,
            hub=folder / "hub",
            home=bundles.parent,
            bundles=lambda: sorted(path for path in bundles.glob("*/*") if path.is_dir()),
            as_left_by_0_2_0=lambda: shutil.copytree(STORED_CACHE, bundles),
        )
