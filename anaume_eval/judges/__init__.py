"""Each task's judge, by the task's name."""

from typing import Any

from anaume_eval.judges.base import Judge
from anaume_eval.judges.correct import CorrectJudge
from anaume_eval.judges.fill import FillJudge
from anaume_eval.judges.rank import RankJudge
from anaume_eval.judges.score import ScoreJudge
from anaume_eval.judges.sparse import SparseJudge

JUDGES: dict[str, type[Judge[Any]]] = {
    "fill": FillJudge,
    "score": ScoreJudge,
    "rank": RankJudge,
    "correct": CorrectJudge,
    "sparse": SparseJudge,
}
