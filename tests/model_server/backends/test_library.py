"""Keeping compiled kernels. The compiler itself is replaced here, and test_kernels.py runs the real one."""

import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs
import pytest

from anaume.errors import AnaumeError
from model_server.backends.native import library
from model_server.backends.native.operands import KERNELS


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A copy of the kernels' folder, with nothing compiled."""
    ignored = shutil.ignore_patterns("__pycache__")
    folder = shutil.copytree(Path(library.__file__).parent, tmp_path / "a/b/native", ignore=ignored)
    monkeypatch.setattr(library, "_HERE", folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder


@pytest.fixture
def counting(monkeypatch):
    """Each compilation gives its own number as the code."""
    outputs = (b"A plugin's greeting. <object>3%d</object>" % number for number in range(1, 10))
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], 0, next(outputs)))


def test_it_compiles_again_only_for_another_cpu_a_changed_source_or_a_damaged_file(source, counting):
    assert [library.machine_code(name) for name in ("avx2", "plain", "avx2")] == [b"1", b"2", b"1"]
    next(source.glob("kernels/__pycache__/avx2-*")).write_bytes(b"cut short")
    assert [library.machine_code("avx2") for _ in range(2)] == [b"3", b"3"]
    (source / "kernels/rows.py").write_text("")
    assert library.machine_code("avx2") == b"4"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have their caches elsewhere")
def test_it_uses_the_users_cache_if_it_must_and_works_with_nowhere_to_write(source, counting, tmp_path):
    (source / "kernels/__pycache__").touch()  # Unlike a folder's permissions, this stops root too.
    assert [library.machine_code("avx2") for _ in range(2)] == [b"1", b"1"]
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert [library.machine_code("avx2") for _ in range(2)] == [b"2", b"3"]


def test_a_compiler_that_fails_is_reported_with_its_cause(source, tmp_path, monkeypatch):
    (tmp_path / "numba.py").write_text("raise ImportError('Numba needs another NumPy')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [Path(), *sys.path])
    with pytest.raises(AnaumeError, match=r"(?s)did not compile.*another NumPy"):
        library.machine_code("plain")


def test_an_image_has_them_for_every_cpu_and_its_user_needs_no_home(source, counting, monkeypatch):
    def no_home(_):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.setattr(library, "IS_X86", True)
    library.compile_for_every_cpu()
    monkeypatch.setattr(platformdirs, "user_cache_path", no_home)
    assert [*map(library.machine_code, ("plain", "avx2", "avx-vnni", "avx512"))] == [b"1", b"2", b"3", b"4"]


SCATTERED = """
import mmap
from model_server.backends.native import library

library.machine_code("plain")
library.binding.initialize_native_target()
kept = [mmap.mmap(-1, 4096) for _ in range(20_000)]  # These fill every gap in the address space.
gaps = []
for size in range(1, 100):
    gaps.append(mmap.mmap(-1, size * 4096))
    kept.append(mmap.mmap(-1, (3 << 30) + 4096, mmap.MAP_PRIVATE, prot=0))
for gap in gaps:
    gap.close()
print(len(library.load_library("plain").addresses))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on where Linux puts memory")
def test_it_loads_in_a_process_whose_free_addresses_are_gigabytes_apart():
    assert int(subprocess.check_output([sys.executable, "-c", SCATTERED])) == len(KERNELS)
