import functools
import gc
import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "AWS_EC2_METADATA_DISABLED": "true"}
# Tests run side by side on few cores, where threads that spin while they wait starve each other.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
pytest.register_assert_rewrite("tests.support")

from tests.support import forks  # noqa: E402
from tests.support.gated import gated_tiers  # noqa: E402
from tests.support.services import ANAUME  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")

# These take 20 s or more. They go first, so that no worker begins one while the other has nothing left to do.
LONGEST_FIRST = [
    *["test_real_models", "test_real_families", "test_ray", "test_resume", "test_restarts", "test_blanks"],
    *["test_frozen", "test_architectures", "test_int8", "test_serve", "test_neuron", "test_chaos", "test_install"],
    *["test_input", "test_store", "test_schema", "test_connections", "test_cache", "test_typed_files"],
]


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would go through all of torch and transformers again.


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Otherwise tests would leave bundles and default versions in the user's own folders."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["ANAUME_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A small checkpoint of the given kind, made once. Copy it before changing it."""
    from tests.support.checkpoints import make_checkpoint  # Here, so that xdist's controller need not import torch.

    return functools.cache(lambda kind: make_checkpoint(tmp_path_factory.mktemp("checkpoint") / kind, kind))


@pytest.fixture(scope="session")
def bundle(checkpoint, tmp_path_factory):
    from tracing.options import TraceOptions
    from tracing.trace import trace

    @functools.cache
    def traced(kind, target="onnx"):
        out = tmp_path_factory.mktemp("bundle")
        trace(str(checkpoint(kind)), out, TraceOptions(target=target))
        return out

    return traced


@pytest.fixture(scope="session")
def service(bundle):
    """Both tiers, with the small MeCab model."""
    with forks.both_tiers(bundle("ipadic")) as running:
        yield running


@pytest.fixture
def tiers(bundle):
    """Starts a model server whose backend the test can hold, and a gateway to it."""
    with ExitStack() as stack:
        yield lambda *env, **options: stack.enter_context(gated_tiers(bundle("ipadic"), *env, **options))


@pytest.fixture(scope="session")
def anaume():
    """Runs the command to its end, in a process of its own."""

    return lambda *arguments, **options: forks.run([ANAUME, *arguments], **options)


@pytest.fixture
def anyio_backend():
    return "asyncio"
