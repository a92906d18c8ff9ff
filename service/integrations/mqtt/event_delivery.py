"""At-least-once delivery of a camera's events, across outages and restarts."""

import logging
from collections.abc import Callable

from ...cameras.worker import CameraWorker

log = logging.getLogger(__name__)

_CURSOR_NAME = "mqtt"


class EventDelivery:
    """Tracks which events of one camera were sent, and persists which were acknowledged."""

    def __init__(self, camera: CameraWorker) -> None:
        self.camera = camera
        self._last_sent = self._last_saved = camera.event_log.get_cursor(_CURSOR_NAME)
        self._last_acknowledged = self._last_sent
        self._in_flight: dict[int, int] = {}
        """Event numbers by MQTT packet id, oldest first."""
        self._acknowledged_ids: set[int] = set()

    def send_events(self, publish: Callable[[str], int | None]) -> None:
        """Pass each unsent event's JSON to `publish`: it returns a packet id, or None if full."""
        page = self.camera.event_log.read_after(self._last_sent)
        if page.gap:
            log.warning(
                "the event log has a gap after event %d, which MQTT subscribers will see",
                self._last_sent,
                extra={"camera": self.camera.name},
            )
        for event in page.events:
            if (packet_id := publish(event.model_dump_json())) is None:
                return
            self._in_flight[packet_id] = self._last_sent = event.number
        self._last_sent = page.last_event

    def acknowledge(self, packet_ids: set[int]) -> None:
        """Advance the stored cursor to just before the oldest unacknowledged event."""
        self._acknowledged_ids |= packet_ids & self._in_flight.keys()
        while (oldest_id := next(iter(self._in_flight), None)) in self._acknowledged_ids:
            self._acknowledged_ids.remove(oldest_id)
            self._last_acknowledged = self._in_flight.pop(oldest_id)
        if self._last_acknowledged != self._last_saved:
            self.camera.event_log.set_cursor(_CURSOR_NAME, self._last_acknowledged)
            self._last_saved = self._last_acknowledged
