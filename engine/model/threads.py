"""How many cores this process may really use."""

import math
import os
from pathlib import Path

import torch


def limit_threads() -> None:
    """torch counts the machine's cores, and threads beyond a quota make every product wait."""
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))


def usable_cores(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> int:
    """The fewest that the affinity mask and any container's or service's CPU quota allow."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    lines = own.read_text().splitlines() if own.exists() else []
    group = Path(next((line[4:] for line in lines if line.startswith("0::/")), ""))
    quotas = [[cgroups / folder / "cpu.max"] for folder in (group, *group.parents)]
    quotas.append([cgroups / f"cpu/cpu.cfs_{name}_us" for name in ("quota", "period")])  # cgroup v1
    for paths in quotas:
        if paths[0].exists():
            quota, period = " ".join(path.read_text() for path in paths).split()
            if quota.isdigit():
                cores = min(cores, max(1, math.floor(int(quota) / int(period))))
    return cores
