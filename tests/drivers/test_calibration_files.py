"""Calibration files beside the frames, and in a posted form."""

import httpx
import numpy as np
import pytest
from calibration_samples import (
    BY_ROWS,
    FLAT,
    LENS,
    MATRIX,
    ROS_YAML,
    SAMPLES,
    SHAPE,
    SIZE,
    VIEWER_CSV,
    encode_mat,
    format_matrix,
    write_file,
)
from files import (
    assert_reads_or_rejects,
    corrupt_bytes,
    encode_image,
    get_depth_mm,
    make_colour,
    make_depth_mm,
    save_image,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from rangesight.drivers import InputError, Lens, SourceOptions, open_source
from rangesight.drivers.calibration.discovery import parse_calibration
from rangesight.drivers.frame_builder import decode_frame
from rangesight.service.runtime.multipart import read_frame

DEPTH = make_depth_mm(shape=SHAPE)
DOUBLED = {"fx": 105, "fy": 107, "cx": 63, "cy": 48}


@pytest.fixture
def directory(tmp_path):
    return save_image(tmp_path / "set/split/scene/depth/000007.png", DEPTH).parents[1]


def read_first(path, **options):
    return next(open_source(path, SourceOptions(**options)).frames())


def list_notes(frame):
    return [note for note in frame.assumed if not note.startswith("depth is in")]


@pytest.mark.parametrize("name", SAMPLES)
def test_calibration_file_gives_the_same_lens_in_every_format(directory, name):
    path = write_file(directory / name, SAMPLES[name])
    for source in (directory, directory / "depth/000007.png"):
        frame = read_first(source)
        note = f"the intrinsics are those of {path.name} in a parent directory"
        assert (frame.lens, list_notes(frame)) == (LENS, [note] if name.startswith("..") else [])
        np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)
        assert path.resolve() in open_source(source).list_files()


def test_each_frame_uses_its_own_calibration(directory):
    save_image(directory / "depth/000012.png", DEPTH)
    for number in (7, 12, 99):
        write_file(directory / f"calib/{number}.json", FLAT | {"fx": 50 + number})
    assert [frame.lens.fx for frame in open_source(directory).frames()] == [57, 62]


def test_calibration_named_after_a_frame_applies_to_it_alone(tmp_path):
    for name, fx in (("box", "40"), ("cup", "60")):
        write_file(tmp_path / f"{name}_Depth.raw", DEPTH.tobytes())
        write_file(tmp_path / f"{name}_Depth_metadata.csv", VIEWER_CSV.replace("52.5", fx))
    assert [frame.lens.fx for frame in open_source(tmp_path).frames()] == [40, 60]


def test_numbered_calibration_name_applies_to_every_frame(directory):
    save_image(directory / "depth/000000.png", DEPTH)
    write_file(directory / "cam0_intrinsics.json", FLAT)
    assert [frame.lens for frame in open_source(directory).frames()] == [LENS, LENS]


@pytest.mark.parametrize(
    ("name", "content", "has_large_colour"),
    [
        ("camera.json", DOUBLED | {"width": 128, "height": 96}, False),
        ("camera.json", DOUBLED, True),
        ("intrinsics.json", {"fx": 525, "fy": 535, "cx": 317, "cy": 242}, False),
    ],
    ids=["stated size", "size of colour", "principal point"],
)
def test_intrinsics_are_scaled_to_the_depth_grid(directory, name, content, has_large_colour):
    write_file(directory / name, content)
    if has_large_colour:
        save_image(directory / "rgb/000007.png", make_colour(shape=(96, 128)))
    frame = read_first(directory)
    assert [getattr(frame.lens, key) for key in FLAT] == pytest.approx(list(FLAT.values()))
    assert "intrinsics are scaled" in list_notes(frame)[0]


def test_camera_json_of_crops_is_not_scaled(directory):
    write_file(directory / "camera.json", {"fx": 525, "cx": 319.5, "cy": 239.5})
    assert read_first(directory).lens == Lens(525, 525, 319.5, 239.5)


def test_rectified_depth_uses_the_projection_matrix(tmp_path):
    write_file(tmp_path / "camera_info.yaml", ROS_YAML.replace("D: [0.0", "D: [0.1"))
    assert read_first(save_image(tmp_path / "depth_raw.png", DEPTH)).lens.distortion[0] == 0.1
    assert read_first(save_image(tmp_path / "depth_rect.png", DEPTH)).lens == Lens(50, 50, 31, 23)


def test_conflicting_intrinsics_name_both_files_unless_overridden(directory):
    write_file(directory / "camera.json", FLAT | {"fx": 52.6})
    write_file(directory / "K.txt", format_matrix(MATRIX))
    assert read_first(directory).lens.fx == 52.6
    write_file(directory / "camera.json", FLAT | {"fx": 58})
    with pytest.raises(InputError, match=r"camera\.json .fx 58.*K\.txt .fx 52.5.*conflict"):
        read_first(directory)
    assert read_first(directory, fx=60).lens.fx == 60


def test_conflicting_scales_name_both_files_unless_overridden(directory):
    write_file(directory / "camera.json", {"depth_scale": 0.001})
    write_file(directory / "config.json", {"depth_scale": 5000})
    with pytest.raises(InputError, match=r"camera\.json.*config\.json.*conflict"):
        read_first(directory)
    assert read_first(directory, depth_scale=0.002).depth_scale == 0.002


def test_scene_camera_overrides_the_camera_json_of_a_bop_data_set(directory):
    write_file(directory / "../../camera.json", DOUBLED | SIZE | {"depth_scale": 0.1})
    write_file(directory / "scene_camera.json", SAMPLES["scene_camera.json"])
    frame = read_first(directory)
    assert (frame.lens, frame.depth_scale) == (LENS, 0.001)
    with pytest.raises(InputError, match="no entry for frame 8"):
        read_first(save_image(directory / "depth/000008.png", DEPTH))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("camera.json", {"depthScale": 0.00025}),
        ("camera.json", FLAT | SIZE | {"depth_scale": 0.25}),
        ("camera.json", {"cam_K": BY_ROWS, "depth_scale": 0.25}),
        ("intrinsics.json", {"depth": {"units": 0.00025}}),
        ("config.json", {"depth_scale": 4000}),
        ("settings.yaml", "DepthMapFactor: 4000.0"),
        ("depth_scale.txt", "0.00025"),
        ("000007-meta.mat", encode_mat(factor_depth=4000)),
    ],
)
def test_stated_unit_is_used_in_every_convention(directory, name, content):
    write_file(directory / name, content)
    frame = read_first(directory)
    assert (frame.depth_scale, frame.assumed) == (0.00025, ())


@pytest.mark.parametrize("stored", [DEPTH / 1000, DEPTH / 1.0], ids=["metres", "millimetres"])
def test_unit_scale_of_float_depth_follows_its_magnitude(tmp_path, stored):
    write_file(tmp_path / "camera.json", FLAT | SIZE | {"depth_scale": 1.0})
    frame = read_first(save_image(tmp_path / "depth.npy", stored))
    np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)


@pytest.mark.parametrize(
    ("name", "content", "note"),
    [
        ("camera.json", {"depth_scale": 0.001, "focal_px": 52}, "'focal_px' in camera.json"),
        ("wrench.json", {"fx": 12.5, "fy": 3, "fz": 9}, "'fx' in wrench.json"),
        ("camera.yaml", "focal_length: 3.5\ncx: 32\ncy: 24", "'focal_length' in camera.yaml"),
        ("train.yaml", "depth:\n  scale: 2", "'depth.scale' in train.yaml"),
        ("ost.yaml", "camera_matrix: [1,", "ignored ost.yaml: it is not valid YAML"),
        ("intrinsics.txt", "see the manual", "ignored intrinsics.txt"),
        ("intrinsics.json", {"fov": 60}, "'fov' in intrinsics.json"),
        (
            "intrinsics.json",
            FLAT | {"width": 64, "height": 36},
            "for 64x36, but the image is 64x48",
        ),
        ("info.yaml", ROS_YAML.replace("plumb_bob", "equidistant"), "fisheye"),
    ],
)
def test_unused_calibration_is_reported(directory, name, content, note):
    write_file(directory / name, content)
    frame = read_first(directory)
    assert frame.lens is None and note in " ".join(frame.assumed)


def test_unrelated_files_are_ignored_silently(directory):
    write_file(directory / "000007.pose.txt", format_matrix(np.eye(4)))
    write_file(directory / "notes.txt", "Recorded at 14:30, 3 objects")
    write_file(directory / "labels.json", "{not JSON")
    write_file(directory / "report.json", {"lens": FLAT, "assumed": []})
    frame = read_first(directory)
    assert (frame.lens, list_notes(frame)) == (None, [])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("intrinsics.json", '{"fx": 52.5, "fx": 60}', "different values"),
        ("intrinsics.json", '{"fx": "52,5"}', "fx is '52,5'; expected a number"),
        ("camera_info.yaml", "K: [1, 2", "not valid YAML"),
        ("camera_info.yaml", "K: &a [*a, *a]", "not valid YAML"),
        ("scene_camera.json", '{"7": {', "not valid JSON"),
    ],
)
def test_invalid_calibration_file_is_named(directory, name, content, cause):
    write_file(directory / name, content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_first(directory)


def test_realsense_viewer_raw_file_is_read_with_its_metadata(tmp_path):
    raw_path = write_file(tmp_path / "1_Depth.raw", DEPTH.astype("<u2").tobytes())
    preview_path = save_image(tmp_path / "1_Depth.png", make_colour(shape=SHAPE))
    with pytest.raises(InputError, match=r"1_Depth\.raw has no header.*1_Depth_metadata\.csv"):
        read_first(tmp_path)
    write_file(tmp_path / "1_Depth_metadata.csv", VIEWER_CSV)
    for source in (tmp_path, raw_path):
        frame = read_first(source)
        np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)
        assert (frame.lens, frame.image) == (LENS, None)
    with pytest.raises(InputError, match=r"give .*1_Depth\.raw"):
        read_first(preview_path)
    raw_path.write_bytes(raw_path.read_bytes()[:-2])
    with pytest.raises(InputError, match="6,142 bytes, but its metadata states 64x48 Z16"):
        read_first(tmp_path)


def read_form(calibration_name, content, **fields):
    files = {"depth": encode_image(DEPTH), "calibration": (calibration_name, content)}
    request = httpx.Request("POST", "/", files=files, data=fields)
    return read_frame(request.read(), request.headers["content-type"], DEPTH.size)


def test_posted_calibration_applies_and_form_fields_override_it():
    assert read_form("camera_info.yaml", ROS_YAML.encode()).lens == LENS
    assert read_form("camera_info.yaml", ROS_YAML.encode(), fx=9).lens == Lens(9, 9, 31.25, 23.75)
    assert read_form("blob", b'{"depth_scale": 0.002}').depth_scale == 0.002
    assert "ignored notes.txt" in read_form("notes.txt", b"hello").assumed[1]
    assert read_form("meta.mat", SAMPLES["meta/0007.mat"]).lens == LENS


@pytest.fixture(scope="module")
def sample_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("samples") / "sample"
    return {name: write_file(path, content).read_bytes() for name, content in SAMPLES.items()}


@settings(max_examples=300)
@given(data=st.data())
def test_calibration_parsers_handle_fuzzed_files(sample_bytes, data):
    name = data.draw(st.sampled_from(list(SAMPLES)))
    content = data.draw(corrupt_bytes(sample_bytes[name]))
    assert_reads_or_rejects(
        lambda: decode_frame(encode_image(DEPTH), calibration=[parse_calibration(content, name)])
    )
