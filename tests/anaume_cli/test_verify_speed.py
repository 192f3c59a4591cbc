import re

import pytest

from anaume.errors import InvalidRequest
from anaume.settings import EngineSettings
from model_server.model import Model
from model_server.speed_test import measure_speed
from model_server.tasks import TASKS
from model_server.tasks.score import ScoreTask

_ROW = re.compile(r"^(\w+) +(\d) x (\d+) tokens +([\d,]+) +[\d,.]+ ms +([\d,.]+) answers/s +([\d,.]+) h", re.MULTILINE)


def test_each_task_has_a_rate_and_the_size_that_it_is_for(anaume, bundle):
    result = anaume("verify", bundle("ipadic"), "--seconds", 0)
    rows = {task: [float(each.replace(",", "")) for each in figures] for task, *figures in _ROW.findall(result.stdout)}
    assert list(rows) == list(TASKS), result.stdout + result.stderr
    for *_, rate, hours in rows.values():
        assert hours == pytest.approx(1e6 / rate / 3600, rel=0.05, abs=0.01)
    read = {task: tokens_read / length for task, (_, length, tokens_read, _, _) in rows.items()}
    assert read["fill"] == 1
    assert read["rank"] > read["score"] > 5


def test_a_task_that_the_bundle_cannot_do_gives_its_reason(bundle, monkeypatch):
    class Impossible(ScoreTask):
        def __init__(self, *_):
            raise InvalidRequest("Trace it again.")

    monkeypatch.setitem(TASKS, "score", Impossible)
    speeds = measure_speed(Model.load(bundle("bert"), EngineSettings()), EngineSettings(), 0)
    assert speeds["score"] == "Trace it again."
    assert speeds["rank"].answers_per_second > 0
