"""What makes two bundles the same model to a job."""

import itertools
import shutil

import transformers

from anaume.bundle.manifest import read_manifest
from tests.support.checkpoints import edit_json
from tracing.options import TraceOptions
from tracing.sources.fingerprint import content_of
from tracing.sources.locate import located
from tracing.trace import trace


def test_it_follows_the_model_and_not_the_machine(bundle, checkpoint, tmp_path, monkeypatch):
    source, numbers = shutil.copytree(checkpoint("bert"), tmp_path / "bert"), itertools.count()

    def traced(**options):
        return trace(
            str(source), tmp_path / str(next(numbers)), TraceOptions(**{"precision": "fp32"} | options)
        ).fingerprint

    monkeypatch.setattr("tracing.trace.version", lambda name: "99.0")
    (source / "notes.txt").touch()
    found = [traced(target="torchscript")]
    assert found == [read_manifest(bundle("bert")).identity]

    found += [traced(max_tokens=32), traced(version="2")]
    content = bytearray((weights := source / "model.safetensors").read_bytes())
    content[-4] ^= 1  # Far too little for any probe to show.
    weights.write_bytes(content)
    found.append(traced())
    edit_json(source / "config.json", layer_norm_eps=1e-6)
    found.append(traced())
    assert len(set(found)) == len(found)


def test_an_index_that_is_named_as_the_source_stands_for_its_shards(source):
    model, found = transformers.AutoModelForMaskedLM.from_pretrained(source), []
    for _ in range(2):
        model.cls.predictions.bias.data += 1
        model.save_pretrained(source, max_shard_size="50KB")
        with located(str(source / "model.safetensors.index.json"), None, print) as opened:
            found.append(content_of(opened, None))
    assert found[0] != found[1]
