"""Reloading the settings and attaching devices while the service runs."""

import signal
from contextlib import closing, contextmanager

import httpx
import pytest
from camera_fixtures import ConstantClassifier, push_frames, render_frame
from server_fixtures import create_taught_model, serve, serve_process, wait_until
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from rangesight.drivers import InputError
from rangesight.drivers.live import discover_cameras
from rangesight.models import Pipeline
from rangesight.service.api import configuration
from rangesight.service.cameras.manager import CameraManager
from rangesight.service.runtime.reconfiguration import Reconfigurator
from rangesight.service.settings import load_settings

PUSHED_A = '[cameras.a]\nsource = "push"\n'
PUSHED_B = '[cameras.b]\nsource = "push"\n'
ZONE = "zones.bin = { min_m = [-1, -1, 0], max_m = [1, 1, 2] }\n"
MQTT = '[mqtt]\nhost = "127.0.0.1"\n'


class Service:
    """The cameras of a settings file, with an output that only records its life cycle."""

    def __init__(self, directory, text):
        self.directory, self.output_calls = directory, []
        settings = self.load_text(text)
        self.cameras = CameraManager(Pipeline(ConstantClassifier()), settings.state_directory)
        self.reconfigurator = Reconfigurator(settings, self.cameras, {"mqtt": self.record_output})
        self.reconfigurator.apply_settings(settings)
        self.cameras.start()

    def load_text(self, text):
        (self.directory / "site.toml").write_text(f'model = "parts.rsm"\n{text}')
        return load_settings(self.directory / "site.toml")

    def reload_text(self, text):
        changes = self.reconfigurator.apply_settings(self.load_text(text))
        return {effect: keys for effect, keys in vars(changes).items() if keys}

    def show_cup(self, name):
        return push_frames(self.cameras[name], [render_frame(("cup", 0))] * 6)

    @contextmanager
    def record_output(self, settings, cameras):
        self.output_calls.append(f"start {settings.mqtt.topic}")
        yield
        self.output_calls.append(f"stop {settings.mqtt.topic}")

    def close(self):
        self.reconfigurator.close()


def test_reload_keeps_the_tracks_of_cameras_whose_source_is_unchanged(tmp_path):
    with closing(Service(tmp_path, PUSHED_A + PUSHED_B)) as service:
        removed = service.cameras["b"]
        service.show_cup("a"), service.show_cup("b")
        assert service.reload_text(PUSHED_A + PUSHED_B) == {}
        assert service.reload_text(f"port = 1\n{PUSHED_A}{ZONE}{PUSHED_B.replace('b', 'c')}") == {
            "added": ["cameras.c"],
            "changed": ["cameras.a"],
            "removed": ["cameras.b"],
            "restart_required": ["port"],
        }
        result = service.show_cup("a")
        assert (result.scene.frame.number, result.scene.objects[0].track) == (11, 1)
        assert result.scene.zones["bin"].total == 1
        assert service.show_cup("c").scene.objects
        assert removed.event_log.read_after(0).events[-1].kind == "left"


def test_reload_of_a_source_restarts_its_tracks_without_a_recount(tmp_path):
    with closing(Service(tmp_path, PUSHED_A + ZONE)) as service:
        service.show_cup("a")
        assert service.reload_text(f"{PUSHED_A}{ZONE}fx = 200\n") == {"changed": ["cameras.a"]}
        scene = service.show_cup("a").scene
        assert (scene.objects[0].track, scene.zones["bin"].total) == (2, 1)


def test_reload_adds_changes_and_removes_an_output(tmp_path):
    with closing(Service(tmp_path, "")) as service:
        assert service.reload_text(MQTT) == {"added": ["mqtt"]}
        assert service.reload_text(PUSHED_A + MQTT) == {"added": ["cameras.a"]}
        assert service.reload_text(f'{PUSHED_A}{MQTT}topic = "x"') == {"changed": ["mqtt"]}
        assert service.reload_text(PUSHED_A) == {"removed": ["mqtt"]}
    assert service.output_calls == ["start rangesight", "stop rangesight", "start x", "stop x"]


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('[cameras.c]\nsorce = "push"', "cameras.c.s"),
        ('[cameras.c]\nsource = "absent.rsr"', "cameras.c.source"),
        ('[cameras.c]\nsource = "push"\npose = "absent.json"', "cameras.c.pose"),
        ('[cameras.c]\nsource = "push"\nspeed = 2', "speed"),
        ('[cameras.damaged]\nsource = "push"', "damaged.db"),
    ],
)
def test_invalid_settings_change_nothing_and_name_the_key(tmp_path, text, key):
    with closing(Service(tmp_path, PUSHED_A + MQTT)) as service:
        (tmp_path / "parts.rsm.state" / "damaged.db").write_text("not a database" * 99)
        with pytest.raises(InputError, match=key):
            service.reload_text(PUSHED_B + text)
        assert [camera.name for camera in service.cameras if not camera.is_stopped] == ["a"]
        assert service.output_calls == ["start rangesight"]
        assert service.reload_text(PUSHED_A + PUSHED_B + MQTT) == {"added": ["cameras.b"]}


def test_process_reloads_on_sighup_and_on_request(tmp_path):
    config, log = tmp_path / "site.toml", tmp_path / "log"
    config.write_text("")
    with (
        serve_process(log, create_taught_model(tmp_path), "--config", config) as (process, url),
        httpx.Client(base_url=url, trust_env=False, timeout=60) as http,
    ):
        config.write_text("[cameras.a]\nsource = 1")
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: "cameras.a.source" in log.read_text())
        assert "cameras.a.source" in http.post("/v1/settings/reload").json()["detail"]
        config.write_text(PUSHED_A)
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: http.get("/v1/cameras/a").is_success)

        with connect(f"ws{url.removeprefix('http')}/v1/cameras/a/events", proxy=None) as socket:
            config.write_text("")
            assert http.post("/v1/settings/reload").json()["removed"] == ["cameras.a"]
            with pytest.raises(ConnectionClosedError, match="camera a was removed"):
                socket.recv(60)


def test_listed_device_is_attached_until_it_is_detached(fake_sdk, tmp_path, monkeypatch):
    library_spec = fake_sdk.get_spec("k4a")
    monkeypatch.setattr(configuration, "discover_cameras", lambda: discover_cameras([library_spec]))
    model = create_taught_model(tmp_path)
    with serve(model, cameras={"a": {"source": "push"}}) as server:
        source = server.http.get("/v1/devices").json()["devices"][0]["source"]

        def attach(name, source):
            return server.http.post("/v1/cameras", json={"name": name, "source": source})

        for unlisted in (str(tmp_path), "sim", library_spec):
            assert "is not a device" in attach("b", unlisted).json()["detail"]
        assert "already exists" in attach("a", source).json()["detail"]
        assert attach("b", source).json()["detachable"]
        assert "as camera b" in attach("c", source).json()["detail"]
        assert "in the settings" in server.http.delete("/v1/cameras/a").json()["detail"]
    with serve(model) as server:
        assert server.http.get("/v1/cameras/b").json()["source"] == source
        assert server.http.delete("/v1/cameras/b").status_code == 204
        assert server.http.post("/v1/settings/reload").json()["added"] == []
        assert server.http.get("/v1/cameras").json()["cameras"] == []
