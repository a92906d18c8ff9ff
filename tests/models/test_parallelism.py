"""Core counts, load counting, and the host program's thread settings."""

import os

import cv2
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from rangesight.drivers import sim
from rangesight.models import Model, parallelism


@pytest.mark.parametrize(
    ("files", "expected_count"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "5000 100000"}, 1),
        ({"cpu.max": "6400000 100000"}, 8),
        ({"slice/cpu.max": "300000 100000", "slice/unit/cpu.max": "max 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_get_core_count_respects_cgroup_quota(files, expected_count, tmp_path, monkeypatch):
    for name, text in {**files, "membership": "0::/slice/unit"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(parallelism, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(parallelism, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert parallelism.get_core_count() == expected_count


def test_load_counter_is_exclusive_only_without_other_jobs():
    counter = parallelism.LoadCounter()

    def is_job_exclusive(_=None):
        with counter.track_job() as is_exclusive:
            return is_exclusive

    with counter.track_job():
        assert is_job_exclusive(), "a nested job is part of this one"
        assert list(parallelism.map_parallel(is_job_exclusive, [0])) == [False]
    assert list(parallelism.map_parallel(is_job_exclusive, [0])) == [True]


def test_model_leaves_host_thread_settings_unchanged(tmp_path):
    original_count = cv2.getNumThreads()
    cv2.setNumThreads(3)
    try:
        with threadpool_limits(2, user_api="blas"):
            expected = threadpool_info()
            with Model.open(tmp_path / "model.rsm", "geometry", create=True) as model:
                model.teach("cup", sim.view("cup", 0, 0, masks=True))
            assert all(pool in threadpool_info() for pool in expected)
        assert cv2.getNumThreads() == 3
    finally:
        cv2.setNumThreads(original_count)
