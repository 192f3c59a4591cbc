"""First runs on a machine, or in a folder, that is unlike a developer's."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
COMMAND = "from anaume_cli.main import main; main()"
LOAD = "import anaume; anaume.load('bundle')"
AS_WINDOWS = (
    "import platform, sys, subprocess; platform.system = lambda: 'Windows'; "
    "sys.modules.update(dict.fromkeys(['fcntl', 'resource', 'uvloop'])); "
)


def python(code, *arguments, cwd=None):
    return subprocess.run([sys.executable, "-c", code, *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_windows_checkout_has_the_same_bytes(tmp_path):
    for crlf in ("true", "false"):
        checkout = ["checkout-index", "--all", f"--prefix={tmp_path / crlf}/"]
        subprocess.run(["git", "-c", f"core.autocrlf={crlf}", *checkout], cwd=ROOT, check=True)
    subprocess.run(["diff", "--recursive", "--brief", tmp_path / "true", tmp_path / "false"], check=True)
    # Git would rewrite a sample's CRLF when the sample is added, unless it takes it for binary.
    listing = subprocess.check_output(["git", "ls-files", "--eol", "tests/*/formats/*"], cwd=ROOT, text=True)
    assert {line.split()[2] for line in listing.splitlines()} == {"attr/-text"}


@pytest.mark.skipif(Path("/opt/ml/model").exists(), reason="this is a container with a model")
@pytest.mark.parametrize("command", ["serve", "verify", "batch - -"])
def test_a_command_without_a_model_shows_how_to_name_one(anaume, command):
    result = anaume(*command.split())
    assert (result.returncode, f"Name a model, as in: anaume {command.split()[0]} " in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("code", "own_file"), [(LOAD, "tracing.py"), (LOAD, "model_server/__init__.py"), (COMMAND, "tracing.py")]
)
@pytest.mark.parametrize("content", ["", "import a_library_that_is_missing"])
def test_a_users_module_that_hides_one_of_ours_is_named(tmp_path, code, own_file, content):
    (path := tmp_path / own_file).parent.mkdir(exist_ok=True)
    path.write_text(content)
    last_line = python(code, "serve", "bundle", cwd=tmp_path).stderr.splitlines()[-1]
    assert f"{path} hides the package" in last_line


@pytest.mark.parametrize(("code", "command"), [(LOAD, ""), (COMMAND, "serve bundle"), (COMMAND, "gateway")])
def test_windows_is_told_to_use_wsl_or_docker(code, command):
    assert "use WSL or Docker" in python(AS_WINDOWS + code, *command.split()).stderr.splitlines()[-1]


def test_the_client_needs_nothing_that_windows_lacks(service):
    assert python(AS_WINDOWS + COMMAND, "fill", "雨が[MASK]", "--url", service.url).returncode == 0
