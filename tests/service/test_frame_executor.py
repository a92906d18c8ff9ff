import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rangesight.models.parallelism import LoadCounter, get_core_count
from rangesight.service.cameras.frame_executor import FrameExecutor

THREAD_COUNT = max(get_core_count(), 2)


def run_overlapping_jobs(executor, job_count, timeout_s):
    """Raise BrokenBarrierError unless all the jobs run at once."""
    barrier = threading.Barrier(job_count, timeout=timeout_s)
    with closing(executor), ThreadPoolExecutor(job_count) as cameras:
        return list(cameras.map(executor.run_job, [barrier.wait] * job_count))


def test_executor_runs_one_job_for_each_core_and_no_more():
    assert len(run_overlapping_jobs(FrameExecutor(LoadCounter()), THREAD_COUNT, 30)) == THREAD_COUNT
    with pytest.raises(threading.BrokenBarrierError):
        run_overlapping_jobs(FrameExecutor(LoadCounter()), THREAD_COUNT + 1, 0.2)


def test_executor_has_no_limit_when_another_host_classifies():
    assert len(run_overlapping_jobs(FrameExecutor(), THREAD_COUNT + 1, 30)) == THREAD_COUNT + 1
