"""The wheel, installed outside the checkout."""

import os
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.services import free_port, started

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `anaume` command of an environment with no extras."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", *folder.glob("*-py3-none-any.whl")], check=True)
    # A plain path lends this environment's libraries, but not its link to the checkout.
    (next(folder.glob("env/lib/*/site-packages")) / "libraries.pth").write_text(site.getsitepackages()[0])
    return folder / "env/bin/anaume"


def test_it_traces_and_serves(installed, checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model_server.py").write_text("raise SystemExit('the working folder was imported')")
    monkeypatch.setenv("CC", "no-such-compiler")
    port = free_port()
    command = [installed, "serve", checkpoint("ipadic"), "--precision", "int16"]
    with started([*command, "--port", port, "--model-port", free_port()], port) as service:
        assert service.client.get("/info").json()["models"][0]["backend"] == "native"
        assert len(service.client.post("/invocations", json={"text": "雨が[MASK]"}).json()["labels"]) == 5
        assert service.status("/ui/app.js") == 200


@pytest.mark.parametrize(
    ("missing", "command", "extra"),
    [
        ("transformers", "trace x --out y", "trace"),
        ("gunicorn", "gateway", "gateway"),
        ("onnxruntime", "model-server BUNDLE", "onnx"),
        ("ipadic", "model-server BUNDLE", "onnx"),
        ("unidic_lite", "model-server BUNDLE", "unidic-lite"),
    ],
)
def test_a_missing_extra_is_named(installed, bundle, tmp_path, missing, command, extra):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{missing!r}] = None")
    arguments = command.replace("BUNDLE", str(bundle("unidic-lite"))).split()
    env = os.environ | {"PYTHONPATH": str(tmp_path), "PORT": str(free_port())}
    result = subprocess.run([installed, *arguments], env=env, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert f"pip install 'anaume[{extra}]'" in result.stderr
