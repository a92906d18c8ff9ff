"""Each driver's real bindings, against its real SDK where there is one and a fake otherwise."""

import ctypes.util
import shutil
import time
from contextlib import ExitStack

import numpy as np
import pytest
from hardware import (
    add_realsense_stream,
    import_realsense_sdk,
    read_first_frames,
    record_realsense,
    render_swissranger_blocks,
    use_fakenect,
)
from requirements import get_dataset_path, require_or_skip

from rangesight.drivers import InputError
from rangesight.drivers.errors import UnavailableError
from rangesight.drivers.live import DEVICES, openni, realsense, realsense_profiles, split_spec
from rangesight.drivers.sources import open_source


def get_median_depth_m(frame):
    return float(np.median(frame.depth_m[frame.depth_m > 0]))


def list_addresses(spec):
    kind, address = split_spec(spec)
    return [camera.address for camera in DEVICES[kind].find(address)]


def test_swissranger_gives_the_factory_points_in_optical_axes(fake_sdk):
    x, y, z, amplitude, confidence = first = render_swissranger_blocks(0)
    z[5, 5], amplitude[6, 6], confidence[7, 7] = 0, 0xFFF0, 100
    fake_sdk.record_swissranger([first, render_swissranger_blocks(1)])

    frame, second = read_first_frames(fake_sdk.get_spec("swissranger"), 2)

    np.testing.assert_array_equal(frame.depth_m, z)
    points = frame.lens.rays(frame.shape) * frame.depth_m[..., None]
    np.testing.assert_allclose(points[z > 0], np.dstack([-x, -y])[z > 0], atol=1e-5)
    np.testing.assert_array_equal(frame.image, amplitude)
    assert frame.image_kind == "amplitude"
    assert np.argwhere(frame.unreliable).tolist() == [[6, 6], [7, 7]]
    assert time.time() - 60 < frame.time_s < second.time_s <= time.time()
    assert fake_sdk.calls[:3] == ["usb 0", "timeout 3000", "mode 911"]
    assert set(fake_sdk.calls[3:]) <= {"close"}, "omitted settings must not be written"


def test_swissranger_serves_real_recorded_frames(fake_sdk):
    files = sorted(get_dataset_path("recordings/swissranger_dat/Y1").glob("*.dat"))[:2]
    blocks = [np.loadtxt(file, comments="%")[:720].reshape(5, 144, 176) for file in files]
    fake_sdk.record_swissranger([(x, y, z, a, c * 0x2000) for z, x, y, a, c in blocks])

    frame = read_first_frames(fake_sdk.get_spec("swissranger"), 1)[0]

    assert get_median_depth_m(frame) == pytest.approx(2.3986, abs=1e-4)
    (recorded,) = read_first_frames(files[0], 1)
    np.testing.assert_array_equal(frame.unreliable, recorded.unreliable)
    assert frame.lens.fx == pytest.approx(recorded.lens.fx, rel=0.01)


@pytest.mark.parametrize(
    ("camera", "settings", "calls"),
    [
        (
            "127.0.0.1",
            {"integration_ms": 3, "modulation_mhz": 29, "min_amplitude": 40},
            {"eth 127.0.0.1", "frequency 8", "auto 255 0 0 0", "integration 27", "threshold 40"},
        ),
        ("00-00-40-00-01-2F", {"auto_exposure": "on"}, {"usb 4000012f", "auto 1 150 5 70"}),
    ],
)
def test_swissranger_settings_reach_the_library(fake_sdk, camera, settings, calls):
    read_first_frames(fake_sdk.get_spec("swissranger", camera, **settings), 1)
    assert calls <= set(fake_sdk.calls)


def test_k4a_registers_colour_and_releases_buffers(fake_sdk):
    frames = read_first_frames(fake_sdk.get_spec("k4a", "000222", mode="narrow-binned"), 20)

    frame = frames[0]
    assert (len(frames), frame.shape, get_median_depth_m(frame)) == (
        20,
        (288, 320),
        pytest.approx(1.5),
    )
    assert (frame.lens.fx, frame.lens.cx, frame.lens.cy) == (256, 159.5, 165.5)
    # The colour lens is 3 cm to the right: at 1.5 m its middle is 5.1 depth pixels past ours.
    assert frame.image[150, 163].tolist() == [255, 0, 0]
    assert frame.image[150, 166].tolist() == [0, 0, 255]
    assert frame.coverage[150, 160] and not frame.coverage[2, 160]
    assert fake_sdk.calls[:2] == ["close 0", "start 1 format 3 colour 1 depth 1 fps 2"]


def test_k4a_gives_infrared_at_the_rate_that_its_mode_allows(fake_sdk):
    (frame,) = read_first_frames(fake_sdk.get_spec("k4a", mode="wide", image="infrared"), 1)
    assert (frame.shape, frame.image_kind) == ((1024, 1024), "amplitude")
    assert (frame.image == 700).all()
    assert fake_sdk.calls[0] == "start 0 format 0 colour 0 depth 4 fps 1"


def test_k4a_names_missing_display(fake_sdk, monkeypatch):
    fake_sdk.set_state("needs-display")
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(UnavailableError, match="DISPLAY is not set"):
        read_first_frames(fake_sdk.get_spec("k4a"), 1)


def test_kinect_under_fakenect_gives_depth_until_the_dump_ends(tmp_path, monkeypatch):
    use_fakenect(tmp_path / "dump", monkeypatch, frames=3)
    frames = []
    with pytest.raises(UnavailableError, match="unplugged"):
        frames.extend(open_source("kinect").frames())

    assert [get_median_depth_m(frame) for frame in frames] == pytest.approx(
        [0.973, 0.976, 0.973], abs=1e-3
    )
    assert not frames[0].depth_m[:, -8:].any()
    assert frames[0].image is None and "colour is left out" in frames[0].assumed[1]


def test_kinect_requests_registered_depth_when_supported(fake_sdk):
    (frame,) = read_first_frames(fake_sdk.get_spec("kinect", "B002"), 1)
    assert get_median_depth_m(frame) == pytest.approx(1.2)
    assert (frame.image == (200, 0, 0)).all()
    assert fake_sdk.calls[:3] == ["open B002", "depth 4", "video 0"]


def test_openni_camera_is_unmirrored_registered_and_full_size(fake_sdk):
    (frame,) = read_first_frames(fake_sdk.get_spec("openni", "SN3"), 1)
    assert frame.shape == (480, 640)
    assert frame.depth_m[0, [0, 639]] == pytest.approx([2.0, 0.8])
    assert frame.image[0, [0, 639], 0].tolist() == [0, 255]
    assert (frame.lens.fx, frame.lens.fy) == pytest.approx((525, 525), abs=0.1)
    assert "typical PrimeSense colour lens" in " ".join(frame.assumed)
    assert fake_sdk.calls == ["register 1d27/0601@1/3"]


@pytest.mark.parametrize(
    ("state", "image", "expected_fx"),
    [("no-colour", "colour", 525), ("colour-fov", "colour", 467.7), ("ok", "none", 575.8)],
)
def test_openni_uses_lens_through_which_depth_is_projected(fake_sdk, state, image, expected_fx):
    fake_sdk.set_state(state)
    (frame,) = read_first_frames(fake_sdk.get_spec("openni", image=image), 1)
    assert (frame.lens.fx, frame.lens.fy) == pytest.approx((expected_fx, expected_fx), abs=0.2)
    assert (frame.image is not None) == (state == "colour-fov")


def test_openni_plays_every_frame_of_a_real_recording_once(tmp_path):
    require_or_skip(ctypes.util.find_library("OpenNI2"), "needs libopenni2-0")
    frames = list(
        openni.play(shutil.copy(get_dataset_path("recordings/oni/test.oni"), tmp_path / "é.ONI"))
    )

    first = frames[0]
    assert (len(frames), first.time_s, frames[-1].time_s) == (12, 0.01168, 0.378742)
    assert (get_median_depth_m(first), first.lens.fx) == pytest.approx((2.777, 525), rel=1e-4)
    assert all(frame.image_kind == "colour" for frame in frames)
    # The file is mirrored, and has the person, who is near and dark, on its left.
    assert first.depth_m[400, 540] < 1.2 and first.image[400, 540].max() < 40


@pytest.mark.parametrize("suffix", ["bag", "db3"])
def test_realsense_plays_every_frame_of_a_real_recording_once(suffix):
    import_realsense_sdk()
    frames = list(
        realsense.play(
            get_dataset_path(f"recordings/realsense/single_depth_color_640x480.{suffix}")
        )
    )

    assert [get_median_depth_m(frame) for frame in frames] == pytest.approx([1.471, 1.478])
    assert [frame.time_s for frame in frames] == pytest.approx([360.815089, 360.981765])
    assert frames[0].lens.fx == pytest.approx(390.431, abs=1e-3)
    # Colour's narrower lens covers (390 / 613) ** 2 of the depth image.
    assert frames[0].coverage.mean() == pytest.approx(0.40, abs=0.02)


def test_realsense_keeps_depth_scale_and_pairs_colour_past_16_frames(tmp_path):
    frames = list(realsense.play(record_realsense(tmp_path / "long.db3", 40)))

    assert [get_median_depth_m(f) for f in frames] == pytest.approx(
        (4000 + np.arange(40)) * 0.00025
    )
    assert [frame.image[24, 10, 1] for frame in frames] == list(range(40))
    assert frames[0].depth_scale == 0.00025
    # At 1 m, 0.1 m between the lenses is 6 pixels.
    assert frames[0].image[24, [25, 26], 0].tolist() == [0, 255]


def test_realsense_loops_one_frame_recording_with_infrared(tmp_path):
    path = record_realsense(tmp_path / "short.db3", 1, image="infrared")
    frames = read_first_frames(f"realsense:{path}", 3)

    assert [get_median_depth_m(frame) for frame in frames] == pytest.approx([1.0] * 3)
    assert {frame.image_kind for frame in frames} == {"grey"}
    assert abs(frames[0].time_s - time.time()) < 60
    with pytest.raises(InputError, match="no such depth mode; there is 64x48 at 30"):
        read_first_frames(f"realsense:{path}?size=848x480", 1)


@pytest.mark.parametrize(
    "model", ["brown_conrady", "inverse_brown_conrady", "modified_brown_conrady"]
)
def test_realsense_lenses_agree_with_the_sdk(model):
    rs = import_realsense_sdk()
    intrinsics = rs.intrinsics()
    (
        intrinsics.width,
        intrinsics.height,
        intrinsics.fx,
        intrinsics.fy,
        intrinsics.ppx,
        intrinsics.ppy,
    ) = 640, 480, 385, 384, 322, 243
    intrinsics.model, intrinsics.coeffs = (
        getattr(rs.distortion, model),
        [-0.056, 0.066, -6e-4, 7e-4, -0.021],
    )
    profile = type("Profile", (), {"get_intrinsics": lambda _: intrinsics})()

    rays = realsense_profiles.read_lens(profile).rays((480, 640))

    for column, row in ((0, 0), (639, 479), (100, 400)):
        pixel = rs.rs2_project_point_to_pixel(intrinsics, [*rays[row, column].tolist(), 1])
        assert pixel == pytest.approx([column, row], abs=0.1)


@pytest.fixture
def software_d455():
    """A software device with a D455's infrared profiles and emitter, and its stereo sensor."""
    rs = import_realsense_sdk()
    device = rs.software_device()
    sensor = device.add_sensor("Stereo")
    sensor.add_read_only_option(rs.option.depth_units, 0.001)
    emitter_range = rs.option_range()
    emitter_range.min, emitter_range.max, emitter_range.step, emitter_range.default = 0, 2, 1, 1
    sensor.add_option(rs.option.emitter_enabled, emitter_range, True)
    depth = add_realsense_stream(sensor, 0, "depth", "z16")
    identity = rs.extrinsics()
    identity.rotation, identity.translation = np.eye(3).ravel().tolist(), [0, 0, 0]
    layouts = [("rgb8", 0), ("uyvy", 0), ("y8", 2), ("y16", 1), ("y8", 1)]
    for uid, (pixel_format, index) in enumerate(layouts, 1):
        infrared = add_realsense_stream(sensor, uid, "infrared", pixel_format, index)
        depth.register_extrinsics_to(infrared, identity)
    return device, sensor


def test_realsense_infrared_prefers_y8_of_left_imager(software_d455):
    _, image = realsense_profiles.select_profiles(software_d455[0], None, None, "infrared")
    assert (image.profile.format().name, image.profile.stream_index()) == ("y8", 1)


@pytest.mark.parametrize(("query", "expected"), [("", 1), ("&emitter=off", 0)])
def test_realsense_emitter_setting_reaches_sensor(software_d455, query, expected):
    device, sensor = software_d455
    settings = realsense.Settings.parse("realsense", f"?image=infrared{query}")
    with ExitStack() as cleanup:
        realsense.CaptureSession(device, settings, cleanup)
    assert sensor.get_option(import_realsense_sdk().option.emitter_enabled) == expected


def test_find_returns_selectable_addresses(fake_sdk):
    assert list_addresses(fake_sdk.get_spec("swissranger")) == ["4000012f"]
    assert list_addresses(fake_sdk.get_spec("k4a")) == ["000111", "000222"]
    assert list_addresses(fake_sdk.get_spec("kinect")) == ["A001", "B002"]
    assert list_addresses(fake_sdk.get_spec("openni")) == ["SN2", "SN3"]


def test_realsense_reports_absent_camera():
    import_realsense_sdk()
    with pytest.raises(UnavailableError, match="no RealSense camera with serial 1 is attached"):
        read_first_frames("realsense:1", 1)


def test_load_library_rejects_library_of_another_sdk(fake_sdk):
    spec = fake_sdk.get_spec("kinect").replace("kinect:", "k4a:")
    with pytest.raises(UnavailableError, match=r"is the wrong library.*Orbbec"):
        read_first_frames(spec, 1)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("swissranger?integration=3", "no setting 'integration'; it has integration_ms, "),
        ("swissranger?integration_ms=99", "integration_ms=99: should be less than or equal to"),
        ("swissranger?integration_ms=3&auto_exposure=1", "not both"),
        ("swissranger?modulation_mhz=40", "modulation_mhz=40: should be '14.5'"),
        ("k4a?mode=huge", "mode=huge"),
        ("openni:missing.ONI", "there is no recording missing.ONI"),
    ],
)
def test_open_source_rejects_invalid_address(spec, cause):
    with pytest.raises(InputError, match=cause):
        open_source(spec)


@pytest.mark.parametrize(
    "name", ["oni/test.oni", "realsense/single_depth_color_640x480.bag"], ids=["oni", "bag"]
)
def test_play_names_truncated_recording(tmp_path, name):
    original = get_dataset_path(f"recordings/{name}")
    path = tmp_path / original.name
    path.write_bytes(original.read_bytes()[:700_000])
    with pytest.raises(InputError, match=original.name):
        list((openni if path.suffix == ".oni" else realsense).play(path))
