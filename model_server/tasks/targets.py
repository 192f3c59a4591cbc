"""Scores a caller's own candidates, each as a whole."""

from collections.abc import Mapping

import numpy as np

from model_server.passes import Pass, Results
from model_server.tasks.windows import Window
from model_server.text.spelling import Spelling

# How many tokens stand in the blank, and the first of them that are already filled in. Targets share such a pass.
_Step = tuple[int, Spelling]


class Choice:
    """One blank's targets, by the chain rule: each token given those before it, with the rest still masked."""

    def __init__(self, window: Window, position: int, spellings: Mapping[str, Spelling]) -> None:
        self.spellings, self._window, self._position = spellings, window, position
        self._wanted: dict[_Step, list[int]] = {}
        for ids in spellings.values():
            for done, token in enumerate(ids):
                self._wanted.setdefault((len(ids), ids[:done]), []).append(token)
        self.tokens = sum(len(window.ids) + length - 1 for length, _ in self._wanted)
        self._passes: dict[_Step, Pass] = {}

    def passes(self) -> list[Pass]:
        """No pass needs another's result, so they all run together."""
        ids, position = self._window.ids, self._position
        for (length, known), wanted in self._wanted.items():
            blank = np.array([*known, *[ids[position]] * (length - len(known))], np.int64)
            widened = np.concatenate([ids[:position], blank, ids[position + 1 :]])
            self._passes[length, known] = Pass(widened, [position + len(known)], 0, wanted)
        return list(self._passes.values())

    def ranked(self, results: Results) -> list[tuple[str, float]]:
        """Each target with its log-probability, best first."""
        read = {
            key: dict(zip(each.named, results[each][0].named.tolist(), strict=True))
            for key, each in self._passes.items()
        }
        totals = {
            target: sum(read[len(ids), ids[:done]][token] for done, token in enumerate(ids))
            for target, ids in self.spellings.items()
        }
        return sorted(totals.items(), key=lambda entry: -entry[1])
