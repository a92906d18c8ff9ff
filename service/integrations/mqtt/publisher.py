"""Publish the cameras' events and states to an MQTT broker."""

import hashlib
import logging
import socket
import ssl
import threading
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Self, TypeVar

from paho.mqtt.client import MQTT_ERR_QUEUE_SIZE, Client, ConnectFlags, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from ....drivers.errors import InputError, UnavailableError
from ...cameras.manager import CameraManager
from ...cameras.results import Result
from ...runtime.metrics import Metrics
from ...settings import MqttSettings, get_secret_value
from .event_delivery import EventDelivery
from .topics import (
    build_retained_messages,
    get_camera_topic,
    get_discovery_filter,
    get_status_topic,
    list_entity_topics,
)

log = logging.getLogger(__name__)

T = TypeVar("T")

_STATE_INTERVAL_S = 0.25
_MAX_UNACKNOWLEDGED_MESSAGES = 1000
_SHUTDOWN_TIMEOUT_S = 2
_KEEPALIVE_S = 20


class Publisher:
    """Reads each camera's event log on its own thread, so a camera never waits for the broker.

    `state_directory` identifies this service among those on the host, for its client id.
    """

    def __init__(
        self,
        settings: MqttSettings,
        cameras: CameraManager,
        metrics: Metrics,
        state_directory: Path,
    ) -> None:
        self._settings = settings
        self._cameras = cameras
        self._client_id = settings.client_id or _derive_client_id(state_directory)
        self._status_topic = get_status_topic(settings)
        self._deliveries: dict[str, EventDelivery] = {}
        self._retained: dict[str, str | None] = {}
        """What the broker holds, by topic; None where that is unknown."""
        # The client's network thread reports to the publishing thread through these three.
        self._has_reconnected = threading.Event()
        self._stale_topics: SimpleQueue[str] = SimpleQueue()
        self._acknowledged_ids: SimpleQueue[int] = SimpleQueue()
        self._problem: str | None = None
        self._is_stopping = False
        self._wakeup = threading.Event()
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)
        self._cleanup = ExitStack()
        self._client = self._create_client()
        self._connected_gauge = metrics.get_gauge(
            "mqtt_connected", "1 while the broker is connected."
        )

    def __enter__(self) -> Self:
        self._connected_gauge.set_function(self._client.is_connected)
        self._update_deliveries()
        settings = self._settings
        port = settings.port or (8883 if settings.tls else 1883)
        self._client.connect_async(settings.host, port, _KEEPALIVE_S)
        self._client.loop_start()
        self._cleanup.callback(self._cameras.subscribe(self._on_result))
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        self._is_stopping = True
        self._wakeup.set()
        self._thread.join()
        self._synchronise()
        if self._client.is_connected():
            # A clean disconnect discards the will. The broker acknowledges in order, so this
            # also waits for the last events.
            with suppress(RuntimeError, ValueError):
                offline = self._client.publish(self._status_topic, "offline", 1, retain=True)
                offline.wait_for_publish(_SHUTDOWN_TIMEOUT_S)
        self._client.disconnect()
        self._save_cursors()

    def _create_client(self) -> Client:
        settings = self._settings
        # With a stable id, the broker ends a half-open connection, and sends its will, before it
        # accepts the new one.
        client = Client(CallbackAPIVersion.VERSION2, self._client_id)
        client.will_set(self._status_topic, "offline", 1, retain=True)
        client.max_queued_messages_set(_MAX_UNACKNOWLEDGED_MESSAGES)
        client.reconnect_delay_set(1, 10)
        if settings.username:
            client.username_pw_set(settings.username, get_secret_value(settings.password) or None)
        if settings.tls:
            try:
                client.tls_set_context(ssl.create_default_context(cafile=settings.ca_certs))
            except ssl.SSLError as error:
                raise InputError(f"mqtt.ca_certs: not PEM certificates: {error}") from None
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: self._report("is unreachable, or its TLS fails")
        client.on_disconnect = lambda *_: self._on_disconnect()
        client.on_message = lambda _client, _data, message: self._on_message(message)
        client.on_publish = lambda _client, _data, mid, *_: self._acknowledged_ids.put(mid)
        return client

    def _on_connect(
        self, client: Client, data: object, flags: ConnectFlags, reason: ReasonCode, _: object
    ) -> None:
        if reason.is_failure:
            return self._report(f"refused the connection: {reason}")
        log.info("connected to the MQTT broker %s", self._settings.host)
        client.subscribe(self._status_topic)
        if self._settings.discovery:
            client.subscribe(get_discovery_filter(self._settings))
        self._problem = None
        self._has_reconnected.set()
        self._wakeup.set()

    def _on_disconnect(self) -> None:
        if not self._is_stopping and self._problem is None:
            self._report("has dropped the connection")

    def _on_message(self, message: MQTTMessage) -> None:
        if message.topic == self._status_topic:
            if message.payload != b"online":  # A late will, such as from a predecessor's host.
                self._stale_topics.put(message.topic)
        elif message.retain:  # It may describe a camera that was removed while we were stopped.
            for topic in list_entity_topics(message.topic, message.payload, self._client_id):
                self._stale_topics.put(topic)

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("the MQTT broker %s %s; retrying", self._settings.host, problem)
        self._problem = problem

    def _on_result(self, result: Result) -> None:
        if result.events:
            self._wakeup.set()

    def _run(self) -> None:
        while not self._is_stopping:
            self._wakeup.wait(_STATE_INTERVAL_S)
            self._wakeup.clear()
            self._synchronise()

    def _synchronise(self) -> None:
        try:
            self._save_cursors()
            self._update_deliveries()
            if self._client.is_connected():
                self._publish_retained_messages()
                for delivery in self._deliveries.values():
                    self._publish_events(delivery)
        except Exception:
            log.exception("publishing to MQTT failed")

    def _update_deliveries(self) -> None:
        """Follow the cameras that a reload has added, replaced or removed."""
        cameras = {camera.name: camera for camera in self._cameras}
        for name in self._deliveries.keys() - cameras.keys():
            self._publish_events(self._deliveries.pop(name))
        for name, camera in cameras.items():
            if name in self._deliveries:
                self._deliveries[name].camera = camera
            else:
                self._deliveries[name] = EventDelivery(camera)

    def _save_cursors(self) -> None:
        packet_ids = set(_drain_queue(self._acknowledged_ids))
        for delivery in self._deliveries.values():
            # On a full disk, a restart repeats events. It loses none.
            with suppress(UnavailableError):
                delivery.acknowledge(packet_ids)

    def _publish_retained_messages(self) -> None:
        if self._has_reconnected.is_set():  # The broker may have restarted without persistence.
            self._has_reconnected.clear()
            self._retained = dict.fromkeys(self._retained)
        self._retained |= dict.fromkeys(_drain_queue(self._stale_topics))
        expected = {self._status_topic: "online"}
        for delivery in self._deliveries.values():
            expected |= build_retained_messages(self._settings, delivery.camera, self._client_id)
        for topic in self._retained.keys() - expected.keys():
            if self._publish(topic, "", retain=True):
                del self._retained[topic]
        for topic, payload in expected.items():
            if self._retained.get(topic) != payload and self._publish(topic, payload, retain=True):
                self._retained[topic] = payload

    def _publish_events(self, delivery: EventDelivery) -> None:
        topic = f"{get_camera_topic(self._settings, delivery.camera.name)}/events"
        with suppress(UnavailableError):  # A reload has closed this camera's event log.
            delivery.send_events(partial(self._publish, topic))

    def _publish(self, topic: str, payload: str, retain: bool = False) -> int | None:
        """Queue a QoS 1 message and return its packet id, from 1; None if the queue is full."""
        info = self._client.publish(topic, payload, 1, retain)
        return None if info.rc == MQTT_ERR_QUEUE_SIZE else info.mid


def _derive_client_id(state_directory: Path) -> str:
    """Return 23 letters and digits, the longest id that every broker must accept."""
    identity = f"{socket.gethostname()} {state_directory.resolve().as_uri()}"
    return f"rangesight{hashlib.sha256(identity.encode()).hexdigest()}"[:23]


def _drain_queue(queue: SimpleQueue[T]) -> list[T]:
    return [queue.get() for _ in range(queue.qsize())]
