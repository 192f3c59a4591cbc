"""Runs each model in turn on the same examples, and compares each with the first."""

import random
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from anaume.bundle.manifest import read_manifest
from anaume.errors import AnaumeError
from anaume.settings import StoreSettings
from anaume_batch.models import is_store
from anaume_batch.options import Options
from anaume_batch.progress import Progress
from anaume_eval.examples import BadRecord, Example, describe_bad, read_examples
from anaume_eval.figures import Figure, Ratio, can_show_loss, compare
from anaume_eval.judges import JUDGES
from anaume_eval.judges.base import Judge
from anaume_eval.report import Contrast, ModelReport, Report
from anaume_eval.running import Judged, Run, run_model
from tracing.cache import servable
from tracing.options import TraceOptions

_CONTRASTS = 5


@dataclass(frozen=True)
class Data:
    path: str
    options: Options
    answer_column: str
    sample: int | None
    """How many of its records to use."""


def evaluate(data: Data, models: Sequence[str], tracing: TraceOptions, settings: StoreSettings) -> Report:
    judge, progress, runs = JUDGES[data.options.task](), Progress(), []
    examples, bad = read_examples(data.path, data.options, progress, data.answer_column if judge.needs_answer else None)
    if data.sample is not None and data.sample < len(examples):
        examples = [examples[index] for index in sorted(random.Random(0).sample(range(len(examples)), data.sample))]
    with ExitStack() as held:
        folders = [held.enter_context(servable(model, tracing, settings.device)) for model in models]
        for folder in folders:  # So that a mistake in the last one's name does not show only after the others' runs.
            check_bundle(folder)
        with progress.shown():
            for model, folder in zip(models, folders, strict=True):
                progress.say(f"Measuring {model} on {len(examples):,} record{'s' * (len(examples) != 1)}")
                progress.start("Loading the model", len(examples))
                runs.append(run_model(folder, examples, judge, data.options, settings, progress.advance))
    return _report(data.options.task, judge, examples, bad, models, runs)


def check_bundle(folder: Path) -> None:
    """A store will not do, because which of its versions answers can change."""
    if is_store(folder):
        raise AnaumeError(f"{folder} is a store. Name the version to measure, as {folder}/NAME/VERSION.")
    read_manifest(folder, check_files=False)


def _report(
    task: str, judge: Judge[Any], examples: list[Example], bad: list[BadRecord], names: Sequence[str], runs: list[Run]
) -> Report:
    answered = np.array([[isinstance(each, Judged) for each in run.outcomes] for run in runs])
    by_all, by_any = answered.all(axis=0), answered.any(axis=0)

    def refusals(run: Run, among: Any) -> list[BadRecord]:
        outcomes = ((examples[index], run.outcomes[index]) for index in np.flatnonzero(among))
        return [BadRecord(example.place, outcome) for example, outcome in outcomes if isinstance(outcome, str)]

    if not by_all.any():
        worst = answered.sum(axis=1).argmin()
        why = describe_bad(refusals(runs[worst], ~by_all), f"refused by {names[worst]}")
        raise AnaumeError(f"No record is left to measure. {why}")
    shared = np.flatnonzero(by_all)
    tallies = [[cast(Judged, run.outcomes[index]).tally for index in shared] for run in runs]
    models = []
    for name, run, own, flags in zip(names, runs, tallies, answered, strict=True):
        findings = judge.findings(own)
        figures = dict(findings.figures)
        if len(runs) > 1:
            figures["answered"] = Ratio("Records answered", ((flag, 1) for flag in flags[by_any]), "higher")
        models.append(ModelReport(name, figures | _costs(examples, run), findings.thresholds, refusals(run, by_any)))
    for model, own in zip(models[1:], tallies[1:], strict=True):
        for name, figure in model.figures.items():
            if isinstance(figure, Ratio) and (found := compare(cast(Ratio, models[0].figures[name]), figure)):
                model.differences[name] = found
        baseline, other = (cast(Ratio, each.figures[judge.main]) for each in (models[0], model))
        if why_not := judge.why_not_comparable(tallies[0], own):
            del model.differences[judge.main]
            model.not_judged = why_not
        elif model.differences[judge.main].verdict == "unclear" and not can_show_loss(baseline):
            few = "records that the baseline gets right" if baseline.better == "higher" else "records"
            model.not_judged = f"There are too few {few} to show a loss of any size. Use more records."
        looks_different = [one.output != two.output for one, two in zip(tallies[0], own, strict=True)]
        gaps = abs(other.terms[:, 0] - baseline.terms[:, 0]) * looks_different
        model.contrasts = [
            Contrast(examples[shared[index]], tallies[0][index].output, own[index].output)
            for index in np.argsort(-gaps, kind="stable")[:_CONTRASTS]
            if gaps[index]
        ]
    return Report(task, len(shared), bad + refusals(runs[0], ~by_any), judge.main, models)


def _costs(examples: Sequence[Example], run: Run) -> dict[str, Figure]:
    """For all the records that this model answered, since its time was spent on those."""
    done = {index: each for index, each in enumerate(run.outcomes) if isinstance(each, Judged)}
    usages = [usage for each in done.values() for usage in each.usages]
    read, estimate = sum(each.tokens_read for each in usages), sum(each.tokens_needed for each in usages)
    most = max(each.tokens_read / max(1, each.tokens_needed) for each in usages)
    characters = sum(examples[index].request.chars for index in done)
    return {
        "records_per_second": Figure("Records per second", len(done) / run.seconds),
        "tokens_read": Figure("Tokens read", read, "count"),
        "tokens_per_character": Figure("Tokens read per character", read / max(1, characters)),
        "tokens_per_estimate": Figure("Tokens read ÷ estimate", read / estimate if estimate else None),
        "most_tokens_per_estimate": Figure("The most for one request", most if estimate else None),
    }
