"""Parallel execution for the lab, with progress and error context."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from ...drivers import InputError
from ..parallelism import map_parallel
from ..progress import Progress

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_with_progress(
    function: Callable[[_Item], _Result], items: Sequence[_Item], task: str, progress: Progress
) -> Iterator[_Result]:
    """Yield results in order, running only a little ahead so that memory stays bounded."""
    for done, result in enumerate(map_parallel(function, items), 1):
        progress(task, done, len(items))
        yield result


@contextmanager
def add_error_context(name: str) -> Generator[None]:
    """Prefix `name` to the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}") from error
