"""The CPUs and the memory that this process may use, within its affinity and its cgroups."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

PROCESS_CGROUP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")

# cgroup v2's names, followed by v1's
_MEMORY_LIMIT_FILENAMES = ("memory.max", "memory.high", "memory.limit_in_bytes")
_MEMORY_USAGE_FILENAMES = ("memory.current", "memory.usage_in_bytes")


def get_cpu_count() -> int:
    """Return the number of CPUs in the affinity mask, or the CPU quota rounded up if it is less."""
    has_affinity = hasattr(os, "sched_getaffinity")
    counts = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    for directory in _iterate_cgroup_directories("cpu"):
        match _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                counts.append(math.ceil(quota / period))
    return min(counts)


def get_available_memory_bytes() -> int:
    """Return the host's available memory, or what remains below a cgroup's limit if it is less."""
    import psutil  # noqa: PLC0415 - most importers need only `get_cpu_count`

    sizes = [psutil.virtual_memory().available]
    for directory in _iterate_cgroup_directories("memory"):
        if limits := _read_integers(directory, *_MEMORY_LIMIT_FILENAMES):
            usage = sum(_read_integers(directory, *_MEMORY_USAGE_FILENAMES))
            sizes.append(min(limits) - usage + _read_reclaimable_bytes(directory))
    return max(min(sizes), 0)


def _iterate_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the process's cgroup and its ancestors, whose limits also apply.

    In a container only the last may exist, because the container's cgroup is mounted as the root.
    """
    for line in _read_text(PROCESS_CGROUP_PATH).splitlines():
        _, controllers, path = line.split(":", 2)
        is_v2 = not controllers
        if is_v2 or controller in controllers.split(","):
            mount_directory = CGROUP_ROOT if is_v2 else CGROUP_ROOT / controller
            relative_path = Path(path.lstrip("/"))
            for ancestor in (relative_path, *relative_path.parents):
                yield mount_directory / ancestor


def _read_integers(directory: Path, *filenames: str) -> list[int]:
    """Return the files' integers, without `max` and -1, which mean that there is no limit."""
    fields = [field for name in filenames for field in _read_text(directory / name).split()]
    return [int(field) for field in fields if field.isdecimal()]


def _read_reclaimable_bytes(directory: Path) -> int:
    """Return the size of the inactive page cache, which counts as usage until it is evicted."""
    fields = _read_text(directory / "memory.stat").split()
    statistics = dict(zip(fields[::2], fields[1::2], strict=False))
    return int(statistics.get("total_inactive_file", statistics.get("inactive_file", 0)))


def _read_text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
