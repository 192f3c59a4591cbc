"""How many CPUs this process may use. A container sees the host's cores, but is throttled to its quota."""

import os
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The smallest of the affinity mask and every enclosing cgroup's quota, rounded down."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [quota for folder in _cgroup_folders(root) if (quota := _quota(folder))]
    return max(1, int(min([cores, *quotas])))


def _cgroup_folders(root: Path) -> list[Path]:
    mount = root / "sys/fs/cgroup"
    folders = [mount, mount / "cpu"]
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return folders
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            base = mount / "cpu" if controllers else mount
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
