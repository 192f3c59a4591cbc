"""What the model server measures about its queue and batches."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from anaume.metrics import LATENCY_BUCKETS
from model_server.packing import Packed
from model_server.scheduler import Runner


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(namespace="anaume_model", registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"anaume_model_{name}", meaning, buckets=buckets, registry=registry)

        self.queue_tokens = Gauge("anaume_model_queue_tokens", "Tokens held in the queue.", registry=registry)
        self._lookups = Counter("anaume_model_cache_lookups", "Cache look-ups.", ["result"], registry=registry)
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

    def observe_batch(self, runner: Runner, packed: Packed, seconds: float) -> None:
        self._batch_seconds.observe(seconds)
        self._batch_tokens.observe(packed.tokens)
        self._fill.observe(runner.packer.fill_ratio(packed))

    def count_lookups(self, results: Mapping[str, int]) -> None:
        for result, count in results.items():
            self._lookups.labels(result).inc(count)
