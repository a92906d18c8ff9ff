"""Pass a camera's results to its subscribers."""

import logging
from collections.abc import Callable

from .results import Result

log = logging.getLogger(__name__)

ResultListener = Callable[[Result], None]
"""Called on the camera's thread with every result, so it must not block."""


class ResultListeners:
    """A set of listeners. An exception in one does not affect the others. Thread-safe."""

    def __init__(self) -> None:
        self._listeners: dict[object, ResultListener] = {}

    def subscribe(self, listener: ResultListener) -> Callable[[], object]:
        """Pass every later result to `listener`; return the function that unsubscribes it."""
        key = object()
        self._listeners[key] = listener
        return lambda: self._listeners.pop(key, None)

    def publish_result(self, result: Result) -> None:
        for listener in self._listeners.copy().values():
            try:
                listener(result)
            except Exception:
                log.exception("a listener to camera %s failed", result.camera)
