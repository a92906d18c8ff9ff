"""Worker processes that fill Numba's cache on a first run."""

import os
import subprocess
import sys

import pytest
from hardware import is_running
from server_fixtures import wait_until

from rangesight.service import precompilation
from rangesight.service.precompilation import precompile_kernels


@pytest.fixture(autouse=True)
def first_run_on_two_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(precompilation, "get_core_count", lambda: 2)
    monkeypatch.setattr(precompilation, "_get_marker_path", lambda job: tmp_path / job)


def test_workers_run_once_until_the_code_is_newer_than_their_markers(tmp_path):
    with precompile_kernels() as workers:
        assert [worker.wait(timeout=300) for worker in workers] == [0, 0]
    with precompile_kernels() as workers:
        assert workers == []
    os.utime(tmp_path / "segmentation", (0, 0))
    with precompile_kernels() as workers:
        assert len(workers) == 1


def test_workers_end_with_the_block_even_if_it_raises():
    with pytest.raises(KeyboardInterrupt), precompile_kernels() as workers:
        raise KeyboardInterrupt
    assert len(workers) == 2
    assert all(worker.returncode for worker in workers)


def test_worker_exits_when_its_parent_is_killed(tmp_path):
    script = (
        "import sys; from rangesight.service.precompilation import _start_worker; "
        "worker = _start_worker('other', sys.argv[1]); print(worker.pid, flush=True); input()"
    )
    command, pipe = [sys.executable, "-c", script, tmp_path / "other"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as parent:
        worker_pid = int(parent.stdout.readline())
        parent.kill()
    wait_until(lambda: not is_running(worker_pid))
    assert not (tmp_path / "other").exists(), "the worker finished its job as an orphan"


def test_no_worker_starts_on_one_core(monkeypatch):
    monkeypatch.setattr(precompilation, "get_core_count", lambda: 1)
    with precompile_kernels() as workers:
        assert workers == []
