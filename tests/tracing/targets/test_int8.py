import platform
import shutil
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from anaume.bundle.manifest import read_manifest
from anaume.errors import TraceError
from anaume.settings import EngineSettings
from model_server.model import Model
from model_server.passes import Pass
from tests.support.checkpoints import SENTENCES
from tests.support.engine import ask
from tests.support.reference import expected
from tracing.options import TraceOptions
from tracing.targets import calibration, quantize
from tracing.trace import trace

TEXTS = [f"{sentence[:6]}[MASK]{sentence[7:40]}" for sentence in SENTENCES]


@pytest.fixture(scope="module")
def int8(checkpoint, tmp_path_factory):
    out = tmp_path_factory.mktemp("int8")
    trace(str(checkpoint("bert")), out, TraceOptions(target="onnx", precision="int8"))
    return out


@pytest.mark.parametrize("threads", [(1, 1), (2, 2), (4, 2)], ids=["one", "shared replicas", "own replicas"])
def test_answers_are_close_to_the_pipelines(int8, checkpoint, threads):
    answers = ask(int8, [{"text": text} for text in TEXTS], threads=threads[0], replicas=threads[1], batch_tokens=128)
    pairs = [
        (a["masks"][0]["candidates"][0], expected(checkpoint("bert"), t)[0][0])
        for a, t in zip(answers, TEXTS, strict=True)
    ]
    assert np.mean([ours["token"] == theirs["token"] for ours, theirs in pairs]) >= 0.95
    assert [ours["score"] for ours, _ in pairs] == pytest.approx([theirs["score"] for _, theirs in pairs], rel=0.1)


@pytest.mark.parametrize("kind", ["albert", "camembert", "deberta-characters", "electra", "modernbert", "rinna"])
def test_every_family_is_rounded_and_stays_close(checkpoint, tmp_path, kind):
    figures = trace(str(checkpoint(kind)), tmp_path, TraceOptions(target="onnx", precision="int8")).verification
    assert (figures.top1_agreement >= 0.95, figures.max_log_error > 1e-3) == (True, True)
    operators = Counter(node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node)
    assert operators["MatMulIntegerToFloat"] >= 8


def test_the_manifest_records_agreement_on_held_out_masks(int8):
    figures = read_manifest(int8).verification
    assert figures.masks > 400
    assert figures.top1_agreement >= 0.95
    assert figures.max_log_error > 1e-3  # It really is rounded.


def test_neighbours_do_not_change_a_requests_rounding(int8):
    model, chooser = Model.load(int8, EngineSettings()), np.random.default_rng(0)
    items = [Pass(chooser.integers(5, 1000, size), [2], 5) for size in chooser.integers(4, 60, 20)]
    moved = [
        np.abs(model.log_probabilities([item])[0] - together).max()
        for item, together in zip(items, model.log_probabilities(items), strict=True)
    ]
    assert np.median(moved) < 1e-4


@pytest.mark.skipif(not shutil.which("valgrind") or platform.machine() != "x86_64", reason="needs valgrind on x86")
def test_it_passes_its_self_check_on_a_cpu_without_vnni(checkpoint, tmp_path):
    """valgrind presents an AVX2 processor, on which signed weights do overflow. ALBERT's layers share their weights."""
    trace(str(checkpoint("albert")), tmp_path, TraceOptions(target="onnx", precision="int8"))
    script = (
        "import sys, pathlib, numpy, onnxruntime\n"
        "from model_server import model\n"
        "folder = pathlib.Path(sys.argv[1])\n"
        "model.Model.load(folder, model.EngineSettings(threads=1))\n"
        "signed = onnxruntime.InferenceSession(folder / 'overflow.onnx')\n"
        "codes = numpy.full((32, signed.get_inputs()[0].shape[1]), 255, numpy.uint8)\n"
        "print((signed.run(None, {'codes': codes})[0] != 255 * 127 * codes.shape[1]).any())"
    )
    command = ["valgrind", "-q", "--tool=none", sys.executable, "-c", script, tmp_path]
    assert subprocess.check_output(command) == b"True\n"


def test_a_bundle_below_the_floor_is_not_written(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(quantize, "_round", lambda weight, _: (weight / 64).round().mul(63).char())
    with pytest.raises(TraceError, match=r"first answers \(95% needed\)"):
        trace(str(checkpoint("bert")), tmp_path / "out", TraceOptions(target="onnx", precision="int8"))
    assert list(tmp_path.iterdir()) == []


def test_no_sentence_is_both_calibrated_on_and_judged_on():
    tokenizer = SimpleNamespace(spec=SimpleNamespace(mask_id=0), encode=lambda line, _: [int(line)] * 12)
    sentences = calibration.split([f"{zeros}{n}" for n in range(1, 41) for zeros in ("", "0")], tokenizer, 64)
    used, judged = ({item.ids[0] for item in items} for items in (sentences.calibration, sentences.held_out))
    assert (len(used), len(judged), used & judged) == (30, 10, set())


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\n \n")])
def test_a_calibration_file_is_read_as_people_save_it(tmp_path, encoding, newline):
    (tmp_path / "file").write_bytes(newline.join(SENTENCES).encode(encoding))
    assert calibration.read_lines(tmp_path / "file") == SENTENCES


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, {"precision": "int8"}, "Cannot read the calibration file"),
        (b"one\ntwo\none\n", {"precision": "int8"}, "has 2 different lines"),
        ("one\n雨\n".encode("cp932"), {"precision": "int8"}, "not UTF-8 at line 2"),
        (b"", {}, "needs '--precision int8'"),
        (b"", {"precision": "int8", "target": "torchscript"}, "for the onnx or native target"),
    ],
)
def test_bad_calibration_is_refused_before_any_work(tmp_path, content, options, message):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(TraceError, match=message):
        trace("unread", tmp_path / "out", TraceOptions(calibration=tmp_path / "file", **options))
