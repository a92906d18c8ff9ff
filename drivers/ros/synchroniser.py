"""Approximate time synchronisation of live depth and image messages."""

from collections import deque
from typing import NamedTuple

from ..time_sync import MAX_GAP_S
from .messages import Message, get_stamp_ns

_QUEUE_SIZE = 32
_SAME_EXPOSURE_S = 0.01
"""An image this close before a depth stamp, or after it, has no better successor."""
_MATCH_TIMEOUT_S = 0.1
"""How long depth waits for a closer image."""
_STALL_TIMEOUT_S = 0.5
"""How long depth waits for any image before the image topic counts as stalled."""


class _Entry(NamedTuple):
    stamp_s: float
    arrival_s: float
    message: Message


class Synchroniser:
    """Pairs the newest depth message with the image that is nearest by header stamp.

    While images arrive, depth whose image was lost is dropped, so that results do not alternate
    between colour and depth alone. If they stop, depth is passed on without an image.
    """

    def __init__(self) -> None:
        self._depths: deque[_Entry] = deque(maxlen=_QUEUE_SIZE)
        self._images: deque[_Entry] = deque(maxlen=_QUEUE_SIZE)
        self._waiting_since_s: float | None = None
        self._is_stalled = False

    def add_depth(self, message: Message, arrival_s: float) -> None:
        self._depths.append(_create_entry(message, arrival_s))
        if self._waiting_since_s is None:
            self._waiting_since_s = arrival_s

    def add_image(self, message: Message, arrival_s: float) -> None:
        self._images.append(_create_entry(message, arrival_s))

    def pop_pair(self, now_s: float, expects_image: bool) -> tuple[Message, Message | None] | None:
        """Return the newest complete pair and discard older depth; None if there is none yet."""
        if not self._depths or self._waiting_since_s is None:
            return None
        if not expects_image:
            return self._pop_depth(len(self._depths) - 1), None
        newest_first = list(enumerate(self._depths))[::-1]
        for index, depth in newest_first:
            if image := self._find_image(depth, now_s):
                self._is_stalled = False
                return self._pop_depth(index), image.message
        self._is_stalled |= now_s - self._waiting_since_s > _STALL_TIMEOUT_S
        for index, depth in newest_first:
            if self._is_stalled and now_s - depth.arrival_s > _MATCH_TIMEOUT_S:
                return self._pop_depth(index), None
        return None

    def _find_image(self, depth: _Entry, now_s: float) -> _Entry | None:
        image = min(self._images, key=lambda e: abs(e.stamp_s - depth.stamp_s), default=None)
        if image is None or abs(image.stamp_s - depth.stamp_s) > MAX_GAP_S:
            return None
        is_final = self._images[-1].stamp_s > depth.stamp_s - _SAME_EXPOSURE_S
        return image if is_final or now_s - depth.arrival_s > _MATCH_TIMEOUT_S else None

    def _pop_depth(self, index: int) -> Message:
        entries = [self._depths.popleft() for _ in range(index + 1)]
        self._waiting_since_s = self._depths[0].arrival_s if self._depths else None
        return entries[-1].message


def _create_entry(message: Message, arrival_s: float) -> _Entry:
    return _Entry(get_stamp_ns(message) / 10**9 or arrival_s, arrival_s, message)
