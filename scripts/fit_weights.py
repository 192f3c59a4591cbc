"""Fits the built-in weights of `correct`.

    python -m scripts.fit_weights --model BUNDLE --model BUNDLE --pairs scans.jsonl 700 1 --pairs names.jsonl 500 0.5

Each --pairs names a file as for `anaume learn`, how many of its wrong sentences to use, and their weight. Mistakes that
one scanner's pairs have too few of are planted in the true sentences. CONTRIBUTING.md says what the
present weights were fitted on.
"""

import argparse
import random
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from anaume.settings import EngineSettings, load_settings
from anaume_batch.options import Options
from anaume_batch.progress import Progress
from anaume_eval.examples import read_examples
from anaume_learn.pairs import Pair, sentence_pairs
from anaume_learn.searching import searched
from benchmarks.scans import planted
from model_server.backends.base import Floats
from model_server.model import Model
from model_server.tasks.correct.edits import Edit
from model_server.tasks.correct.look_alikes import LOOK_ALIKES
from model_server.tasks.correct.search import Effort, Search
from model_server.tasks.correct.trial import READINGS
from model_server.tasks.correct.weights import WEIGHTS_FILE, Network, built_in

# More than a request gets, so that the later networks also see the edits that the first nearly let through.
_EFFORT = Effort(tokens_per_char=11, worth_a_pass=-5, worth_a_slot=-6.5)
# For each number of readings: the hidden units, and the penalty on the squared weights.
_NETWORKS = [(48, 3e-4), (24, 1e-3), (24, 1e-3)]
_STEPS, _BATCH, _AVERAGED = 5000, 2048, 6
# Nearly all proposals are wrong and never read, so only this share of those is kept, with more weight.
_WRONG_KEPT = 0.05
_PLANTED_WEIGHT, _LOOK_ALIKE_WEIGHT = 0.5, 6
_CLASSICS = {"ー": "一一-"} | dict(zip("一カ力ロ口エ工ニタト", "ー力カ口ロ工エ二夕卜", strict=True))


class Weighted(NamedTuple):
    pair: Pair
    weight: float
    is_planted_swap: bool = False

    def weight_of(self, edit: Edit, is_right: bool) -> float:
        """Other scanners slip on look-alikes far more than Tesseract does, which must not count against other edits."""
        if not self.is_planted_swap:
            return self.weight
        is_look_alike = edit.replacement[:1] in LOOK_ALIKES.get(self.pair.read[edit.start : edit.end][:1], ())
        return self.weight * (_LOOK_ALIKE_WEIGHT if is_look_alike else 1 if is_right else 0.5)


class Row(NamedTuple):
    evidence: list[Floats]
    is_right: bool
    weight: float


def sample(pairs: Sequence[Pair], count: int, weight: float) -> list[Weighted]:
    """As many right sentences as wrong ones. Their weight restores the file's proportion."""
    usable = list(dict.fromkeys(pair for pair in pairs if pair.errors <= max(1, len(pair.true) / 5)))
    random.Random(0).shuffle(usable)
    wrong, right = ([pair for pair in usable if bool(pair.errors) == flag] for flag in (True, False))
    ratio = len(wrong[:count]) / len(wrong) * len(right) / max(1, len(right[:count]))
    return [Weighted(pair, weight) for pair in wrong[:count]] + [
        Weighted(pair, weight * ratio) for pair in right[:count]
    ]


def plant(lines: Sequence[str]) -> Iterator[Weighted]:
    chooser = random.Random(1)

    def classic(line: str) -> str:
        """In one word, as often as the character is there."""
        if not (found := [each for each in re.finditer("[ァ-ー]+|[一-鿿]+", line) if _CLASSICS.keys() & each[0]]):
            return line
        word = chooser.choice(found)
        true = chooser.choice([each for each in word[0] if each in _CLASSICS])
        misread = word[0].replace(true, chooser.choice(_CLASSICS[true]), chooser.choice([1, 3, 3]))
        return line[: word.start()] + misread + line[word.end() :]

    def missed(line: str) -> str:
        places = [each.start() for each in re.finditer("(?<=[ァ-ー])[ァ-ー]|[のをにはがとっ]", line)]
        return line[: (place := chooser.choice(places))] + line[place + 1 :] if places else line

    kinds: list[tuple[Callable[[str], str], int]] = [
        (lambda line: planted(line, chooser), 2000),
        (classic, 300),
        (missed, 200),
    ]
    for damage, count in kinds:
        for line in chooser.sample(lines, min(count, len(lines))):
            # People also try single phrases, which give the model little to go on.
            if chooser.random() < 0.25:
                line = chooser.choice(
                    [each for each in re.split("(?<=[のをにはが])(?=[ァ-ー一-鿿].{5})|[、。]", line) if each] or [line]
                )
                yield Weighted(Pair(line, line), _PLANTED_WEIGHT * 2)
            if (text := damage(line)) and text != line:
                yield Weighted(Pair(text, line), _PLANTED_WEIGHT, len(text) == len(line))


def collect(model: Model, data: Sequence[Weighted], guide: Sequence[Network], progress: Progress) -> Iterator[Row]:
    """`guide` has the network that chooses which edits the model reads. With none, it reads none."""
    chooser, searches = random.Random(0), ((pair, Search(model, pair.read, None, _EFFORT)) for pair, *_ in data)
    progress.start("Reading", len(data))
    for (pair, search), weighted in zip(searched(model, searches, guide), data, strict=True):
        progress.advance(1)
        for trial in search.trials:
            kept = 1 if (is_right := pair.is_helped_by(trial.edit)) or trial.readings else _WRONG_KEPT
            if chooser.random() < kept:
                evidence = [np.array(each, np.float32) for each in trial.evidence]
                yield Row(evidence, is_right, weighted.weight_of(trial.edit, is_right) / kept)


def fit(rows: Sequence[Row], earlier: Sequence[Network]) -> Network:
    """The next network. It adds to the log-odds of the earlier ones, so it learns only what a reading changes."""
    readings, (units, penalty) = len(earlier), _NETWORKS[len(earlier)]
    rows = [row for row in rows if len(row.evidence) > readings]
    *before, evidence = (np.stack([row.evidence[each] for row in rows]) for each in range(readings + 1))
    known = sum(
        (np.array(network.log_odds(each)) for network, each in zip(earlier, before, strict=True)), np.zeros(len(rows))
    )
    mean, spread = evidence.mean(0), evidence.std(0) + 0.05
    columns = (evidence - mean) / spread, known, [row.is_right for row in rows], [row.weight for row in rows]
    inputs, offsets, labels, weights = (torch.tensor(np.asarray(each, np.float32)) for each in columns)
    weights /= (weights * labels).mean()
    # The mean of several networks is one wider network, and depends less on chance.
    fitted = [_descend(inputs, offsets, labels, weights, units, penalty, seed) for seed in range(_AVERAGED)]
    scaled = np.hstack([each.hidden[:-1] for each in fitted]) / spread[:, None]
    hidden = np.vstack([scaled, np.hstack([each.hidden[-1] for each in fitted]) - mean @ scaled])
    output = np.hstack([*(each.output[:-1] for each in fitted), sum(each.output[-1] for each in fitted)]) / _AVERAGED
    return Network(hidden.astype(np.float32), output.astype(np.float32))


def _descend(
    inputs: Tensor, offsets: Tensor, labels: Tensor, weights: Tensor, units: int, penalty: float, seed: int
) -> Network:
    torch.manual_seed(seed)
    hidden, output = torch.nn.Linear(inputs.shape[1], units), torch.nn.Linear(units, 1)
    optimizer = torch.optim.Adam([*hidden.parameters(), *output.parameters()], 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    for _ in range(_STEPS):
        some = torch.randint(len(inputs), (_BATCH,))
        log_odds = output(hidden(inputs[some]).tanh())[:, 0] + offsets[some]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(log_odds, labels[some], weights[some])
        optimizer.zero_grad()
        (loss + penalty * (hidden.weight.square().sum() + output.weight.square().sum())).backward()
        optimizer.step()
        schedule.step()
    first, last = torch.vstack([hidden.weight.T, hidden.bias]), torch.cat([output.weight[0], output.bias])
    return Network(first.detach().numpy(), last.detach().numpy())


def training_data(files: Sequence[Sequence[str]], model: Model, progress: Progress) -> list[Weighted]:
    data, prose = list[Weighted](), set[str]()
    for path, count, weight in files:
        examples, _ = read_examples(path, Options(None, None, "text", "correct"), progress)
        pairs = [pair for each in examples for pair in sentence_pairs(each.request.text, each.answer, model)]
        data += sample(pairs, int(count), float(weight))
        prose |= {pair.true for pair in pairs if pair.true.endswith(tuple("。!?"))}
    # Planted in one kind of prose alone, a mistake would be taken to happen only there.
    return [*data, *plant(sorted(prose))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, action="append", required=True)
    parser.add_argument("--pairs", nargs=3, action="append", required=True, metavar=("FILE", "COUNT", "WEIGHT"))
    parser.add_argument("--new-clues", action="store_true", help="The present weights no longer fit their inputs.")
    given, progress = parser.parse_args(), Progress()
    models = [Model.load(each, load_settings(EngineSettings)) for each in given.model]
    data = training_data(given.pairs, models[0], progress)
    guide = built_in()[:1]
    if given.new_clues:
        guide = [fit([row for model in models for row in collect(model, data, [], progress)], [])]
    rows, networks = [row for model in models for row in collect(model, data, guide, progress)], list[Network]()
    for _ in range(1 + READINGS):
        networks.append(fit(rows, networks))
    stored = {f"{name}{index}": part for index, each in enumerate(networks) for name, part in each._asdict().items()}
    np.savez(WEIGHTS_FILE, allow_pickle=False, **stored)


if __name__ == "__main__":
    main()
