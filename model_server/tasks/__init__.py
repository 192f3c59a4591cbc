"""What the engine can be asked to do, by the name in a request's `task` field. A request with none is a fill."""

from model_server.tasks.base import Task
from model_server.tasks.correct import CorrectTask
from model_server.tasks.fill import FillTask
from model_server.tasks.rank import RankTask
from model_server.tasks.score import ScoreTask
from model_server.tasks.sparse import SparseTask

TASKS: dict[str, type[Task]] = {
    "fill": FillTask,
    "score": ScoreTask,
    "rank": RankTask,
    "correct": CorrectTask,
    "sparse": SparseTask,
}
