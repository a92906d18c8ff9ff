"""Events and states through a real mosquitto, which these tests start on loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import httpx
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.publish import single
from requirements import require_or_skip
from server_fixtures import (
    create_taught_model,
    find_free_port,
    serve,
    serve_process,
    sum_metric,
    wait_until,
)
from websockets.sync.client import connect

from rangesight.drivers import message, sim

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
STATUS_TOPIC = "rangesight/status"
ZONE = "in/# +{{ü}}"
UNBOUNDED_VOLUME = {"min_m": [-9, -9, 0], "max_m": [9, 9, 9]}
CUP = sim.render([sim.Placed(sim.instance("cup", 0))]).frame


class Broker:
    """mosquitto, with a subscriber whose session outlasts a restart."""

    def __init__(self, directory):
        require_or_skip(MOSQUITTO, "needs mosquitto")
        self.port = find_free_port()
        self.settings = {"host": "127.0.0.1", "port": self.port}
        self.messages = []
        self._directory = directory
        self._process = None

    def start(self, anonymous=True):
        config = self._directory / "mosquitto.conf"
        config.write_text(
            f"listener {self.port} 127.0.0.1\nallow_anonymous {str(anonymous).lower()}\n"
            f"user root\npersistence true\npersistence_location {self._directory}/\nlog_dest none\n"
        )
        self._process = subprocess.Popen([MOSQUITTO, "-c", config])
        wait_until(self._is_listening)

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()

    @contextmanager
    def subscribe_to_all(self):
        client = Client(CallbackAPIVersion.VERSION2, "listener", clean_session=False)
        subscribed = []
        client.on_message = lambda _, __, received: self.messages.append(
            (received.topic, received.payload.decode())
        )
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.reconnect_delay_set(0.1, 0.1)
        client.connect("127.0.0.1", self.port)
        client.subscribe("#", qos=1)
        client.loop_start()
        try:
            wait_until(lambda: subscribed)
            yield
        finally:
            client.disconnect()
            client.loop_stop()

    def get_payload(self, topic):
        return dict(self.messages).get(topic)

    def list_events(self):
        return [json.loads(text) for topic, text in self.messages if topic.endswith("/a/events")]

    def publish_retained(self, topic, payload):
        single(topic, payload, qos=1, retain=True, hostname="127.0.0.1", port=self.port)

    def _is_listening(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


@pytest.fixture
def broker(tmp_path):
    broker = Broker(tmp_path)
    yield broker
    broker.stop()


def push_until_event(server, sender):
    """Push frames until the camera has emitted an event, and return its events so far."""

    def has_appeared():
        sender.send(message.encode(CUP))
        sender.recv()
        return server.http.get("/v1/cameras/a/events").json()["events"]

    return wait_until(has_appeared)


def test_publisher_sends_events_states_and_discovery(broker, tmp_path):
    broker.start()
    cameras = {"a": {"source": "sim", "zones": {ZONE: UNBOUNDED_VOLUME}}}
    zone_topic = "rangesight/cameras/a/zones/in%2F%23%20%2B%7B%7B%C3%BC%7D%7D"
    with broker.subscribe_to_all():
        with serve(create_taught_model(tmp_path), cameras=cameras, mqtt=broker.settings) as server:
            wait_until(lambda: json.loads(broker.get_payload(zone_topic) or "{}").get("present"))
            wait_until(
                lambda: json.loads(broker.get_payload("rangesight/cameras/a/state"))["objects"]
            )
            assert broker.get_payload(STATUS_TOPIC) == "online"
            wait_until(broker.list_events)
            messages = dict(broker.messages)

            page = server.http.get("/metrics").text
            assert sum_metric(page, "rangesight_mqtt_connected") == 1
            assert sum_metric(page, "rangesight_camera_up", camera="a") == 1
            assert sum_metric(page, "rangesight_camera_frames_total", camera="a") > 0
            assert sum_metric(page, "rangesight_camera_frame_age_seconds", camera="a") > 0
            assert sum_metric(page, "rangesight_stage_seconds_count", camera="a", stage="find") > 0
            assert sum_metric(page, "rangesight_events_total", kind="appeared") > 0

            server.http.put("/v1/cameras/a/layout", json={}).raise_for_status()
            wait_until(lambda: broker.get_payload(zone_topic) == "")
        wait_until(lambda: broker.get_payload(STATUS_TOPIC) == "offline")

    events = broker.list_events()
    assert [event["number"] for event in events] == list(range(1, len(events) + 1))
    tracks = {
        kind: {e["track"] for e in events if e["kind"] == kind} for kind in ("appeared", "left")
    }
    assert tracks["appeared"] == tracks["left"]

    configs = {
        topic: json.loads(text) for topic, text in messages.items() if topic.endswith("config")
    }
    assert len({config["unique_id"] for config in configs.values()}) == len(configs) == 7
    assert {"Camera", "Objects", "In view"} < {config["name"] for config in configs.values()}
    for topic, config in configs.items():
        assert re.fullmatch(r"homeassistant/\w+/[\w-]+/[\w-]+/config", topic, re.ASCII)
        assert messages[config["availability_topic"]] == "online"
        fields = re.findall(r"value_json\.(\w+)", config["value_template"])
        assert set(fields) <= json.loads(messages[config["state_topic"]]).keys()
        assert (broker.get_payload(topic) == "") == (ZONE in config["name"])


def test_publisher_delivers_events_after_broker_outage(broker, tmp_path):
    broker.start()
    cameras = {"a": {"source": "push"}}
    with (
        broker.subscribe_to_all(),
        serve(tmp_path / "new", cameras=cameras, mqtt=broker.settings) as server,
        connect(f"{server.ws_url}/v1/cameras/a/frames") as sender,
    ):
        wait_until(lambda: broker.get_payload(STATUS_TOPIC))
        broker.stop()
        pending_events = push_until_event(server, sender)
        assert not broker.list_events()
        broker.start()
        wait_until(lambda: broker.list_events()[: len(pending_events)] == pending_events)


def test_unresponsive_broker_does_not_block_cameras(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        mqtt = {"host": "127.0.0.1", "port": unresponsive_server.getsockname()[1]}
        with (
            serve(tmp_path / "new", cameras={"a": {"source": "push"}}, mqtt=mqtt) as server,
            connect(f"{server.ws_url}/v1/cameras/a/frames") as sender,
        ):
            assert push_until_event(server, sender)[0]["kind"] == "appeared"
            assert sum_metric(server.http.get("/metrics").text, "rangesight_mqtt_connected") == 0


def test_refused_connection_is_logged_with_reason(broker, tmp_path, caplog):
    broker.start(anonymous=False)
    with serve(tmp_path / "new", mqtt=broker.settings | {"username": "me", "password": "hush"}):
        wait_until(lambda: "Not authorized" in caplog.text)


def test_broker_publishes_will_when_service_is_killed(broker, tmp_path):
    broker.start()
    config = tmp_path / "site.toml"
    config.write_text(
        f"model = 'new'\nchannels = 'paper'\n"
        f"[mqtt]\nhost = '127.0.0.1'\nport = {broker.port}\ntopic = 'site/line 1'\n"
    )
    with (
        broker.subscribe_to_all(),
        serve_process(tmp_path / "log", "--config", config) as (process, _),
    ):
        wait_until(lambda: broker.get_payload("site/line 1/status") == "online")
        process.kill()
        wait_until(lambda: broker.get_payload("site/line 1/status") == "offline")


def test_unsent_events_are_delivered_once_after_restart(broker, tmp_path):
    settings = {"cameras": {"a": {"source": "push"}}, "mqtt": broker.settings}
    with (
        serve(tmp_path / "new", **settings) as server,
        connect(f"{server.ws_url}/v1/cameras/a/frames") as sender,
    ):
        pending_events = push_until_event(server, sender)

    broker.start()
    with broker.subscribe_to_all():
        for _ in range(2):
            with serve(tmp_path / "new", **settings) as server:
                wait_until(lambda: broker.get_payload(STATUS_TOPIC) == "online")
                wait_until(broker.list_events)
            wait_until(lambda: broker.get_payload(STATUS_TOPIC) == "offline")

    numbers = [event["number"] for event in broker.list_events()]
    assert broker.list_events()[: len(pending_events)] == pending_events
    assert numbers == sorted(set(numbers))


@contextmanager
def proxy_connections(port):
    """Forward a loopback port to `port`. Yield it, and each connection's two sockets."""
    connections = []

    def forward(source, target):
        with suppress(OSError):
            while data := source.recv(4096):
                target.sendall(data)

    def accept_connections():
        with suppress(OSError):
            while True:
                pair = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                connections.append(pair)
                for sockets in (pair, pair[::-1]):
                    threading.Thread(target=forward, args=sockets, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept_connections, daemon=True).start()
        yield listener.getsockname()[1], connections
        listener.shutdown(socket.SHUT_RDWR)
    for pair in connections:
        for connection in pair:
            connection.close()


def test_reconnection_replaces_half_open_connection(broker, tmp_path):
    broker.start()
    with (
        broker.subscribe_to_all(),
        proxy_connections(broker.port) as (port, connections),
        serve(tmp_path / "new", mqtt={"host": "127.0.0.1", "port": port}),
    ):
        wait_until(lambda: broker.get_payload(STATUS_TOPIC) == "online")
        connections[0][0].shutdown(socket.SHUT_RDWR)  # The broker's side stays open.

        # Without a takeover by client id, the will would follow only the keepalive timeout.
        wait_until(lambda: (STATUS_TOPIC, "offline") in broker.messages, 20)
        wait_until(lambda: broker.get_payload(STATUS_TOPIC) == "online")
        assert len(connections) == 2


def test_status_is_restored_after_late_will(broker, tmp_path):
    broker.start()
    with broker.subscribe_to_all(), serve(tmp_path / "new", mqtt=broker.settings):
        wait_until(lambda: broker.get_payload(STATUS_TOPIC) == "online")
        broker.publish_retained(STATUS_TOPIC, "offline")
        wait_until(lambda: (STATUS_TOPIC, "offline") in broker.messages)
        wait_until(lambda: broker.get_payload(STATUS_TOPIC) == "online")


def list_retained_topics(broker, camera_name):
    pattern = rf"/cameras/{camera_name}/state|-20_{camera_name}/"
    return [t for t, payload in dict(broker.messages).items() if payload and re.search(pattern, t)]


def test_camera_removed_while_stopped_loses_its_entities(broker, tmp_path):
    broker.start()
    foreign_topic = "homeassistant/sensor/kitchen/lamp/config"
    push = {"source": "push"}
    with (
        broker.subscribe_to_all(),
        serve(tmp_path / "other", cameras={"c": push}, mqtt=broker.settings),
    ):
        broker.publish_retained(foreign_topic, "[1]")
        with serve(tmp_path / "new", cameras={"a": push, "b": push}, mqtt=broker.settings):
            wait_until(lambda: len(list_retained_topics(broker, "b")) == 6)
        with serve(tmp_path / "new", cameras={"a": push}, mqtt=broker.settings):
            wait_until(lambda: not list_retained_topics(broker, "b"))
        assert [len(list_retained_topics(broker, name)) for name in "ac"] == [6, 6]
        assert broker.get_payload(foreign_topic) == "[1]"


def test_camera_removed_by_reload_loses_its_entities(broker, tmp_path):
    broker.start()
    config = tmp_path / "site.toml"
    common = "model = 'new'\nchannels = 'paper'\n[cameras.b]\nsource = 'push'\n"
    common += f"[mqtt]\nhost = '127.0.0.1'\nport = {broker.port}\n"
    config.write_text(f"{common}[cameras.a]\nsource = 'sim'\n")
    with broker.subscribe_to_all(), serve_process(tmp_path / "log", "--config", config) as (_, url):
        wait_until(broker.list_events)
        assert len(list_retained_topics(broker, "a")) == 6

        config.write_text(common)
        httpx.post(f"{url}/v1/settings/reload", timeout=60, trust_env=False).raise_for_status()

        wait_until(lambda: not list_retained_topics(broker, "a"))
        assert len(list_retained_topics(broker, "b")) == 6
        wait_until(lambda: broker.list_events()[-1]["kind"] == "left")
