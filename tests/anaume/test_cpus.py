import os
import platform

import pytest

from anaume.cpus import fast_native_precisions, usable_cpus


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "25000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/task/app", {"task/cpu.max": "400000 100000", "task/app/cpu.max": "max 100000"}, 4),
        ("3:cpu,cpuacct:/docker/x", {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ("", {}, 64),
    ],
)
def test_threads_follow_the_quota_not_the_host(tmp_path, monkeypatch, membership, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == cpus


@pytest.mark.parametrize(
    ("machine", "flags", "fast"),
    [
        ("x86_64", "sse2 avx avx2 avx512f avx512_vnni", {"int16", "int8"}),
        ("x86_64", "sse2 avx avx2 avx_vnni", {"int16", "int8"}),
        ("x86_64", "sse2 avx avx2 avx512f", {"int16"}),
        ("x86_64", "sse2 avx", set()),
        ("x86_64", None, set()),
        ("aarch64", "fp asimd i8mm", set()),
        ("aarch64", "sse2 avx avx2 avx512_vnni", set()),  # Emulated, as when an Arm image is built on x86.
        ("arm64", None, set()),
    ],
)
def test_integers_are_known_to_be_fast_only_on_x86_with_avx2(tmp_path, monkeypatch, machine, flags, fast):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    if flags:
        (tmp_path / "proc").mkdir()
        (tmp_path / "proc/cpuinfo").write_text(f"processor\t: 0\nflags\t\t: {flags}\n")
    assert fast_native_precisions(tmp_path) == fast
