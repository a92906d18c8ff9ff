"""What surrounds every driver: reconnection, registration and discovery."""

import json
import os
import threading
import time
from itertools import islice
from unittest.mock import Mock

import numpy as np
import pytest
from hardware import import_realsense_sdk, is_running, read_first_frames
from server_fixtures import run_cli, wait_until

from rangesight.drivers import Frame, InputError
from rangesight.drivers.errors import UnavailableError
from rangesight.drivers.live import (
    DEVICES,
    ReconnectingCamera,
    discover_cameras,
    register_camera,
    usb,
)

EXTERNAL_DRIVER = """
import os
from itertools import count

import numpy as np
from rangesight.drivers import Frame
from rangesight.drivers.live import DeviceConfig, DeviceInfo


class Settings(DeviceConfig):
    distance_m: float = 1.0


def connect(settings, cleanup):
    for index in count():
        yield Frame(np.full((4, 6), settings.distance_m + index), name=str(os.getpid()))


def attached(settings):
    yield DeviceInfo("42", "Acme One")
"""


def test_reconnecting_camera_resumes_after_crash(fake_sdk):
    with ReconnectingCamera(fake_sdk.get_spec("swissranger")) as camera:
        before = camera.read_frame(60)
        fake_sdk.set_state("segfault")
        wait_until(lambda: "crashed" in (camera.problem or ""))
        with pytest.raises(UnavailableError, match="sent no frame in 0 s: the swissranger driver"):
            camera.read_frame(0)

        recovery_s = time.time()
        fake_sdk.set_state("ok")
        after = next(iter(camera))
        assert after.time_s > recovery_s and after.number > before.number
        assert camera.restart_count >= 1 and camera.problem is None
    assert not any(map(is_running, fake_sdk.pids))


def test_reconnecting_camera_ends_iteration_on_close(fake_sdk):
    fake_sdk.set_state("unplug")
    camera = ReconnectingCamera(fake_sdk.get_spec("swissranger"))
    threading.Thread(target=lambda: wait_until(lambda: camera.problem) and camera.close()).start()
    assert list(camera) == []
    assert "no SwissRanger is attached" in camera.problem


def test_watchdog_accepts_repeated_frames_without_valid_depth():
    process = Mock(receive=lambda _: Frame(np.zeros((4, 4), np.float32)))
    frames = DEVICES["kinect"].create_watchdog("").read_frames(process)
    assert len(list(islice(frames, 3))) == 3


@pytest.fixture
def external_driver(tmp_path, monkeypatch):
    (tmp_path / "acme_driver.py").write_text(EXTERNAL_DRIVER)
    monkeypatch.syspath_prepend(tmp_path)
    yield "acme_driver"
    DEVICES.pop("acme", None)


def test_registered_camera_streams_from_child_process(external_driver):
    register_camera("acme", external_driver, title="Acme")

    frames = read_first_frames("acme?distance_m=2", 2)

    assert [frame.depth_m[0, 0] for frame in frames] == [2, 3]
    assert frames[0].name != str(os.getpid())
    (report,) = discover_cameras(["acme"])
    assert [(camera.source, camera.model) for camera in report.cameras] == [("acme:42", "Acme One")]


@pytest.mark.parametrize(
    ("kind", "module", "cause"),
    [
        ("realsense", "acme_driver", "already registered"),
        ("push", "acme_driver", "already registered"),
        ("c", "acme_driver", "two or more"),
        ("acme", "__main__", "child process"),
        ("acme", "json", "does not define Settings, connect, attached"),
    ],
)
def test_register_camera_rejects_invalid_arguments(external_driver, kind, module, cause):
    with pytest.raises(InputError, match=cause):
        register_camera(kind, module)


@pytest.fixture
def add_usb_device(tmp_path, monkeypatch):
    """Return a function that lists a device in a fake sysfs and returns its directory."""
    monkeypatch.setattr(usb, "SYSFS", tmp_path / "sys")
    monkeypatch.setattr(usb, "DEV", tmp_path / "dev")

    def add_device(vendor, product, has_node=True):
        directory = usb.SYSFS / "1-2"
        directory.mkdir(parents=True)
        attributes = {"idVendor": vendor, "idProduct": product, "busnum": 1, "devnum": 7}
        for name, value in attributes.items():
            (directory / name).write_text(f"{value}\n")
        if has_node:
            (usb.DEV / "bus/usb/001").mkdir(parents=True)
            (usb.DEV / "bus/usb/001/007").touch()
        return directory

    return add_device


def test_devices_command_lists_cameras_and_problems(fake_sdk, tmp_path, add_usb_device):
    add_usb_device("1ad2", "0075", has_node=False)

    result = run_cli(
        "devices", fake_sdk.get_spec("k4a"), f"swissranger?library={tmp_path}/absent.so"
    )

    assert result.code == 0 and "  k4a:000222  k4a camera\n" in result.out
    for expected in ("plugged in, but", "install Mesa's own libmesasr", "001/007 is missing"):
        assert expected in result.out
    assert "the devices are swissranger, " in run_cli("devices", "webcam").err


def test_devices_command_prints_udev_rule(tmp_path, add_usb_device, monkeypatch):
    add_usb_device("1ad2", "0075")
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may open any file.

    report = json.loads(run_cli("devices", f"swissranger?library={tmp_path}/x.so", "--json").out)

    assert report["on_usb"] and report["cameras"] == []
    assert 'ATTR{idVendor}=="1ad2"' in report["problems"][1]


def test_realsense_diagnosis_covers_video_nodes(add_usb_device, monkeypatch):
    (add_usb_device("8086", "0b07") / "1-2:1.0/video4linux/video4").mkdir(parents=True)
    (problem,) = DEVICES["realsense"].list_access_errors()
    assert "video4 is missing" in problem and "c 81:* rw" in problem

    (usb.DEV / "video4").touch()
    assert DEVICES["realsense"].list_access_errors() == []

    monkeypatch.setattr(os, "access", lambda path, _: path.name != "video4")
    (problem,) = DEVICES["realsense"].list_access_errors()
    assert 'SUBSYSTEM=="video4linux", ATTRS{idVendor}=="8086"' in problem


@pytest.mark.parametrize("product", ["0b64", "0aa5"], ids=["L515", "SR300"])
def test_realsense_diagnosis_names_sdk_for_discontinued_camera(add_usb_device, product):
    import_realsense_sdk()
    add_usb_device("8086", product)
    (problem,) = DEVICES["realsense"].list_access_errors()
    assert "pip install 'pyrealsense2<2.55'" in problem


def test_k4a_diagnosis_names_missing_display(add_usb_device, monkeypatch):
    add_usb_device("045e", "097c")
    monkeypatch.delenv("DISPLAY", raising=False)
    assert "DISPLAY is not set" in DEVICES["k4a"].list_access_errors()[0]
    monkeypatch.setenv("DISPLAY", ":0")
    assert DEVICES["k4a"].list_access_errors() == []
