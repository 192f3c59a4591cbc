"""What the tests of each kind of source share."""

import os
import pickletools
import shutil
import zipfile
from contextlib import contextmanager
from unittest import mock

import huggingface_hub.constants
import pytest
import safetensors.torch
import torch

from anaume.errors import TraceError
from tests.support.engine import ask
from tests.support.reference import assert_same, expected
from tracing.options import TraceOptions
from tracing.targets import native
from tracing.trace import trace


def assert_refused(source, out, message, **options):
    with pytest.raises(TraceError, match=message):
        trace(str(source), out, TraceOptions(**{"precision": "fp32"} | options))
    assert list(out.parent.iterdir()) == []


def assert_answers_as(bundle, checkpoint, text="The 雨が[MASK]"):
    assert_same(ask(bundle, [{"text": text}])[0], expected(checkpoint, text))


def round_coarsely(monkeypatch):
    """Spoils int16, so that it fails verification."""

    def coarse(*arguments):
        codes, scales = round_matrix(*arguments)
        return codes // 4096 * 4096, scales

    round_matrix = native.round_matrix
    monkeypatch.setattr(native, "round_matrix", coarse)


def take_weights(source):
    weights = safetensors.torch.load((source / "model.safetensors").read_bytes())
    (source / "model.safetensors").unlink()
    return weights


def save_as_on(device, weights, path):
    """The file that torch.save writes for tensors on that device."""
    with mock.patch.object(torch.serialization, "location_tag", return_value=device):
        torch.save(weights, path)
    with zipfile.ZipFile(path) as archive:
        assert device in {argument for _, argument, _ in pickletools.genops(archive.read(f"{path.stem}/data.pkl"))}


class PickledCode:
    """Unpickling it leaves a mark."""

    def __init__(self, mark):
        self._mark = mark

    def __reduce__(self):
        return os.mkdir, (str(self._mark),)


@contextmanager
def offline_hub(cache):
    """The Hub's client, kept off the network. Yields `publish`, which makes a checkpoint a model's newest commit."""

    def publish(name, commit, checkpoint):
        repository = cache / f"models--{name.replace('/', '--')}"
        shutil.copytree(checkpoint, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(commit)

    with mock.patch.multiple(huggingface_hub.constants, HF_HUB_OFFLINE=True, HF_HUB_CACHE=str(cache)):
        yield publish
