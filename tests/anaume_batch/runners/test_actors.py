import pytest

from anaume.settings import StoreSettings
from anaume_batch.runners.cluster import plan_actors

NODES = [{}, {"CPU": 4.0}, {"CPU": 48.0, "GPU": 4.0}, {"CPU": 16.0, "GPU": 1.0}]


@pytest.mark.parametrize(
    ("given", "device", "threads", "actors"),
    [
        ({}, "cpu", 4, 17),
        ({"threads": 16}, "cpu", 16, 4),
        ({"device": "cuda:1"}, "cuda", 12, 5),
        ({"device": "cuda", "threads": 1}, "cuda", 1, 5),
    ],
)
def test_each_gpu_gets_one_actor_which_calls_it_plain_cuda(monkeypatch, given, device, threads, actors):
    monkeypatch.delenv("ANAUME_THREADS", raising=False)
    settings, count = plan_actors(NODES, StoreSettings(**given))
    assert (settings.device, settings.threads, count) == (device, threads, actors)
