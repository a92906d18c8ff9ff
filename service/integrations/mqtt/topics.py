"""A camera's MQTT topics and payloads, including Home Assistant's discovery messages."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any, get_args
from urllib.parse import quote

from ....models.scene.tracking.events import EventKind
from ...cameras.worker import CameraWorker
from ...settings import MqttSettings


def build_retained_messages(
    settings: MqttSettings, camera: CameraWorker, client_id: str
) -> dict[str, str]:
    """Return, by topic, all that the broker should retain for `camera`."""
    root = get_camera_topic(settings, camera.name)
    result, zones = camera.latest, camera.tracking.counts
    objects = result.scene.objects if result else []
    labels = [tracked.recognition.label for tracked in objects if tracked.is_settled]
    state = {
        "state": camera.get_status().state,
        "objects": len(labels),
        "unknown": labels.count(None),
        "labels": Counter(sorted(label for label in labels if label is not None)),
    }
    messages: dict[str, Any] = {f"{root}/state": state}
    for zone, count in zones.items():
        totals = {"present": count.present, "total": count.total, "by_label": dict(count.by_label)}
        messages[f"{root}/zones/{_encode_topic_level(zone)}"] = totals
    if settings.discovery:
        messages = (
            _build_discovery_messages(settings, camera.name, root, list(zones), client_id)
            | messages
        )
    return {topic: json.dumps(payload) for topic, payload in messages.items()}


def _build_discovery_messages(
    settings: MqttSettings, camera: str, root: str, zones: list[str], client_id: str
) -> dict[str, Any]:
    """Describe a camera to Home Assistant as one device. No user's text enters a template."""
    device = _encode_identifier(f"{settings.topic} {camera}")

    def build_entity(
        platform: str, key: str, name: str, topic: str, value: str, **overrides: Any
    ) -> Any:
        config = {
            "name": name,
            "unique_id": f"{device}_{key}",
            "state_topic": f"{root}/{topic}",
            "value_template": "{{ " + value + " }}",
            "availability_topic": get_status_topic(settings),
            "device": {
                "identifiers": [device],
                "name": f"Rangesight {camera}",
                "serial_number": client_id,
            },
            "origin": {"name": "Rangesight"},
        }
        return f"{settings.discovery_topic}/{platform}/{device}/{key}/config", config | overrides

    streaming = "'ON' if value_json.state == 'streaming' else 'OFF'"
    labels = "(value_json.labels | join(', '))[:255]"
    event = "dict(value_json, event_type=value_json.kind) | to_json"
    measurement = {"state_class": "measurement"}
    entities = [
        build_entity(
            "binary_sensor", "up", "Camera", "state", streaming, device_class="connectivity"
        ),
        build_entity("sensor", "objects", "Objects", "state", "value_json.objects", **measurement),
        build_entity(
            "sensor", "unknown", "Unknown objects", "state", "value_json.unknown", **measurement
        ),
        build_entity("sensor", "labels", "In view", "state", labels),
        build_entity("event", "event", "Event", "events", event, event_types=get_args(EventKind)),
    ]
    for zone in zones:
        key, topic = _encode_identifier(zone), f"zones/{_encode_topic_level(zone)}"
        increasing = {"state_class": "total_increasing"}
        entities += [
            build_entity(
                "sensor", f"in_{key}", f"In {zone}", topic, "value_json.present", **measurement
            ),
            build_entity(
                "sensor", f"total_{key}", f"{zone} total", topic, "value_json.total", **increasing
            ),
        ]
    return dict(entities)


def list_entity_topics(topic: str, payload: bytes | bytearray, client_id: str) -> list[str]:
    """Return the retained topics of a discovery message's entity, if `client_id` published it."""
    with suppress(ValueError, KeyError, TypeError):  # Another program's message.
        config = json.loads(payload)
        if config["device"]["serial_number"] == client_id:
            return [topic] if "event_types" in config else [topic, config["state_topic"]]
    return []


def get_discovery_filter(settings: MqttSettings) -> str:
    return f"{settings.discovery_topic}/+/+/+/config"


def get_status_topic(settings: MqttSettings) -> str:
    return f"{settings.topic}/status"


def get_camera_topic(settings: MqttSettings, camera_name: str) -> str:
    return f"{settings.topic}/cameras/{_encode_topic_level(camera_name)}"


def _encode_topic_level(name: str) -> str:
    """Percent-encode a name, so that it is one level of a topic and never a wildcard."""
    return quote(name, safe="")


def _encode_identifier(name: str) -> str:
    """Encode `name` injectively in the characters that Home Assistant allows in an id."""
    return "".join(c if c.isascii() and c.isalnum() else f"-{ord(c):x}_" for c in name)
