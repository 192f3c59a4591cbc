"""What a model gets with no flags, on each kind of CPU."""

import json
import signal
import sys
from unittest import mock

import pytest
from typer.testing import CliRunner

import anaume
from anaume.bundle.manifest import TracedModel, read_manifest
from anaume.errors import AnaumeError, TraceError
from anaume_cli.main import app
from tests.anaume_batch import in_process
from tests.support.cache import NEW, OLD, OLD_WORDS, quick_cache
from tests.support.reference import expected
from tests.support.stores import make_store
from tests.support.tracing import assert_answers_as, round_coarsely
from tracing import verify
from tracing.cache import servable
from tracing.options import TraceOptions
from tracing.plan import make_plan
from tracing.trace import trace

CPUS = {"arm": set(), "avx2": {"int16"}, "vnni": {"int16", "int8"}}
TEXT = "雨が[MASK]。"


@pytest.fixture(autouse=True)
def move_to(monkeypatch):
    """Pretends to be on that kind of CPU. A test begins on one with VNNI."""

    def move(cpu):
        monkeypatch.setattr("tracing.plan.fast_native_precisions", lambda: CPUS[cpu])

    move("vnni")
    return move


@pytest.fixture
def cache(tmp_path):
    with quick_cache(tmp_path) as quick:
        yield quick


@pytest.fixture
def start(cache, capsys):
    """The manifest that a start gets, and the lines in which it speaks of its choice."""

    def run(source, device="cpu", begun=None, **options):
        with servable(str(source), TraceOptions(**options), device, begun, runs_here=False) as bundle:
            return read_manifest(bundle), choices_in(capsys.readouterr().err)

    return run


def choices_in(log):
    return [line for line in log.splitlines() if ", because " in line]


@pytest.mark.parametrize(
    ("cpu", "options", "target", "precision"),
    [
        ("avx2", {}, "native", "int16"),
        ("arm", {}, "onnx", "fp32"),
        ("vnni", {"precision": "fp32"}, "onnx", "fp32"),
        *(("vnni", {"target": each}, each, "fp32") for each in ("onnx", "torchscript", "inf1", "inf2")),
        ("arm", {"target": "native"}, "native", "int16"),
        ("arm", {"precision": "int16"}, "native", "int16"),
        ("vnni", {"precision": "fp16"}, "torchscript", "fp16"),
        ("vnni", {"precision": "int8"}, "native", "int8"),
        ("vnni", {"precision": "int8", "target": "onnx"}, "onnx", "int8"),
        ("avx2", {"precision": "int8"}, "onnx", "int8"),
    ],
)
def test_the_flags_go_before_the_cpu(move_to, cpu, options, target, precision):
    move_to(cpu)
    plan = make_plan(TraceOptions(**options))
    assert (plan.target, plan.precision) == (target, precision)
    assert bool(plan.fallback) == (cpu != "arm" and not options)


@pytest.mark.parametrize(
    ("cpu", "kind", "flags", "target", "line"),
    [
        ("avx2", "bert", [], "native", "Using int16, because it is faster on this CPU"),
        ("arm", "bert", [], "onnx", "Using fp32, because int16 is known to be faster only on x86-64"),
        ("vnni", "modernbert", [], "onnx", "Using fp32, because int16 is not known to keep every score of a modernb"),
        ("vnni", "bert", ["--target", "onnx"], "onnx", "Using fp32, because the target is onnx."),
    ],
)
def test_trace_says_which_and_why_in_one_line(checkpoint, out, move_to, cpu, kind, flags, target, line):
    move_to(cpu)
    with mock.patch.object(signal, "signal"):
        result = CliRunner().invoke(app, ["trace", str(checkpoint(kind)), "--out", str(out), *flags])
    (said,) = choices_in(result.output)
    assert (result.exit_code, said[: len(line)], read_manifest(out).target) == (0, line, target)


def test_load_gives_int16_and_each_precision_is_traced_once(checkpoint, cache, capsys):
    theirs = [each["score"] for each in expected(checkpoint("bert"), TEXT)[0]]
    for options, precision, error in [({}, "int16", 0.01), ({"precision": "fp32"}, "fp32", 1e-4)] * 2:
        with anaume.load(checkpoint("bert"), **options) as model:
            assert model.info().models[0].precision == precision
            assert [each.score for each in model.fill(TEXT).masks[0].candidates] == pytest.approx(theirs, rel=error)
        assert len(choices_in(capsys.readouterr().err)) == (not options)
    assert (len(cache.traces), len(cache.bundles())) == (2, 2)


def test_a_model_that_fails_the_check_gets_fp32_and_is_not_tried_again(checkpoint, bundle, cache, start, monkeypatch):
    round_coarsely(monkeypatch)
    manifest, (line,) = first = start(checkpoint("bert"))
    assert line.startswith("Using fp32, because in int16 the model disagrees with transformers: scores by ")
    exact = read_manifest(bundle("bert"))
    assert (manifest.identity, manifest.files.keys()) == (exact.identity, exact.files.keys())
    assert_answers_as(cache.bundles()[0], checkpoint("bert"))
    assert (start(checkpoint("bert")), len(cache.traces)) == (first, 1)


def test_a_check_that_is_only_just_passed_is_not_enough_for_auto(checkpoint, tmp_path, monkeypatch):
    measure = verify.measure
    monkeypatch.setattr(verify, "measure", lambda found: measure(found).model_copy(update={"max_score_error": 0.006}))
    monkeypatch.setitem(verify.TOLERANCES, "fp32", verify.TOLERANCES["int16"])
    found = [
        trace(str(checkpoint("bert")), tmp_path / each, TraceOptions(precision=each)) for each in ("auto", "int16")
    ]
    assert [each.precision for each in found] == ["fp32", "int16"]


def test_a_gpu_gets_fp32_on_torchscript_and_no_job_that_began_in_int16(checkpoint, start):
    manifest, lines = start(checkpoint("bert"), "cuda")
    assert (manifest.target, lines) == ("torchscript", ["Using fp32, because the device is cuda."])
    with pytest.raises(TraceError, match=r"began in int16.*ANAUME_DEVICE=cpu"):
        start(checkpoint("bert"), "cuda", TracedModel("", {}, "int16"))


OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040)."
OLD_GPU = "CUDA error: no kernel image is available for execution on the device\nCompile with TORCH_USE_CUDA_DSA"


@pytest.mark.parametrize(
    ("cuda", "gpus", "fault", "cause"),
    [
        (None, 0, None, "sees 0 CUDA devices. This build has no CUDA"),
        ("13.0", 1, OLD_DRIVER, r"too old .*driver 580 or later"),
        ("13.0", 1, OLD_GPU, "no kernel image .* device. This build .* Turing"),
        ("12.6", 1, OLD_DRIVER, r"12040\). Unset ANAUME_DEVICE"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_refused_before_the_model_is_read(cache, monkeypatch, cuda, gpus, fault, cause):
    monkeypatch.setattr("torch.version.cuda", cuda)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    monkeypatch.setattr("torch.ones", mock.Mock(side_effect=RuntimeError(fault)))
    with pytest.raises(anaume.ServiceError, match=cause):
        anaume.load("owner/absent", device="cuda")


def test_every_cpu_stays_on_the_commit_that_0_2_0_cached(checkpoint, cache, start, move_to):
    cache.as_left_by_0_2_0()
    manifest, (line,) = start("owner/model", tokenizer="owner/words")
    assert (manifest.libraries["anaume"], line[:46]) == ("0.2.0", "Using fp32, because this bundle was traced bef")
    for name, commit in [("model", OLD), ("model", NEW), ("words", OLD_WORDS)]:
        cache.publish(f"owner/{name}", commit, checkpoint("bert"))
    cache.traces.clear()
    for cpu, precision in [("vnni", "int16"), ("arm", "fp32")] * 2:
        move_to(cpu)
        manifest, _ = start("owner/model", tokenizer="owner/words")
        assert (manifest.precision, manifest.revision) == (precision, OLD)
    assert (len(cache.traces), len(cache.bundles())) == (2, 3)


@pytest.mark.parametrize(("first", "second", "precision"), [("vnni", "arm", "int16"), ("arm", "vnni", "fp32")])
def test_a_job_keeps_its_precision_on_another_cpu(
    checkpoint, cache, move_to, monkeypatch, tmp_path, first, second, precision
):
    source, output = tmp_path / "in.txt", tmp_path / "out.jsonl"
    source.write_text(TEXT)
    move_to(first)
    with mock.patch("anaume_batch.resume.JobFolder.finish", side_effect=KeyError), pytest.raises(KeyError):
        in_process.run(checkpoint("bert"), source, output)
    move_to(second)
    monkeypatch.setenv("ANAUME_HOME", str(tmp_path / "other"))
    if precision == "int16":
        with pytest.raises(AnaumeError, match="started with a different model"):
            in_process.run(checkpoint("bert"), source, output, "--precision", "fp32")
    log = in_process.run(checkpoint("bert"), source, output)
    assert choices_in(log) == [f"Using {precision}, because the job began in it."]
    assert "Earlier runs did 1." in log
    assert json.loads(output.read_text())["labels"][0] == expected(checkpoint("bert"), TEXT)[0][0]["token_str"]


def test_an_int8_job_finds_its_onnx_bundle_where_native_is_now_the_default(checkpoint, cache, start, move_to):
    move_to("avx2")
    first, _ = start(checkpoint("bert"), precision="int8")
    move_to("vnni")
    resumed, _ = start(checkpoint("bert"), begun=TracedModel(first.identity, {}, "int8"), precision="int8")
    assert (resumed.target, resumed.checksum, len(cache.traces)) == ("onnx", first.checksum, 1)


def test_a_bundle_or_a_store_takes_only_the_precision_that_it_has(bundle, start, tmp_path):
    exact, rounded = bundle("bert"), bundle("bert", "native")
    assert start(exact, precision="fp32", target="onnx") == (read_manifest(exact), [])
    for source in (rounded, make_store(tmp_path / "store", {"a/1": exact, "b/1": rounded})):
        with pytest.raises(TraceError, match=r"precision is int16.*Leave out '--precision fp32', or give the Hub name"):
            start(source, precision="fp32")
    with pytest.raises(TraceError, match=r"target is native.*Leave out '--target onnx'"):
        start(rounded, target="onnx")
    with pytest.raises(TraceError, match="need a Hub name or a checkpoint"):
        start(exact, precision="fp32", max_tokens=32)


@pytest.mark.parametrize(("module", "extra"), [("model_server.backends.native", "native"), ("onnx", "trace")])
def test_a_missing_runtime_is_named_before_the_download(out, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(AnaumeError, match=rf"pip install 'anaume\[{extra}\]'"):
        trace("./never/read", out, TraceOptions())
