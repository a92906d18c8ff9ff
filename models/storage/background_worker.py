"""Run a job in the background after changes, debounced, and with a bounded fraction of the CPU."""

import logging
import threading
import time
from collections.abc import Callable

from ..progress import Progress

_DEBOUNCE_S = 0.5
_MAX_DELAY_S = 5.0
_COOLDOWN_FACTOR = 4
"""After a job it idles this many times as long, so steady teaching costs a fifth of a core."""

_log = logging.getLogger(__name__)


class _StoppedError(Exception):
    pass


class BackgroundWorker:
    """The job gets a progress callback, which ends it early once `stop` has been called."""

    def __init__(self, job: Callable[[Progress], None]) -> None:
        self._job = job
        self._requested, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="refit", daemon=True)
        self._thread.start()

    def request(self) -> None:
        self._requested.set()

    def stop(self) -> None:
        self._stopping.set()
        self._requested.set()
        self._thread.join(timeout=1.5)

    def _run(self) -> None:
        while self._requested.wait() and not self._stopping.is_set():
            deadline = time.monotonic() + _MAX_DELAY_S
            while self._requested.is_set() and time.monotonic() < deadline:
                self._requested.clear()
                if self._stopping.wait(_DEBOUNCE_S):
                    return
            start_s = time.thread_time()
            try:
                self._job(self._raise_if_stopping)
            except Exception:
                if self._stopping.is_set():
                    return
                _log.exception("Refitting failed; the previous fit stays in use")
            self._stopping.wait(_COOLDOWN_FACTOR * (time.thread_time() - start_s))

    def _raise_if_stopping(self, task: str, done: int, total: int) -> None:
        if self._stopping.is_set():
            raise _StoppedError
