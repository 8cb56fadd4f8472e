import os
from types import SimpleNamespace

import pytest

from fedmask.common import resources
from fedmask.common.resources import get_available_memory_bytes, get_cpu_count

V2 = "0::/system.slice/site.service\n"
V1 = "4:memory:/docker/abc\n1:cpu,cpuacct:/docker/abc\n0::/\n"
SERVICE = "system.slice/site.service"


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """A function that writes the cgroup files of a host with 8 usable CPUs and 1,000 bytes."""
    monkeypatch.setattr(resources, "PROCESS_CGROUP_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write_files


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cgroup": V2, f"{SERVICE}/cpu.max": "max 100000\n"}, 8),
        ({"cgroup": V2, f"{SERVICE}/cpu.max": "250000 100000\n"}, 3),
        ({"cgroup": V2, f"{SERVICE}/cpu.max": "1600000 100000\n"}, 8),
        ({"cgroup": V2, f"{SERVICE}/cpu.max": "400 100", "system.slice/cpu.max": "20 100"}, 1),
        ({"cgroup": V1, "cpu/cpu.cfs_quota_us": "200\n", "cpu/cpu.cfs_period_us": "100\n"}, 2),
        ({"cgroup": V1, "cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100\n"}, 8),
    ],
)
def test_cpu_count_is_the_lowest_limit(write_cgroups, files, expected):
    write_cgroups(files)
    assert get_cpu_count() == expected


def test_cpu_count_without_affinity_support(write_cgroups, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    assert get_cpu_count() == 64


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"memory.max": "max\n", "memory.current": "300\n"}, 1000),
        ({"memory.max": "5000\n", "memory.current": "300\n"}, 1000),
        ({f"{SERVICE}/memory.max": "500\n", f"{SERVICE}/memory.current": "300\n"}, 200),
        ({"memory.max": "500", "memory.high": "200", "memory.current": "300"}, 0),
        ({"memory.max": "500", "memory.current": "300", "memory.stat": "inactive_file 50\n"}, 250),
        (
            {
                "cgroup": V1,
                "memory/memory.limit_in_bytes": "500\n",
                "memory/memory.usage_in_bytes": "300\n",
                "memory/memory.stat": "inactive_file 10\ntotal_inactive_file 70\n",
            },
            270,
        ),
    ],
)
def test_available_memory_is_the_lowest_remainder(write_cgroups, files, expected):
    write_cgroups({"cgroup": V2} | files)
    assert get_available_memory_bytes() == expected
