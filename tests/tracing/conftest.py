import shutil
import tempfile

import pytest


@pytest.fixture
def source(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("ipadic"), tmp_path / "source")


@pytest.fixture
def out(tmp_path):
    (tmp_path / "bundles").mkdir()
    return tmp_path / "bundles/out"


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The temporary folder, in which a trace must leave nothing."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert list(folder.glob("anaume-*")) == []
