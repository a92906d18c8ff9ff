"""The shared Numba decorators."""

import sys
import threading
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from numba.core.errors import NumbaError

from rangesight.drivers.jit import jit_kernel

SOURCE = """
from rangesight.drivers.jit import jit_inline, jit_kernel

@jit_inline
def square(value):
    return value * value

@jit_kernel
def fill_squares(values):
    for index in range(len(values)):
        values[index] = square(index)
"""


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """Return a new module, whose kernel is in no cache."""
    path = tmp_path / "new_kernels.py"
    path.write_text(SOURCE)
    spec = spec_from_file_location(path.stem, path)
    module = module_from_spec(spec)
    monkeypatch.setitem(sys.modules, path.stem, module)
    spec.loader.exec_module(module)
    return module


def get_lock_path(kernel):
    return Path(kernel.stats.cache_path, "new_kernels.fill_squares.lock")


def test_kernel_waits_while_its_lock_is_held(kernels):
    values = np.zeros(3)
    caller = threading.Thread(target=kernels.fill_squares, args=(values,))
    with FileLock(get_lock_path(kernels.fill_squares)):
        caller.start()
        caller.join(1)
        assert not kernels.fill_squares.stats.cache_misses
    caller.join()
    assert values.tolist() == [0, 1, 4]


def test_kernel_compiles_when_its_lock_file_cannot_be_opened(kernels):
    get_lock_path(kernels.fill_squares).mkdir()
    kernels.fill_squares(values := np.zeros(3))
    assert values.tolist() == [0, 1, 4]


def test_kernel_that_allocates_fails_to_compile():
    with pytest.raises(NumbaError):
        jit_kernel(lambda size: np.zeros(size).size)(3)
