"""The CPUs and memory that this process may use. A container sees the host's, but is held to its quota."""

import os
import platform
from contextlib import suppress
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The smallest of the affinity mask and every enclosing cgroup's quota, rounded down."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [quota for folder in _cgroup_folders(root, "cpu") if (quota := _quota(folder))]
    return max(1, int(min([cores, *quotas])))


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes: the smallest of the machine's memory and every enclosing cgroup's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroup_folders(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # Absent, or "max".
                limits.append(int((folder / name).read_text()))
    return min(limits)


def fast_native_precisions(root: Path = Path("/")) -> set[str]:
    """The precisions in which the native backend is known to beat ONNX Runtime here. For int16, that is its fp32."""
    flags: set[str] = set()
    if platform.machine() == "x86_64":  # An emulated Arm process may be shown the flags of its x86 host.
        with suppress(OSError):  # Only Linux has the file.
            flags = set((root / "proc/cpuinfo").read_text().split())
    if "avx2" not in flags:
        return set()
    return {"int16", "int8"} if flags & {"avx512_vnni", "avx_vnni"} else {"int16"}


def _cgroup_folders(root: Path, controller: str) -> list[Path]:
    mount = root / "sys/fs/cgroup"
    folders = [mount, mount / controller]
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return folders
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            base = mount / controller if controllers else mount
            own = Path(path.lstrip("/"))
            folders += [base / level for level in (own, *own.parents)]
    return folders


def _quota(folder: Path) -> float | None:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((folder / name).read_text() for name in names).split()
            return int(quota) / int(period) if int(quota) > 0 else None
        except (OSError, ValueError):  # Absent, or "max".
            continue
    return None
