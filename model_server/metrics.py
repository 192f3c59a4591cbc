"""What the model server measures about its queue and batches."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from anaume.bundle.manifest import ModelId
from anaume.metrics import LATENCY_BUCKETS
from model_server.scheduling.packing import Packed
from model_server.scheduling.ticket import Runner


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(namespace="anaume_model", registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"anaume_model_{name}", meaning, buckets=buckets, registry=registry)

        self.queue_tokens = Gauge("anaume_model_queue_tokens", "Admitted tokens yet to be read.", registry=registry)
        self.backlog = Gauge("anaume_model_backlog_seconds", "Time that those tokens will take.", registry=registry)
        self._tokens = Counter("anaume_model_caller_tokens", "Tokens read.", ["caller"], registry=registry)
        self._lookups = Counter("anaume_model_cache_lookups", "Cache look-ups.", ["result"], registry=registry)
        self._tasks = defaultdict[ModelId, set[str]](set)
        """The tasks that each model has series for."""
        labels = ["model", "version", "task"]
        self._task_tokens = Counter("anaume_model_task_tokens", "Tokens read.", labels, registry=registry)
        self._of_answers = [
            Counter(f"anaume_model_{name}", meaning, [*labels, "by_default"], registry=registry)
            for name, meaning in {
                "answers": "Answers given.",
                "answer_seconds": "Time that those answers took.",
                "answer_queue_seconds": "Of that, the time waiting for the model.",
            }.items()
        ]
        self.loaded = Gauge("anaume_model_loaded", "Models in memory.", registry=registry)
        self.fallbacks = Gauge(
            "anaume_model_cpu_fallbacks", "Inferentia models that run on the CPU.", registry=registry
        )
        self.queue_seconds = histogram("queue_seconds", "A request's wait for the model.", LATENCY_BUCKETS)
        self._batch_seconds = histogram("batch_seconds", "Time to run a batch.", LATENCY_BUCKETS)
        self._batch_tokens = histogram(
            "batch_tokens", "Real tokens in a batch.", tuple(2**power for power in range(4, 14))
        )
        self._fill = histogram(
            "batch_fill_ratio",
            "Real tokens over a batch's compiled positions, or over its token budget.",
            (0.1, 0.25, 0.5, 0.7, 0.85, 0.95, 1),
        )

    def observe_batch(self, runner: Runner, packed: Packed, seconds: float, by_caller: Mapping[str, int]) -> None:
        self._batch_seconds.observe(seconds)
        self._batch_tokens.observe(packed.tokens)
        self._fill.observe(runner.packer.fill_ratio(packed))
        for caller, tokens in by_caller.items():
            self._tokens.labels(caller).inc(tokens)

    def count_answers(
        self, model_id: ModelId, task: str, by_default: bool, count: int, seconds: float, queue_seconds: float
    ) -> None:
        """`by_default` is whether their requests named no version."""
        self._tasks[model_id].add(task)
        for counter, each in zip(self._of_answers, (1, seconds, queue_seconds), strict=True):
            counter.labels(*model_id, task, str(by_default).lower()).inc(count * each)

    def count_tokens(self, model_id: ModelId, task: str, tokens: int) -> None:
        self._tasks[model_id].add(task)
        self._task_tokens.labels(*model_id, task).inc(tokens)

    def forget(self, model_id: ModelId) -> None:
        """Otherwise a multi-model endpoint would gather labels without end."""
        for task in self._tasks.pop(model_id, ()):
            with suppress(KeyError):
                self._task_tokens.remove(*model_id, task)
            for counter, by_default in product(self._of_answers, ("true", "false")):
                with suppress(KeyError):
                    counter.remove(*model_id, task, by_default)

    def count_lookups(self, result: str, count: int) -> None:
        if count:
            self._lookups.labels(result).inc(count)
