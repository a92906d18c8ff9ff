"""The `ros2:` source, against a Fast DDS peer."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
from bags import BagWriter
from files import encode_image, get_depth_mm, make_colour, make_depth_mm
from hardware import read_first_frames
from ros2_fixtures import Ros2Peer, isolate_network
from server_fixtures import run_cli, wait_until

from rangesight.drivers import InputError, Lens
from rangesight.drivers.live import DEVICES, ReconnectingCamera
from rangesight.drivers.ros.synchroniser import Synchroniser
from rangesight.drivers.sources import SourceOptions, open_source

DEPTH, COLOUR = make_depth_mm(), make_colour()
LENS = Lens(20, 20, 7.5, 5.5)


@pytest.fixture
def network(monkeypatch):
    with isolate_network(monkeypatch):
        yield


def test_source_registers_vga_colour_through_tf_static(network):
    bag, shape, lens = BagWriter("db3"), (480, 640), Lens(500, 500, 319.5, 239.5)
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    bag.add_image(
        "/cam/depth/image_rect_raw", np.full(shape, 8000, np.uint16), "16UC1", time_s=7.25
    )
    bag.add_image("/cam/color/image_raw", image, "rgb8", "colour", time_s=7.26)
    bag.add_image("/rear/color/image_raw", COLOUR, "rgb8", time_s=7.25)
    bag.add_camera_info("/cam/depth/camera_info", lens, shape)
    bag.add_camera_info("/cam/color/camera_info", lens, shape, "colour")
    bag.add_static_transform("depth", "colour", (-0.08, 0, 0))

    with Ros2Peer(bag):
        frames = read_first_frames("ros2:/cam/depth/image_rect_raw", 3)

    for frame in frames:
        assert np.allclose(frame.depth_m, 8) and frame.lens == lens
        assert (frame.frame_id, frame.stamp_ns) == ("depth", 7_250_000_000)
        assert abs(frame.time_s - time.time()) < 60
        # At 8 m, 80 mm between the lenses is 5 pixels.
        np.testing.assert_allclose(frame.image[:, :-5], image[:, 5:], atol=1)


def test_source_reads_compressed_transports_and_survives_publisher_restart(network):
    bag = BagWriter("db3")
    depth_png = bytes(12) + encode_image(DEPTH)
    bag.add_compressed_image(
        "/cam/depth/image/compressedDepth", depth_png, "16UC1; compressedDepth png"
    )
    bag.add_compressed_image(
        "/other/image/compressed", encode_image(COLOUR), "rgb8; png compressed bgr8"
    )
    bag.add_camera_info("/cam/depth/camera_info", LENS, DEPTH.shape)
    options = SourceOptions(image_topic="/other/image")

    with ReconnectingCamera("ros2:cam/depth/image?timeout_s=1.5", options) as camera:
        with Ros2Peer(bag):
            frame = camera.read_frame(60)
            np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)
            np.testing.assert_array_equal(frame.image, COLOUR)

            recalibrated = BagWriter("db3")
            recalibrated.add_camera_info("/cam/depth/camera_info", Lens(30, 30, 7, 5), DEPTH.shape)
            bag.messages = bag.messages[:2] + recalibrated.messages
            wait_until(lambda: camera.read_frame(60).lens.fx == 30)
        wait_until(lambda: camera.problem)
        with Ros2Peer(bag):
            assert camera.read_frame(60).lens.fx == 30


def test_commands_list_depth_topics(network):
    bag = BagWriter("db3")
    bag.add_image("/cam/aligned_depth_to_color/image_raw", DEPTH, "16UC1")
    bag.add_image("/cam/rgb_to_depth/image_raw", COLOUR, "rgb8")
    with Ros2Peer(bag):
        listed, mistyped = run_cli("devices", "ros2"), run_cli("inspect", "ros2:/cam/dpeth")
    assert listed.out.split()[4::5] == ["ros2:/cam/aligned_depth_to_color/image_raw"]
    assert "nothing publishes /cam/dpeth in ROS 2 domain 0" in mistyped.err
    assert "the depth topics are: /cam/aligned_depth_to_color/image_raw" in mistyped.err


def test_default_discovery_joins_no_dds_domain(monkeypatch):
    queried = []
    monkeypatch.setattr(type(DEVICES["ros2"]), "find", lambda d, _: queried.append(d.kind) or [])
    run_cli("devices")
    assert "realsense" in queried and "ros2" not in queried


@pytest.mark.parametrize("spec", ["ros2:/cam/depth image", "ros2:/depth?domain=233"])
def test_open_source_rejects_invalid_ros2_address(spec):
    with pytest.raises(InputError, match="ros2 "):
        open_source(spec)


def create_message(stamp_ms):
    stamp = SimpleNamespace(sec=1, nanosec=stamp_ms * 10**6)
    return SimpleNamespace(header=SimpleNamespace(stamp=stamp), stamp_ms=stamp_ms)


def synchronise(depth_stamps_ms, image_stamps_ms, image_delay_ms):
    """Return the stamps of the pairs from one second of messages, polled every millisecond."""
    synchroniser, pairs = Synchroniser(), []
    for now_ms in range(1000):
        if now_ms in depth_stamps_ms:
            synchroniser.add_depth(create_message(now_ms), now_ms / 1000)
        if now_ms - image_delay_ms in image_stamps_ms:
            synchroniser.add_image(create_message(now_ms - image_delay_ms), now_ms / 1000)
        if pair := synchroniser.pop_pair(now_ms / 1000, expects_image=True):
            pairs.append(tuple(message and message.stamp_ms for message in pair))
    return pairs


def test_synchroniser_waits_for_late_image():
    assert synchronise([0, 33, 66], [2, 35, 68], 40) == [(0, 2), (33, 35), (66, 68)]


def test_synchroniser_drops_depth_whose_image_is_lost():
    assert synchronise([0, 100, 200], [0, 200], 5) == [(0, 0), (200, 200)]


def test_synchroniser_passes_depth_alone_while_images_are_stalled():
    pairs = synchronise(range(0, 1000, 100), [0, 900], 5)
    assert pairs == [(0, 0), (500, None), (600, None), (700, None), (800, None), (900, 900)]
