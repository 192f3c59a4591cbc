"""Makes a profile from pairs, and measures it on pairs that it held out."""

import random
from collections.abc import Sequence
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from anaume.api.correct import CorrectRequest
from anaume.api.profile import Profile, Trust
from anaume.errors import AnaumeError
from anaume.settings import StoreSettings
from anaume_batch.options import Options
from anaume_batch.progress import Progress
from anaume_eval.examples import Example
from anaume_eval.figures import Figure
from anaume_eval.judges.correct import CorrectJudge
from anaume_eval.running import Judged, run_model
from anaume_learn.counting import Counts, count, profile_from
from anaume_learn.pairs import Pair, sentence_pairs
from anaume_learn.searching import searched
from anaume_learn.trust import Case, fit_trust
from model_server.model import Model
from model_server.tasks.correct.rules import Rules
from model_server.tasks.correct.search import Search
from model_server.tasks.correct.weights import built_in

# The first fold is held out. Each of the others is searched with the rules of the rest, so that no rule is judged on
# the sentence that it came from.
_FOLDS = 8
# The rules are counted in every pair, but the model reads only this many characters, which takes minutes.
_FITTED_CHARS, _HELD_OUT_CHARS = 40_000, 10_000
_LEAST_WRONG_SENTENCES, _ENOUGH_RIGHT_SENTENCES = 20, 100
# Beyond this share of wrong characters, the two sides cannot be the same text.
_MOST_ERRORS = 0.5
_SENTENCE_CHARS = 20


class Learned(NamedTuple):
    profile: Profile
    sentences: int
    held_out: int
    without: dict[str, Figure]
    """The figures for the held-out sentences, with no profile."""
    with_profile: dict[str, Figure]


def learn(
    examples: Sequence[Example], folder: Path, options: Options, settings: StoreSettings, progress: Progress
) -> Learned:
    progress.start("Counting the mistakes")
    with closing(Model.load(folder, settings)) as model:
        folds = _folds(_usable([sentence_pairs(each.request.text, each.answer, model) for each in examples], progress))
        counts = count(folds)
        trust, name = _fit(model, folds[1:], counts[1:], progress), model.id.name
    held_out = _first_chars(folds[0], _HELD_OUT_CHARS)
    progress.start("Measuring on the held-out sentences", 2 * len(held_out))
    without, with_profile = (
        _measure(held_out, profile, folder, options, settings, progress)
        for profile in (None, profile_from(counts[1:], trust, name))
    )
    return Learned(profile_from(counts, trust, name), sum(map(len, folds)), len(held_out), without, with_profile)


def _usable(records: list[list[Pair]], progress: Progress) -> list[list[Pair]]:
    """Leaves out each sentence that its answer lacks, since any deletion there would count as right."""
    pairs = [pair for record in records for pair in record]
    if (wrong := sum(pair.errors > 0 for pair in pairs)) < _LEAST_WRONG_SENTENCES:
        raise AnaumeError(
            f"Only {wrong} of the {len(pairs):,} sentences differ from their answers. "
            f"Learning needs at least {_LEAST_WRONG_SENTENCES} with a mistake, and a few hundred are better."
        )
    if (rate := sum(pair.errors for pair in pairs) / sum(max(map(len, pair)) for pair in pairs)) > _MOST_ERRORS:
        raise AnaumeError(f"{rate:.0%} of the characters differ from the answers. Is each text beside its own answer?")
    unlike = {pair for pair in pairs if _is_unlike(pair)}
    if unlike:
        first = next(pair for pair in pairs if pair in unlike)
        progress.say(f"Left out {len(unlike):,} of the sentences as unlike their answers, such as {first.read[:40]!r}.")
    if (right := len(pairs) - wrong) < _ENOUGH_RIGHT_SENTENCES:
        progress.say(
            f"Only {right} of the sentences have no mistake, which is too few to check that the profile leaves "
            "right text alone. Add some that the scanner read correctly."
        )
    return [[pair for pair in record if pair not in unlike] for record in records]


def _is_unlike(pair: Pair) -> bool:
    """A few characters may be misread throughout, and a whole sentence is not."""
    return not pair.true or pair.errors > max(_SENTENCE_CHARS, _MOST_ERRORS * max(map(len, pair)))


def _folds(records: list[list[Pair]]) -> list[list[Pair]]:
    pairs = [pair for record in records for pair in record]
    # The sentences of one page share its words, so they stay together if there are enough pages.
    units, chooser = records if len(records) >= 3 * _FOLDS else [[pair] for pair in pairs], random.Random(0)
    chooser.shuffle(units := [each for each in units if each])
    folds = [[pair for unit in units[first::_FOLDS] for pair in unit] for first in range(_FOLDS)]
    return [chooser.sample(fold, len(fold)) for fold in folds]


def _fit(model: Model, folds: Sequence[Sequence[Pair]], counts: Sequence[Counts], progress: Progress) -> Trust:
    """Each fold is searched with the trust fitted so far, since that decides which edits the model reads."""
    samples = [_first_chars(fold, _FITTED_CHARS // len(folds)) for fold in folds]
    progress.start("Reading", sum(map(len, samples)))
    trust, cases = Trust(), list[Case]()
    for sample, own in zip(samples, counts, strict=True):
        rules = Rules(profile_from((each for each in counts if each is not own), trust, model.id.name))
        for pair, search in searched(model, ((pair, Search(model, pair.read, rules)) for pair in sample), built_in()):
            cases.append(Case.of(pair, search))
            progress.advance(1)
        trust = fit_trust(cases)
    return trust


def _measure(
    pairs: Sequence[Pair],
    profile: Profile | None,
    folder: Path,
    options: Options,
    settings: StoreSettings,
    progress: Progress,
) -> dict[str, Figure]:
    """As `anaume eval` would."""
    shared, judge = {"task": "correct", "profile": profile and profile.model_dump()}, CorrectJudge()
    examples = [
        Example("", shared | {"text": read}, CorrectRequest(task="correct", text=read), true) for read, true in pairs
    ]
    run = run_model(folder, examples, judge, options, settings, progress.advance)
    return dict(judge.findings([each.tally for each in run.outcomes if isinstance(each, Judged)]).figures)


def _first_chars(pairs: Sequence[Pair], chars: int) -> list[Pair]:
    return [pair for pair, end in zip(pairs, accumulate(len(each.read) for each in pairs), strict=True) if end <= chars]
