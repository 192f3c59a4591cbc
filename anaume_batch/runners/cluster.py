"""Answers parts on Ray Data. This machine does all reading and writing, so the other nodes need only the bundle."""

import logging
import pickle
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from typing import Any

import ray
import ray.data

from anaume.errors import AnaumeError
from anaume.settings import StoreSettings
from anaume_batch.errors import RESUME_HINT, BatchError
from anaume_batch.readers.parts import InputIndex
from anaume_batch.runners.worker import Worker, WorkerConfig
from anaume_batch.writers.results import AnsweredPart

RayBatch = dict[str, Any]
"""A Ray Data batch. Here each has one row, which is a pickled part, answered part or error."""


def answer_on_cluster(
    address: str, config: WorkerConfig, index: InputIndex, saved: set[int], on_records: Callable[[int], None]
) -> Iterator[AnsweredPart]:
    """Yields parts in any order. If a worker dies, Ray gives its parts to another."""
    missing = set(range(len(index.sizes))) - saved
    # Ray reports lost nodes on standard output, where the records may be going.
    with redirect_stdout(sys.stderr), _connected(address):
        for batch in _dataset(config, index, saved).iter_batches(batch_size=1, prefetch_batches=0):
            part = pickle.loads(batch["pickled"][0])
            if isinstance(part, AnaumeError):
                raise part
            if part.number in missing:
                missing.remove(part.number)
                on_records(index.sizes[part.number])
                yield part
    if missing:
        raise BatchError(f"Ray ended the job with {len(missing):,} parts not done. {RESUME_HINT}")


def plan_actors(nodes: list[dict[str, float]], settings: StoreSettings) -> tuple[StoreSettings, int]:
    """Each actor's settings, and how many actors fit on the nodes, which are given by their resources."""
    on_gpu = settings.device != "cpu"
    # Without GPUs, one engine per machine, because an engine takes every NeuronCore and has its own copy of the model.
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0)) if on_gpu else 1) for node in nodes]
    sizes = [(cpus, engines) for cpus, engines in sizes if cpus and engines]
    if "threads" not in settings.model_fields_set:
        threads = min((max(1, cpus // engines) for cpus, engines in sizes), default=1)
    elif (threads := settings.threads) > (most := max((cpus for cpus, _ in sizes), default=threads)):
        raise BatchError(f"ANAUME_THREADS is {threads}, and no Ray node has over {most} CPUs. Lower it.")
    actors = sum(min(cpus // threads, engines if on_gpu else cpus) for cpus, engines in sizes)
    # Ray shows an actor only its own GPU, so no other number would exist there.
    return settings.model_copy(update={"threads": threads, "device": "cuda" if on_gpu else "cpu"}), actors


def _dataset(config: WorkerConfig, index: InputIndex, saved: set[int]) -> Any:
    settings, actors = plan_actors([node["Resources"] for node in ray.nodes() if node["Alive"]], config.settings)
    if not actors:  # An autoscaler may yet add one.
        print(f"Waiting for a Ray node that can run the model on {settings.device}.", file=sys.stderr, flush=True)
    parts = len(index.sizes) - len(saved)
    # The pool must be able to shrink: when a node is lost, its actor can restart only on CPUs that an idle actor frees.
    pool = ray.data.ActorPoolStrategy(min_size=1, max_size=parts, initial_size=max(1, min(parts, actors)))
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return (
        ray.data.from_items([{"pickled": b""}])
        .map_batches(_read, fn_args=(index, saved), batch_size=None, num_cpus=0, label_selector=here)
        .map_batches(
            _Actor,
            fn_constructor_args=(replace(config, settings=settings),),
            batch_size=1,
            compute=pool,
            num_cpus=settings.threads,
            num_gpus=int(settings.device != "cpu"),
        )
    )


def _row(value: object) -> RayBatch:
    return {"pickled": [pickle.dumps(value)]}


def _read(_: RayBatch, index: InputIndex, saved: set[int]) -> Iterator[RayBatch]:
    try:
        yield from map(_row, index.parts_except(saved))
    except AnaumeError as error:
        yield _row(error)


class _Actor:
    """Returns anaume's errors as rows, because Ray would wrap a raised error in its own traceback."""

    def __init__(self, config: WorkerConfig) -> None:
        self._failure: BatchError | None = None
        self._lifetime = ExitStack()
        try:
            self._worker = Worker(config, lambda _: None)
            self._portal = self._lifetime.enter_context(self._worker.running())
        except AnaumeError as error:
            self._failure = _on_this_node(error)

    def __call__(self, rows: RayBatch) -> RayBatch:
        part = pickle.loads(rows["pickled"][0])
        if isinstance(part, AnaumeError) or self._failure:
            return _row(self._failure or part)
        try:
            return _row(self._portal.call(self._worker.answer, part))
        except AnaumeError as error:
            return _row(_on_this_node(error))


def _on_this_node(error: AnaumeError) -> BatchError:
    return BatchError(f"On the Ray node {ray.util.get_node_ip_address()}: {error}")


@contextmanager
def _connected(address: str) -> Iterator[None]:
    _check_listening(address)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        signal.signal(signal.SIGTERM, on_sigterm)  # ray.init() replaced the command's handler.
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        # A block for each part, so that each is handed out and comes back as soon as it is ready.
        context.target_max_block_size = context.target_min_block_size = 1
        yield
    except (ray.exceptions.RayError, ConnectionError, RuntimeError) as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise BatchError(f"Ray at {address} failed: {cause.rstrip('.')}. {RESUME_HINT}") from error
    finally:
        ray.shutdown()


def _check_listening(address: str) -> None:
    """Fails at once on a wrong address, which Ray would retry for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535 or "/" in host:
        raise BatchError(f"--ray takes 'auto' or the head node's HOST:PORT, not {address!r}. Run it on a Ray node.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise BatchError(f"No Ray cluster answers at {address}: {error.strerror or error}.") from None
