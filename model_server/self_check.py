"""Compares a loaded model with the probes that its bundle stores."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from anaume.bundle.manifest import Precision, Verification
from anaume.bundle.probes import STORED_CANDIDATES, Expected, Probe
from anaume.errors import BundleError
from model_server.backends.base import Scores
from model_server.passes import Pass
from model_server.text.tokenizer import Tokenizer

# The tolerance is on logarithms, so that small probabilities are bound as tightly as large ones.
LOG_TOLERANCE, INT16_LOG_TOLERANCE = 2e-3, 0.1
# FP16, BF16 and int8 move a few scores a long way, so only their median error is bound. A broken run moves every score.
_ROUNDED_LOG_TOLERANCE = 0.25
_START_UP_TOKENS = 256
# This is the most that a backend may answer from its shortlist.
_PLAIN_TOP_K = 100

ProbeScores = Sequence[tuple[Probe, list[Scores]]]


def probe_pass(probe: Probe, plain: bool = False) -> Pass:
    """Asks for the best tokens and names the stored ones. A `plain` pass names none, like an ordinary fill."""
    ids, positions = np.array(probe.ids, np.int64), [mask.position for mask in probe.masks]
    ids[positions] = probe.mask_id
    stored = [token for mask in probe.masks for token in mask.tokens]
    return Pass(ids, positions, _PLAIN_TOP_K) if plain else Pass(ids, positions, STORED_CANDIDATES, stored)


def for_start_up(probes: Sequence[Probe]) -> list[Probe]:
    """As many of the first probes as keep the start quick."""
    totals = np.cumsum([len(probe.ids) for probe in probes])
    return list(probes[: max(1, int((totals <= _START_UP_TOKENS).sum()))])


def check_tokens(probes: Sequence[Probe], tokenizer: Tokenizer, folder: Path) -> None:
    spec = tokenizer.spec
    for probe in probes:
        if probe.text is None:
            continue
        ids = spec.enclose(piece.id for piece in tokenizer.split(probe.text))
        if ids != probe.ids:
            suspect = f"the {spec.mecab.dictionary} dictionary" if spec.mecab else "tokenizers or sentencepiece"
            raise BundleError(
                f"{folder} fails its self-check: {probe.text!r} is tokenized as {ids}, and transformers "
                f"gave {probe.ids}. Install the version of {suspect} that manifest.json lists."
            )


def check_scores(results: ProbeScores, precision: Precision, folder: Path) -> None:
    errors = [np.abs(scores.named - mask.log_probabilities) for mask, scores in _by_mask(results)]
    strict = {"fp32": LOG_TOLERANCE, "int16": INT16_LOG_TOLERANCE}.get(precision)
    error, allowed = (np.max(errors), strict) if strict else (np.median(errors), _ROUNDED_LOG_TOLERANCE)
    if not error <= allowed:  # Written so that NaN fails too.
        raise BundleError(
            f"{folder} fails its self-check on this machine: log-probabilities differ from those of transformers "
            f"by {error:.2g}, and {allowed:g} is allowed for {precision}."
        )


def measure(results: ProbeScores) -> Verification:
    masks = list(_by_mask(results))
    ours, theirs = [scores.named for _, scores in masks], [mask.log_probabilities for mask, _ in masks]
    return Verification(
        masks=len(masks),
        top1_agreement=float(np.mean([scores.best_ids[0] == mask.tokens[0] for mask, scores in masks])),
        top5_overlap=float(
            np.mean([np.isin(mask.tokens, scores.best_ids[:STORED_CANDIDATES]) for mask, scores in masks])
        ),
        max_score_error=float(np.abs(np.exp(ours) - np.exp(theirs)).max()),
        max_log_error=float(np.abs(np.subtract(ours, theirs)).max()),
    )


def _by_mask(results: ProbeScores) -> Iterable[tuple[Expected, Scores]]:
    """Each mask, with `named` holding the scores of its stored tokens. One that a plain pass did not find is -inf."""
    for probe, each in results:
        for mask, scores in zip(probe.masks, each, strict=True):
            found = dict(zip(scores.best_ids, scores.best, strict=True))
            found.update(zip(probe_pass(probe).named, scores.named, strict=False))  # A plain pass adds nothing.
            yield mask, scores._replace(named=np.array([found.get(token, -np.inf) for token in mask.tokens]))
