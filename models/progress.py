"""The callback through which long operations report progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a task's name, the number of steps done and the total number."""


def ignore_progress(task: str, done: int, total: int) -> None:
    """Discard the report."""
