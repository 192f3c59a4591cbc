"""Native bundles of every architecture, through the engine."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anaume
from anaume.bundle.manifest import read_manifest
from anaume.errors import BundleError, TraceError
from anaume.settings import EngineSettings
from model_server.backends import load_backend
from model_server.backends.native import weights
from model_server.backends.native.calls import Calls
from model_server.backends.native.plan import Plan
from tests.support.checkpoints import SENTENCES, make_checkpoint
from tests.support.forks import both_tiers
from tests.support.reference import expected, token_scores
from tests.support.tracing import round_coarsely
from tracing.options import TraceOptions
from tracing.trace import trace

INT16 = TraceOptions(target="native", precision="int16")
STORED = Path(__file__).parents[2] / "model_server/formats/2-native-int16"
TEXTS = ["[MASK]", "The capital of [MASK] is [MASK].", "東北大学でﾃﾞｰﾀを[MASK]。", "雨が降る。" * 4 + "[MASK]"]


def best_scores(answer):
    return [[each.score for each in mask.candidates] for mask in answer.masks]


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        *((kind, {}) for kind in ("ipadic", "distilbert", "roberta", "camembert", "rinna", "albert", "electra")),
        *((kind, {}) for kind in ("deberta", "deberta-characters", "modernbert")),
        ("bert", {"hidden_size": 33, "num_attention_heads": 3, "intermediate_size": 300, "tie_word_embeddings": False}),
    ],
)
def test_it_is_near_the_pipeline_and_the_same_alone_as_packed(tmp_path, kind, config):
    source = make_checkpoint(tmp_path / "source", kind, **config)
    assert 1e-5 < trace(str(source), tmp_path / "out", INT16).verification.max_log_error < 0.01
    with anaume.load(tmp_path / "out", threads=2) as model:
        for text, answer in zip(TEXTS, model.fill_many(TEXTS), strict=True):
            theirs = [[each["score"] for each in mask] for mask in expected(source, text)]
            assert np.array(best_scores(answer)) == pytest.approx(np.array(theirs), rel=0.01)
            assert best_scores(model.fill(text, top_k=3)) == [scores[:3] for scores in best_scores(answer)]
        if kind != "rinna":
            scores = [token.log_probability for token in model.score(SENTENCES[0][:12]).tokens]
            assert scores == pytest.approx(token_scores(source, SENTENCES[0][:12]), abs=0.01)


@pytest.mark.parametrize("kind", ["bert", "albert", "deberta-characters", "modernbert"])
def test_int8_is_near_the_pipeline_and_the_same_alone_as_packed(checkpoint, out, kind):
    figures = trace(str(checkpoint(kind)), out, TraceOptions(target="native", precision="int8")).verification
    assert (figures.top1_agreement >= 0.95, 5e-3 < figures.max_log_error < 0.5) == (True, True)
    with anaume.load(out, threads=2) as model:
        assert model.info().models[0].precision == "int8"
        for text, answer in zip(TEXTS, model.fill_many(TEXTS), strict=True):
            assert best_scores(model.fill(text, top_k=3)) == [scores[:3] for scores in best_scores(answer)]


def test_batches_that_share_the_threads_answer_as_one_alone_does(checkpoint, out, monkeypatch):
    monkeypatch.setenv("ANAUME_BATCH_TOKENS", "64")
    monkeypatch.setenv("ANAUME_CACHE_SIZE", "0")
    trace(str(checkpoint("bert")), out, INT16)
    texts = [f"{sentence[:cut]}[MASK]{sentence[cut:30]}" for sentence in SENTENCES for cut in range(8)]
    busy, side_by_side, run = set(), [], Plan.run

    def watched(self, *batch):
        assert self not in busy, "two batches are in one plan"
        busy.add(self)
        side_by_side.append(len(busy))
        try:
            return run(self, *batch)
        finally:
            busy.remove(self)

    monkeypatch.setattr(Plan, "run", watched)
    with anaume.load(out, threads=3) as model:
        assert [*map(best_scores, model.fill_many(texts))] == [best_scores(model.fill(text)) for text in texts]
    assert max(side_by_side) == 2


def test_every_task_through_both_tiers_with_replicas_and_the_file_overwritten(checkpoint, out):
    trace(str(checkpoint("bert")), out, INT16)
    with both_tiers(out, ANAUME_REPLICAS="2", ANAUME_THREADS="4") as service, anaume.Client(service.url) as client:
        (out / "weights.bin").write_bytes(b"")
        (info,) = client.info().models
        assert (info.backend, info.precision, info.device[:5]) == ("native", "int16", "cpu (")
        many = client.fill("雨[MASK]" * 60, top_k=2)
        assert [len(mask.candidates) for mask in many.masks] == [2] * 60
        assert client.fill("雨が[MASK]", targets=["海が山"]).labels == ["海が山"]
        assert client.fill("雨が[MASK]", whole_word=True).labels
        texts = ["雨が海", "雨が山"]
        best = max(texts, key=lambda text: sum(token_scores(checkpoint("bert"), text)))
        assert client.rank(texts).ranking[0].text == best
        assert len({each.text for each in client.correct_many(texts, confusions=[["海", "山"]], threshold=0)}) == 1
    script = "import anaume, sys; anaume.load(sys.argv[1]); print({'numba', 'onnxruntime', 'torch'} & set(sys.modules))"
    trace(str(checkpoint("bert")), out / "again", INT16)
    assert subprocess.check_output([sys.executable, "-c", script, out / "again"]) == b"set()\n"


def test_coarse_rounding_fails_verification(checkpoint, out, monkeypatch):
    round_coarsely(monkeypatch)
    with pytest.raises(TraceError, match="disagrees with transformers"):
        trace(str(checkpoint("bert")), out, INT16)


def test_either_multiply_gives_the_same_and_codes_too_large_for_winograd_are_never_paired(tmp_path, monkeypatch):
    def answers(prefers_winograd):
        monkeypatch.setattr(weights, "winograd_is_faster", lambda _: prefers_winograd)
        paired.clear()
        with anaume.load(tmp_path / "out") as model:
            return [*map(best_scores, model.fill_many(TEXTS))], bool(paired)

    paired, pair = [], Calls.pair_weights
    monkeypatch.setattr(Calls, "pair_weights", lambda *arguments: paired.append(1) or pair(*arguments))
    source = make_checkpoint(tmp_path / "source", "bert", intermediate_size=512)
    trace(str(source), tmp_path / "out", INT16)
    (plain, was_paired) = answers(False)
    assert (was_paired, answers(True)) == (False, (plain, True))
    paired.clear()
    anaume.load(STORED).close()
    assert not paired


def step(program, operation):
    return next(each for each in program["steps"] if each["operation"] == operation)


@pytest.mark.parametrize(
    "change",
    [
        lambda program: step(program, "linear")["options"].update(outputs=4096),
        lambda program: step(program, "embed")["options"].update(width=4096),
        lambda program: step(program, "attention").update(inputs=[0, 1, 2]),
        lambda program: step(program, "norm").update(inputs=[999]),
        lambda program: program["arrays"]["embedding_norm.weight"].update(shape=[3]),
        lambda program: program["arrays"]["words.codes"].update(offset=10**9),
        lambda program: program["arrays"]["words.codes"].update(offset=-64),
        lambda program: (
            program.update(largest_input=1, largest_weight=1) or program["arrays"]["words.scales"].update(shape=[1])
        ),
        lambda program: program["head"].update(outputs=10**6),
        lambda program: program.update(heads=7),
    ],
)
def test_a_program_that_does_not_fit_its_weights_is_refused(tmp_path, change):
    folder = shutil.copytree(STORED, tmp_path / "bundle")
    manifest = read_manifest(folder)
    change(program := json.loads((folder / "program.json").read_text()))
    (folder / "program.json").write_text(json.dumps(program))
    with pytest.raises(BundleError, match="does not fit its weights"):
        load_backend(folder, manifest, EngineSettings())
