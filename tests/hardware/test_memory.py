import ctypes
from types import SimpleNamespace
from unittest import mock

import jax
import pytest

from jaxppo.hardware import memory

UNLIMITED_V1 = "9223372036854771712"


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/job/task", {"job/memory.max": "1000", "job/task/memory.max": "max"}),
        (
            "5:cpu,cpuacct:/other\n4:memory:/job/task\n0::/",
            {
                "memory/other/memory.limit_in_bytes": "5",
                "memory/job/memory.limit_in_bytes": "1000",
                "memory/job/task/memory.limit_in_bytes": UNLIMITED_V1,
            },
        ),
        ("4:memory:/docker/hidden", {"memory/memory.limit_in_bytes": "1000"}),
    ],
    ids=["version 2", "version 1", "version 1 in a container"],
)
def test_the_tightest_cgroup_limit_counts(own, files, tmp_path, monkeypatch):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.free_host_bytes() == 1000


def test_a_system_without_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "missing")
    assert memory.free_host_bytes() > 10**6


def gpu(process_index=0, **stats):
    return SimpleNamespace(
        platform="gpu", process_index=process_index, local_hardware_id=0, memory_stats=lambda: stats
    )


@pytest.fixture
def driver(monkeypatch):
    """NVIDIA's driver, for a card on which 10 bytes are free."""

    def report(free, total):
        free.contents.value = 10
        return 0

    cuda = mock.Mock()
    for function in (cuda.cuDeviceGet, cuda.cuDevicePrimaryCtxRetain, cuda.cuCtxPushCurrent_v2):
        function.return_value = 0
    cuda.cuMemGetInfo_v2 = report
    monkeypatch.setattr(ctypes, "CDLL", lambda name: cuda)
    return cuda


def test_a_cpu_uses_host_memory():
    assert memory.free_device_bytes(jax.devices("cpu")) is None


def test_the_fullest_local_device_sets_the_limit(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", mock.Mock(side_effect=OSError))
    cards = [gpu(bytes_limit=60, pool_bytes=60, bytes_in_use=used) for used in (5, 20)]
    assert memory.free_device_bytes([*cards, gpu(process_index=1)]) == 2 * 40


@pytest.mark.parametrize(
    ("stats", "free"),
    [
        ({"bytes_limit": 60, "pool_bytes": 8, "bytes_in_use": 5}, 13),
        ({"bytes_limit": 60, "pool_bytes": 60, "bytes_in_use": 5}, 55),
        ({}, 10),
    ],
    ids=["shared with another program", "preallocated", "an allocator with no statistics"],
)
def test_what_other_programs_hold_is_not_free(stats, free, driver):
    assert memory.free_device_bytes([gpu(**stats)]) == free
    driver.cuCtxPopCurrent_v2.assert_called_once()
    driver.cuDevicePrimaryCtxRelease_v2.assert_called_once()


def test_a_driver_that_fails_leaves_jaxs_own_figures(driver):
    driver.cuCtxPushCurrent_v2.return_value = 1
    assert memory.free_device_bytes([gpu(bytes_limit=60, pool_bytes=8, bytes_in_use=5)]) == 55
    driver.cuCtxPopCurrent_v2.assert_not_called()
    driver.cuDevicePrimaryCtxRelease_v2.assert_called_once()
