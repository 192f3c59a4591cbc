"""Replacing a bundle removes the files that its manifest lists, and nothing else."""

import itertools
import shutil
from pathlib import Path

import pytest

from anaume.bundle.manifest import read_manifest
from anaume.errors import TraceError
from tests.support.checkpoints import edit_json
from tracing.destination import writing_bundle
from tracing.options import TraceOptions
from tracing.trace import trace


@pytest.fixture
def old(bundle, out):
    shutil.copytree(bundle("ipadic"), out)
    (out / "notes.txt").write_text("mine")
    return out


@pytest.fixture
def replace(bundle, old):
    def write():
        with writing_bundle(old, replace=True) as draft:
            shutil.copytree(bundle("bert", "torchscript"), draft, dirs_exist_ok=True)

    return write


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_notes_and_the_source_itself_outlive_the_bundle_beside_them(old, source):
    inside = source.rename(old / "checkpoint")
    before, listed = contents(old), {"manifest.json", *read_manifest(old).files}
    trace(str(inside), old, TraceOptions(target="torchscript", replace=True))
    new = {"manifest.json", *read_manifest(old).files}
    assert "model.pt" in new
    kept = {name: content for name, content in contents(old).items() if name not in new}
    assert kept == {name: content for name, content in before.items() if name not in listed}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda out: (out / "manifest.json").write_text("{"), "manifest.json is damaged"),
        (lambda out: edit_json(out / "manifest.json", files={"notes.txt": ""}), "manifest.json is damaged"),
        (lambda out: (out / "model.pt").write_text("mine"), "would overwrite .*model.pt"),
        (lambda out: ((out / "labels.json").unlink(), (out / "labels.json").mkdir()), "would overwrite .*labels.json"),
    ],
)
def test_what_may_not_be_the_bundles_stops_the_replacement(old, replace, change, message):
    change(old)
    before = contents(old.parent)
    with pytest.raises(TraceError, match=message):
        replace()
    assert contents(old.parent) == before


def test_a_bundle_with_damaged_files_is_replaced(old, replace):
    (old / "probes.json").unlink()
    (old / "weights.bin").write_text("cut")
    replace()
    assert read_manifest(old).target == "torchscript"


def test_an_interruption_after_any_move_leaves_the_folder_as_it_was(old, replace, monkeypatch):
    before, rename = contents(old.parent), Path.rename

    def interrupted(path, target):
        rename(path, target)
        if next(calls) == last:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    for last in itertools.count():  # noqa: B007 (interrupted reads it)
        calls = itertools.count()
        try:
            replace()
            break
        except KeyboardInterrupt:
            assert contents(old.parent) == before
    assert last == len(read_manifest(old).files) + len(before) - 1
