"""The Inferentia targets, in real processes, with stand-ins for the SDKs."""

import functools
import json
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from anaume.bundle.manifest import read_manifest
from anaume.errors import AnaumeError, NoAccelerator
from model_server.backends.neuron import NeuronBackend
from model_server.backends.neuron_sdk import visible_cores
from model_server.passes import Pass
from model_server.scheduling.packing import Packer
from tests.support import checkpoints
from tests.support.checkpoints import SENTENCES
from tests.support.forks import both_tiers, run
from tests.support.neuron import SDK, events
from tests.support.reference import assert_same, expected, pipeline, token_scores
from tests.support.services import free_port
from tracing.options import TraceOptions
from tracing.targets.neuron import default_shapes
from tracing.trace import trace

SHAPES = [[1, 32], [1, 64], [4, 32]]
TEXTS = [f"{sentence[:4]}[MASK]{sentence[5:40]}" for sentence in SENTENCES[:30]] + ["[MASK]と[MASK]"]
KINDS = {"inf1": "ipadic", "inf2": "bert"}


@pytest.fixture(scope="module")
def compiled(anaume, checkpoint, tmp_path_factory):
    @functools.cache
    def for_target(target):
        out = tmp_path_factory.mktemp(target)
        flags = ["--target", target, "--shapes", "1x32,4x32,1x64"]
        result = anaume("trace", checkpoint(KINDS[target]), "--out", out, *flags, env=SDK)
        assert result.returncode == 0, result.stderr
        return out

    return for_target


@pytest.mark.parametrize("target", KINDS)
def test_replicas_on_every_core_answer_as_transformers_does(compiled, checkpoint, tmp_path, target):
    log = tmp_path / "log"
    with both_tiers(compiled(target), STAND_IN_CORES="3", STAND_IN_LOG=str(log), **SDK) as service:
        warmed = {(*event["call"], event["core"]) for event in events(log, "call")}
        loads = sorted((event["load"], event["core"]) for event in events(log, "load"))
        (info,) = service.client.get("/info").json()["models"]
        with ThreadPoolExecutor(16) as pool:
            answers = list(
                pool.map(lambda text: service.client.post("/invocations", json={"text": text}).json(), TEXTS)
            )
        answers += service.client.post("/invocations", json=[{"text": text} for text in TEXTS]).json()
        tasks = [{"task": "score"}, {"task": "correct", "threshold": 0}, {"whole_word": True, "span": [0, 2]}]
        others = service.client.post("/invocations", json=[task | {"text": SENTENCES[0]} for task in tasks])
    scores = [each["log_probability"] for each in others.raise_for_status().json()[0]["tokens"]]
    assert scores == pytest.approx(token_scores(checkpoint(KINDS[target]), SENTENCES[0]), abs=1e-3)
    for text, answer in zip(TEXTS * 2, answers, strict=True):
        assert_same(answer, expected(checkpoint(KINDS[target]), text))
    assert loads == [(f"layers-{rows}x{length}.pt", core) for rows, length in SHAPES for core in range(3)]
    assert warmed == {(*shape, core) for shape in SHAPES for core in range(3)}
    assert (info["backend"], info["device"], info["fallback"]) == ("neuron", "3 NeuronCores", None)


@pytest.mark.parametrize("target", KINDS)
def test_texts_that_share_a_row_get_their_own_sparse_vectors(compiled, checkpoint, target):
    texts = [sentence[: 2 + number] for number, sentence in enumerate(SENTENCES[:24])]
    requests = [each for text in texts for each in ({"task": "sparse", "text": text}, {"text": f"{text}[MASK]"})]
    with both_tiers(compiled(target), **SDK) as service:
        answers = service.client.post("/invocations", json=requests).raise_for_status().json()
    fill = pipeline(checkpoint(KINDS[target]))  # sentence-transformers does not run on Inf1's torch.
    for ours, text in zip(answers[::2], texts, strict=True):
        logits = fill.model(**fill.tokenizer(text, return_tensors="pt")).logits[0].detach()
        difference = logits.amax(0).relu().log1p().numpy()
        difference[ours["indices"]] -= ours["values"]
        assert np.abs(difference).max() < 1e-4


@pytest.mark.parametrize(
    ("target", "env", "cores"),
    [
        ("inf1", {}, 8),
        ("inf2", {}, 4),
        ("inf1", {"NEURON_RT_NUM_CORES": "2"}, 2),
        ("inf1", {"NEURON_RT_NUM_CORES": "1", "NEURON_RT_VISIBLE_CORES": "0-2,3"}, 4),
    ],
)
def test_cores_are_counted_from_devices_when_the_sdk_does_not_say(tmp_path, monkeypatch, target, env, cores):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(AnaumeError, match="No NeuronCore is visible"):
        visible_cores(target, tmp_path)
    for name in ("neuron0", "neuron1"):
        (tmp_path / name).touch()
    assert visible_cores(target, tmp_path) == cores


def test_two_calls_are_in_flight_on_each_core(compiled):
    together, cores_used = threading.Barrier(4), []

    def on_core(core):
        def layers(hidden, _):
            cores_used.append(core)
            together.wait(30)
            return hidden

        return layers

    host = torch.jit.load(compiled("inf2") / "model.pt")
    backend = NeuronBackend(host, {(1, 32): [on_core(0), on_core(1)]}, threads=1)
    batch = Packer(backend.shapes, 0).pack([Pass(np.arange(5), [1], 5)]).batch()
    with ThreadPoolExecutor(backend.concurrency) as pool:
        list(pool.map(backend.run, [batch] * 4))
    assert sorted(cores_used) == [0, 0, 1, 1]


@pytest.mark.parametrize(("env", "cause"), [({}, "torch-neuron cannot be imported"), (SDK, "No NeuronCore is free")])
def test_without_sdk_or_device_it_falls_back_and_says_so(anaume, compiled, checkpoint, env, cause):
    with both_tiers(compiled("inf1"), **env) as service:
        (info,) = service.client.get("/info").json()["models"]
        answer = service.client.post("/invocations", json={"text": TEXTS[0]}).json()
        assert "Falling back to the CPU" in service.output
        assert "\nanaume_model_cpu_fallbacks 1.0\n" in service.client.get("/metrics").text
    assert_same(answer, expected(checkpoint("ipadic"), TEXTS[0]))
    assert (info["target"], info["backend"], info["precision"]) == ("inf1", "torchscript", "fp32")
    assert cause in info["fallback"]
    required = env | {"ANAUME_REQUIRE_ACCELERATOR": "1", "PORT": str(free_port())}
    for result in (anaume("model-server", compiled("inf1"), env=required), anaume("verify", compiled("inf1"), env=env)):
        assert (result.returncode, cause in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("target", "driver", "advice"),
    [
        ("inf1", "2.24.13.0", "visible: map /dev/neuron0"),
        ("inf1", "2.29.0.0", "driver 2.29.0.0, and inf1 needs 2.24 or earlier"),
        ("inf2", "2.19.64.0", "driver 2.19.64.0, and inf2 needs 2.29 or later"),
        ("inf2", "2.31.7.0", "visible: map /dev/neuron0"),
        ("inf2", None, "no Neuron driver"),
    ],
)
def test_a_wrong_driver_is_named(tmp_path, target, driver, advice):
    if driver:
        (tmp_path / "version").write_text(f"{driver}\n")
    with pytest.raises(NoAccelerator, match=advice):
        visible_cores(target, tmp_path, tmp_path / "version")


def test_a_cpu_bundle_is_refused_where_an_accelerator_is_required(anaume, bundle):
    result = anaume("verify", bundle("bert"), env={"ANAUME_REQUIRE_ACCELERATOR": "true"})
    assert (result.returncode, "would run on the CPU" in result.stderr) == (1, True)


def test_verify_accepts_bf16_and_finds_one_bad_core(anaume, compiled):
    device = SDK | {"STAND_IN_CORES": "2", "STAND_IN_BF16": "1"}
    good = anaume("verify", compiled("inf2"), "--seconds", "0.2", env=device)
    assert good.returncode == 0, good.stderr
    assert "neuron on 2 NeuronCores, bf16" in good.stdout
    assert "answers/s" in good.stdout
    bad = anaume("verify", compiled("inf2"), env=device | {"STAND_IN_BAD_CORE": "1"})
    assert (bad.returncode, "fails its self-check" in bad.stderr) == (1, True)


@pytest.mark.parametrize(
    ("target", "fault", "message"),
    [
        ("inf1", "all on cpu", "left aten::gelu"),
        ("inf1", "part on cpu", "left aten::softmax of shape 1x128 on the CPU"),
        ("inf2", "killed", "failed with -9. If it was killed"),
    ],
)
def test_a_graph_that_did_not_compile_is_not_written(anaume, checkpoint, tmp_path, target, fault, message):
    env = SDK | {"STAND_IN_FAULT": fault}
    result = anaume("trace", checkpoint("bert"), "--out", tmp_path / "out", "--target", target, env=env)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert message in result.stderr


def test_a_placeholder_package_is_recognized(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_neuronx", random)
    with pytest.raises(AnaumeError, match=r"not the Neuron SDK.*placeholder"):
        trace(str(checkpoint("bert")), tmp_path / "out", TraceOptions(target="inf2"))


@pytest.mark.parametrize(("target", "shapes"), [("onnx", "1x128"), *(("inf1", s) for s in ("", "128", "0x128", "1x8"))])
def test_bad_shapes_are_refused(tmp_path, target, shapes):
    with pytest.raises(AnaumeError, match="'--shapes'"):
        trace("unread", tmp_path / "out", TraceOptions(target=target, shapes=shapes))


def test_the_longest_shape_bounds_the_window(anaume, checkpoint, tmp_path):
    result = anaume("trace", checkpoint("roberta"), "--out", tmp_path, "--target", "inf1", "--shapes", "2x32", env=SDK)
    assert result.returncode == 0, result.stderr
    assert read_manifest(tmp_path).max_tokens == 32


def test_the_compiled_graph_uses_only_operators_that_inf1_supports(compiled):
    script = (
        "import io, sys, stand_in\n"
        "executable = stand_in.real_load(sys.argv[1]).executable.numpy().tobytes()\n"
        "used = stand_in.operators(stand_in.real_load(io.BytesIO(executable)))\n"
        "print('aten::softmax' in used, used - stand_in.INF1_OPERATORS)"
    )
    result = run([sys.executable, "-c", script, compiled("inf1") / "layers-4x32.pt"], SDK)
    assert (result.returncode, result.stdout) == (0, "True set()\n"), result.stderr


@pytest.mark.parametrize("target", KINDS)
def test_every_family_compiles_and_answers_in_packed_rows(checkpoint, tmp_path, target):
    """In one process for them all, since the stand-in changes torch for good."""
    kinds = [kind for kind in checkpoints.KINDS if target == "inf2" or "modernbert" not in kind]
    script = (
        "import json, pathlib, sys\n"
        "from tests.support.engine import ask\n"
        "from tracing.options import TraceOptions\n"
        "from tracing.trace import trace\n"
        "target, scratch, texts, *sources = sys.argv[1:]\n"
        "for number, source in enumerate(sources):\n"
        "    trace(source, out := pathlib.Path(scratch, str(number)), TraceOptions(target=target, shapes='2x64'))\n"
        "    print(json.dumps(ask(out, [{'text': text} for text in json.loads(texts)], require_accelerator=True)))"
    )
    texts = [text[:12] for text in TEXTS[:8]]
    command = [sys.executable, "-c", script, target, tmp_path, json.dumps(texts), *map(checkpoint, kinds)]
    result = run(command, SDK | {"STAND_IN_CORES": "1"})
    assert result.returncode == 0, result.stderr
    for kind, line in zip(kinds, result.stdout.splitlines(), strict=True):
        for text, answer in zip(texts, json.loads(line), strict=True):
            assert_same(answer, expected(checkpoint(kind), text))


def test_modernbert_is_sent_from_inf1_to_inf2(anaume, checkpoint, tmp_path):
    result = anaume("trace", checkpoint("modernbert"), "--out", tmp_path / "out", "--target", "inf1", env=SDK)
    assert (result.returncode, "Trace it for Inf2" in result.stderr) == (1, True)


def test_a_backlog_of_sentences_fills_the_default_shapes():
    waiting = [Pass(np.arange(len(sentence) + 2), [1], 5) for sentence in SENTENCES * 10]
    packer, positions, tokens = Packer(default_shapes(512), 0), 0, sum(len(item.ids) for item in waiting)
    while waiting:
        packed = packer.pack(waiting[:24])
        positions += packed.shape[0] * packed.shape[1]
        waiting = [item for item in waiting if item not in packed.passes]
    assert tokens / positions >= 0.85
