"""`anaume pack`, with the system's tar unpacking as SageMaker does."""

import os
import resource
import shutil
import subprocess
import tarfile

import pytest

from anaume.bundle.manifest import read_manifest, write_manifest
from anaume.errors import AnaumeError, BundleError
from anaume_cli import model_archive

SECOND = '{"format_version": 1, "version": "2"}'


@pytest.fixture
def source(bundle, tmp_path):
    return shutil.copytree(bundle("ipadic"), tmp_path / "bundle")


@pytest.fixture
def out(tmp_path):
    (tmp_path / "archives").mkdir()
    return tmp_path / "archives/model.tar.gz"


def unpacked(archive):
    with tarfile.open(archive) as entries:
        kinds = {(entry.type, entry.mode, entry.uid, entry.gid) for entry in entries}
    assert kinds <= {(tarfile.REGTYPE, 0o644, 0, 0), (tarfile.DIRTYPE, 0o755, 0, 0)}
    folder = archive.with_name("model")
    folder.mkdir()
    subprocess.run(["tar", "-xzf", archive, "-C", folder], check=True)
    return folder


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_bundle_is_at_the_root_and_needs_no_ml_library(anaume, bundle, source, out, tmp_path):
    (source / "weights.bin").rename(tmp_path / "elsewhere")
    (source / "weights.bin").symlink_to(tmp_path / "elsewhere")
    (source / "labels.json").chmod(0o600)
    (source / "notes.txt").write_text("private")
    absent = ["numpy", "onnxruntime", "tokenizers", "torch", "transformers", "fastapi"]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.getenv("PYTHONPATH")])])

    result = anaume("pack", source, cwd=out.parent, env={"PYTHONPATH": path}, forked=False)

    assert result.returncode == 0, result.stderr
    assert "ipadic:1" in result.stdout
    assert "notes.txt" in result.stdout
    assert list(out.parent.iterdir()) == [out]
    assert files_of(unpacked(out)) == files_of(bundle("ipadic"))


def test_a_store_keeps_its_layout_and_defaults(anaume, bundle, out, tmp_path):
    store = tmp_path / "store"
    for place, kind in {"日本語/1": "ipadic", "日本語/2": "ipadic", "bert/1": "bert"}.items():
        shutil.copytree(bundle(kind), store / place)
    (store / "日本語/default.json").write_text(SECOND)
    (store / "default-model.json").write_text('{"format_version": 1, "model": "bert"}')
    wanted = files_of(store)
    (store / "bert/.anaume-tracing/new").mkdir(parents=True)
    (store / "README").write_text("not a model")
    (store / "bert/1/labels.json").unlink()
    (store / "bert/1/labels.json").hardlink_to(store / "日本語/1/labels.json")

    result = anaume("pack", store, "--out", out)

    assert result.returncode == 0, result.stderr
    assert files_of(unpacked(out)) == wanted
    assert model_archive.write_archive(bundle("bert"), out, replace=True).labels == ["bert:1"]


@pytest.mark.parametrize(
    ("given", "damage", "message"),
    [
        ("store", lambda bundle: os.truncate(bundle / "weights.bin", 10), "weights.bin is truncated"),
        ("store/name/1", lambda bundle: (bundle / "labels.json").unlink(), "labels.json cannot be read"),
        ("store", lambda bundle: (bundle.parent / "2").mkdir(), "name/2 is not a bundle"),
        ("store", lambda bundle: bundle.with_name("default.json").write_text("{"), "Cannot read"),
        ("store", lambda bundle: bundle.with_name("default.json").write_text(SECOND), "version 2, which is not there"),
        ("store/name", lambda bundle: None, "a store holds NAME/VERSION/"),
        ("store", lambda bundle: shutil.rmtree(bundle), "neither a bundle nor a store"),
        ("absent", lambda bundle: None, "neither a bundle nor a store"),
    ],
)
def test_only_sound_bundles_are_packed(anaume, source, out, tmp_path, given, damage, message):
    damage(shutil.copytree(source, tmp_path / "store/name/1"))
    result = anaume("pack", tmp_path / given, "--out", out)
    assert (result.returncode, list(out.parent.iterdir())) == (1, [])
    assert message in result.stderr


def test_a_file_is_replaced_only_when_asked_and_only_by_a_whole_archive(anaume, bundle, source, out):
    model_archive.write_archive(bundle("bert"), out, replace=False)
    earlier = out.read_bytes()
    assert "--force" in anaume("pack", source, "--out", out).stderr
    cramped = anaume("pack", source, "--out", out, "--force", limits={resource.RLIMIT_FSIZE: 50_000})
    assert "File too large" in cramped.stderr
    assert (out.read_bytes(), list(out.parent.iterdir())) == (earlier, [out])
    assert anaume("pack", source, "--out", out, "--force").returncode == 0
    assert files_of(unpacked(out)) == files_of(source)


@pytest.mark.parametrize(("name", "message"), [("weights.bin", "one of the files to pack"), (".", "is not a file")])
def test_force_never_harms_the_bundle(anaume, bundle, source, name, message):
    assert message in anaume("pack", source, "--out", source / name, "--force").stderr
    assert files_of(source) == files_of(bundle("ipadic"))


@pytest.mark.parametrize("kind", ["notes", "a checkpoint", "a bundle and notes"])
def test_force_replaces_nothing_that_pack_did_not_write(checkpoint, source, out, kind):
    (source / "notes.txt").write_text("mine")
    if kind == "notes":
        out.write_text("mine")
    else:
        shutil.make_archive(out.with_name("model"), "gztar", checkpoint("bert") if kind == "a checkpoint" else source)
    before = files_of(out.parent)
    with pytest.raises(AnaumeError, match="not an archive of bundles alone"):
        model_archive.write_archive(source, out, replace=True)
    assert files_of(out.parent) == before


def test_a_bundle_replaced_meanwhile_is_noticed(source, out, monkeypatch):
    def retrace_and_sync(descriptor):
        write_manifest(source, read_manifest(source).model_copy(update={"version": "2"}))

    monkeypatch.setattr(os, "fsync", retrace_and_sync)
    with pytest.raises(BundleError, match="replaced while"):
        model_archive.write_archive(source, out, replace=False)
    assert list(out.parent.iterdir()) == []
