import struct

import numpy as np
import pytest
from bags import CONTAINERS, BagWriter, encode_rvl
from files import (
    SHAPE,
    assert_reads_or_rejects,
    corrupt_bytes,
    encode_image,
    get_depth_mm,
    make_colour,
    make_depth_mm,
)
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from rangesight.drivers import InputError, Lens
from rangesight.drivers.codecs import rvl
from rangesight.drivers.sources import SourceOptions, open_source
from rangesight.drivers.time_sync import pair_by_timestamp

DEPTH, COLOUR = make_depth_mm(), make_colour()
DEPTH[2, 3:9] = 0
LENS = Lens(20, 20, 7.5, 5.5)


def read_frames(path, **options):
    return list(open_source(path, SourceOptions(**options)).frames())


@pytest.mark.parametrize("container", CONTAINERS)
def test_bag_pairs_depth_with_nearest_image_and_lens(tmp_path, container):
    bag, lens = BagWriter(container), Lens(20, 21, 7, 5, (0.1, 0, 0, 0, 0))
    bag.add_camera_info("/cam/depth/camera_info", lens, SHAPE)
    for number, time_s in enumerate((1.0, 1.1, 1.5)):
        bag.add_image("/cam/depth/image_raw", make_depth_mm(number), "16UC1", time_s=time_s)
        bag.add_image("/cam/ir/image_raw", make_depth_mm(), "mono16", time_s=time_s)
    for number, time_s in enumerate((1.01, 1.07, 1.11)):
        bag.add_image("/cam/color/image_raw", make_colour(number), "rgb8", time_s=time_s)
    original = bag.save(tmp_path)
    for path in [original, *original.glob(f"*.{container}")]:
        assert open_source(path).count == 3
        frames = read_frames(path)
        assert [frame.time_s for frame in frames] == pytest.approx([1.0, 1.1, 1.5])
        assert {frame.lens for frame in frames} == {lens}
        np.testing.assert_array_equal(get_depth_mm(frames[2]), make_depth_mm(2))
        np.testing.assert_array_equal(
            [f.image for f in frames[:2]], [make_colour(0), make_colour(2)]
        )
        assert frames[2].image is None and "within 0.05 s" in frames[2].assumed[-1]


def test_pair_by_timestamp_skips_out_of_order_image():
    depths = [(time_s, None) for time_s in (0, 1, 3, 4)]
    images = [(time_s, time_s) for time_s in (0, 1, 0.9, 3, 4)]
    assert [image for _, _, image in pair_by_timestamp(depths, images)][2:] == [3, 4]


@pytest.mark.parametrize(("name", "cause"), [("run #3.db3", "'#'"), ("RUN.DB3", "lower case")])
def test_unsupported_ros2_file_name_is_reported(tmp_path, name, cause):
    bag = BagWriter("db3")
    bag.add_image("/depth", make_depth_mm(), "16UC1")
    (file,) = bag.save(tmp_path).glob("*.db3")
    with pytest.raises(InputError, match=cause):
        read_frames(file.rename(tmp_path / name))


def test_bag_decodes_every_depth_encoding(tmp_path):
    bag, unused_header = BagWriter("ros1"), struct.pack("<iff", 0, np.nan, 7)
    metres = np.where(DEPTH > 0, DEPTH / 1000, np.nan).astype(np.float32)
    gain, offset = 100 * 101, 1 - 100 * 101 / 10
    inverse = np.nan_to_num(np.rint(gain / metres + offset)).astype(np.uint16)
    quantised = struct.pack("<iff", 0, gain, offset)
    bag.add_image("/padded", DEPTH.astype(">u2"), "16UC1", padding=3)
    bag.add_image("/float", metres, "32FC1")
    bag.add_compressed_image("/png", encode_image(DEPTH), "16UC1; png compressed ")
    bag.add_compressed_image("/a", unused_header + encode_image(DEPTH), "16UC1; compressedDepth")
    bag.add_compressed_image("/b", unused_header + encode_rvl(DEPTH), "16UC1; compressedDepth rvl")
    bag.add_compressed_image("/c", quantised + encode_image(inverse), "32FC1; compressedDepth png")
    bag.add_compressed_image("/d", quantised + encode_rvl(inverse), "32FC1; compressedDepth rvl")
    path = bag.save(tmp_path)
    for _, topic, _ in bag.messages:
        (frame,) = read_frames(path, depth_topic=topic)
        np.testing.assert_array_equal(get_depth_mm(frame), DEPTH, topic)
    with pytest.raises(InputError, match="--depth-topic: /float, /padded, /a, /b, /c, /d, /png"):
        read_frames(path)
    with pytest.raises(InputError, match="no image topic /e"):
        read_frames(path, depth_topic="/e")


def test_bag_decodes_every_colour_encoding_and_reports_ambiguity(tmp_path):
    bag, orange = BagWriter("mcap"), np.full((*SHAPE, 3), (200, 100, 30), np.uint8)
    bag.add_image("/depth", DEPTH, "16UC1")
    bag.add_compressed_image(
        "/depth/compressedDepth", bytes(12) + encode_image(DEPTH), "16UC1; compressedDepth"
    )
    bag.add_image("/bgr", orange[..., ::-1].copy(), "bgr8", padding=1)
    bag.add_image("/rgba", np.dstack([orange, orange[..., 0]]), "rgba8")
    bag.add_image("/bayer", np.tile(np.uint8([[200, 100], [100, 30]]), (6, 8)), "bayer_rggb8")
    bag.add_compressed_image("/jpeg", encode_image(orange, ".jpg"), "rgb8; jpeg compressed bgr8")
    bag.add_compressed_image("/old", encode_image(orange[..., ::-1]), "rgb8; png compressed rgb8")
    path = bag.save(tmp_path)
    for topic in ("/bgr", "/rgba", "/bayer", "/jpeg", "old"):
        np.testing.assert_allclose(read_frames(path, image_topic=topic)[0].image, orange, atol=3)
    (frame,) = read_frames(path)
    assert frame.image is None
    assert "--image-topic: /bayer, /bgr, /rgba, /jpeg, /old" in " ".join(frame.assumed)


@pytest.mark.parametrize("container", ["ros1", "db3"])
@pytest.mark.parametrize("linked", [True, False])
def test_colour_from_another_lens_needs_the_static_transform(tmp_path, container, linked):
    bag = BagWriter(container)
    bag.add_image("/depth/image", np.full(SHAPE, 1000, np.uint16), "16UC1")
    bag.add_image("/color/image", COLOUR, "rgb8", "colour")
    bag.add_camera_info("/depth/camera_info", LENS, SHAPE)
    bag.add_camera_info("/color/camera_info", LENS, SHAPE, "colour")
    optical = (-0.5, 0.5, -0.5, 0.5)
    bag.add_static_transform("body", "depth", (0, 0, 0), optical)
    if linked:  # 10 cm to the left of depth, which at 1 m is two pixels.
        bag.add_static_transform("/body", "bracket", (0, 0.1, 0))
        bag.add_static_transform("bracket", "colour", (0, 0, 0), optical)
    (frame,) = read_frames(bag.save(tmp_path))
    if linked:
        np.testing.assert_array_equal(frame.image[:, :-2], COLOUR[:, 2:])
        assert frame.coverage[:, :-2].all() and not frame.coverage[:, -2:].any()
    else:
        assert frame.image is None and "no calibration" in frame.assumed[-1]


def test_camera_info_of_a_binned_and_rectified_image(tmp_path):
    bag = BagWriter("db3")
    bag.add_image("/depth/image_rect", DEPTH, "16UC1")
    bag.add_camera_info("/depth/camera_info", Lens(40, 40, 15.5, 11.5, (0.3, 0, 0, 0, 0)), (24, 32))
    assert read_frames(bag.save(tmp_path))[0].lens == LENS


def test_bag_without_depth_lists_its_topics(tmp_path):
    bag = BagWriter("ros1")
    bag.add_image("/color", COLOUR, "rgb8")
    bag.add_image("/odd", COLOUR, "nv24")
    with pytest.raises(InputError, match=r"no depth topic.*/color, /odd \(.*nv24"):
        read_frames(bag.save(tmp_path))


def test_depth_selection_ignores_namespace_and_reports_inference(tmp_path):
    bag = BagWriter("ros1")
    bag.add_image("/thermal/image", DEPTH, "mono16")
    assert "/thermal/image is taken as depth" in " ".join(
        read_frames(bag.save(tmp_path))[0].assumed
    )
    bag = BagWriter("db3")
    bag.add_image("/iris/depth", DEPTH, "16UC1")
    bag.add_image("/iris/depth_confidence", make_depth_mm(1), "16UC1")
    np.testing.assert_array_equal(get_depth_mm(read_frames(bag.save(tmp_path))[0]), DEPTH)


def test_truncated_jpeg_affects_only_its_frame(tmp_path):
    bag, original = BagWriter("ros1"), encode_image(COLOUR, ".jpg")
    for time_s, data in enumerate((original, original[:-200], original), 1):
        bag.add_image("/depth", DEPTH, "16UC1", time_s=time_s)
        bag.add_compressed_image("/color", data, "jpeg", time_s=time_s)
    frames = read_frames(bag.save(tmp_path))
    assert [frame.image_kind for frame in frames] == ["colour", None, "colour"]
    assert "damaged" in frames[1].assumed[-1]


def test_invalid_calibration_of_unused_camera_is_ignored(tmp_path):
    bag = BagWriter("ros1")
    bag.add_image("/depth/image", DEPTH, "16UC1")
    bag.add_camera_info("/depth/camera_info", LENS, SHAPE)
    bag.add_image("/rear/image", COLOUR, "rgb8", "rear")
    bag.add_camera_info("/rear/camera_info", LENS, SHAPE, "rear")
    bag.messages[-1][2].D = np.array([0.1, 0.1])
    assert read_frames(bag.save(tmp_path))[0].lens == LENS


@given(arrays(np.uint16, array_shapes(min_dims=2, max_dims=2, max_side=9)))
def test_rvl_round_trip(pixels):
    np.testing.assert_array_equal(rvl.decode(encode_rvl(pixels)), pixels)


def test_rvl_known_words():
    # Nibbles: 1 zero, 2 values, +5 (zigzag 10: a, 1), -1 (1), 1 zero, 0 values.
    assert rvl.decode(struct.pack("<III", 4, 1, 0x12A11100)).tolist() == [[0, 5, 4, 0]]
    for words in (0x50000000, 0x05000000, 0xFFFFFFFF, 0):  # Runs past the end, and no end.
        with pytest.raises(InputError):
            rvl.decode(struct.pack("<III", 4, 1, words))


@given(corrupt_bytes(encode_rvl(DEPTH)))
def test_fuzzed_rvl(data):
    assert_reads_or_rejects(lambda: rvl.decode(data))


@pytest.fixture(scope="module", params=CONTAINERS)
def small_bag(request, tmp_path_factory):
    bag = BagWriter(request.param)
    if request.param == "mcap":
        bag.add_cloud("/depth/points", build_cloud(DEPTH / 1000, LENS, rgb=pack_rgb(COLOUR)))
    else:
        bag.add_image("/depth/image", DEPTH, "16UC1")
    bag.add_camera_info("/depth/camera_info", LENS, SHAPE)
    path = bag.save(tmp_path_factory.mktemp("bag"))
    path = next(path.glob(f"*.{request.param}"), path)
    return path, path.read_bytes()


@given(data=st.data())
def test_fuzzed_bags(small_bag, data):
    path, original = small_bag
    path.write_bytes(data.draw(corrupt_bytes(original)))
    assert_reads_or_rejects(lambda: read_frames(path))


def build_cloud(depth_m, lens, dtype="<f4", **channels):
    """Return the structured (H, W) points of `depth_m`, with NaN where it is 0."""
    z = np.where(depth_m > 0, depth_m, np.nan)
    columns = dict(zip("xyz", [*np.moveaxis(lens.rays(z.shape), 2, 0) * z, z], strict=True))
    layout = [(axis, dtype) for axis in columns]
    layout += [(name, values.dtype.newbyteorder(dtype[0])) for name, values in channels.items()]
    points = np.zeros(z.shape, layout)
    for name, values in (columns | channels).items():
        points[name] = values
    return points


def pack_rgb(image):
    return (image.astype(np.uint32) << np.uint32([16, 8, 0])).sum(axis=2, dtype=np.uint32)


@pytest.mark.parametrize(("container", "dtype"), [("ros1", "<f4"), ("db3", ">f4"), ("mcap", "<f8")])
def test_organised_cloud_gives_depth_colour_and_lens(tmp_path, container, dtype):
    bag = BagWriter(container)
    bag.add_cloud(
        "/points", build_cloud(DEPTH / 1000, LENS, dtype, rgb=pack_rgb(COLOUR)), padding=8
    )

    (frame,) = read_frames(bag.save(tmp_path))

    np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)
    np.testing.assert_array_equal(frame.image, COLOUR)
    assert (frame.lens.fx, frame.lens.cx) == pytest.approx((20, 7.5), abs=0.01)
    assert (frame.frame_id, frame.stamp_ns) == ("depth", 10**9)


def test_unorganised_cloud_is_projected_through_camera_info(tmp_path):
    bag = BagWriter("db3")
    points = build_cloud(DEPTH / 1000, LENS, rgb=pack_rgb(COLOUR).view(np.float32))
    bag.add_cloud("/camera/depth/color/points", points[DEPTH > 0][None])
    bag.add_camera_info("/camera/depth/camera_info", LENS, SHAPE)

    (frame,) = read_frames(bag.save(tmp_path))

    np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)
    np.testing.assert_array_equal(frame.image[DEPTH > 0], COLOUR[DEPTH > 0])
    assert frame.lens == LENS and "projected" in " ".join(frame.assumed)


def test_cloud_in_body_axes_is_rotated_and_loses_its_frame_id(tmp_path):
    bag, optical = BagWriter("db3"), build_cloud(DEPTH / 1000, LENS)
    body = optical.copy()
    body["x"], body["y"], body["z"] = optical["z"], -optical["x"], -optical["y"]
    bag.add_cloud("/points", body, "camera_link")
    (frame,) = read_frames(bag.save(tmp_path))
    np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)
    assert frame.frame_id == ""


def test_depth_image_is_preferred_to_cloud_unless_requested(tmp_path):
    bag = BagWriter("ros1")
    bag.add_image("/depth/image", DEPTH, "16UC1")
    bag.add_image("/color/image", COLOUR, "rgb8")
    bag.add_cloud("/points", build_cloud(np.full(SHAPE, 2.0), LENS))
    path = bag.save(tmp_path)
    np.testing.assert_array_equal(get_depth_mm(read_frames(path)[0]), DEPTH)
    (frame,) = read_frames(path, depth_topic="/points")
    assert (frame.depth_m == 2).all()
    np.testing.assert_array_equal(frame.image, COLOUR)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [("point_step", 8, "field z"), ("height", 99, "expected"), ("fields", [], "x, y and z")],
)
def test_inconsistent_cloud_is_rejected(tmp_path, field, value, cause):
    bag = BagWriter("db3")
    bag.add_cloud("/points", build_cloud(DEPTH / 1000, LENS))
    setattr(bag.messages[0][2], field, value)
    with pytest.raises(InputError, match=cause):
        read_frames(bag.save(tmp_path))


SR4000_LENS = Lens(250.58, 250.58, 87.5, 71.5, (-0.8466, 0.537, 0, 0, 0))


def write_swissranger_bag(lens, range_m=5.0):
    """Return the image topics of ROS's swissranger_camera for a wall at Z = 1 m."""
    bag, shape = BagWriter("ros1"), (144, 176)
    distance_m = np.sqrt(1 + (lens.rays(shape) ** 2).sum(axis=2))
    counts = np.rint(distance_m / range_m * 65535).astype(np.uint16)
    bag.add_image("/sr/distance/image_raw16", counts, "mono16")
    bag.add_image("/sr/intensity/image_raw16", np.full(shape, 700, np.uint16), "mono16")
    for name in ("distance", "intensity", "confidence"):
        bag.add_image(f"/sr/{name}/image_raw", np.full(shape, 3, np.uint8), "mono8")
    return bag


@pytest.mark.parametrize(
    ("lens", "has_info", "range_m"),
    [(Lens(149, 149, 88, 72), True, 5), (SR4000_LENS, False, 5), (SR4000_LENS, True, 10)],
)
def test_swissranger_counts_are_converted_to_z(tmp_path, lens, has_info, range_m):
    bag = write_swissranger_bag(lens, range_m)
    if has_info:
        bag.add_camera_info("/sr/camera_info", lens, (144, 176))
    options = {} if range_m == 5 else {"depth_scale": range_m / 65535}

    (frame,) = read_frames(bag.save(tmp_path), **options)

    np.testing.assert_allclose(frame.depth_m, 1, atol=1e-3)
    assert frame.image_kind == "amplitude" and (frame.image == 700).all()
    assert ("range is taken as 5 m" in " ".join(frame.assumed)) == (range_m == 5)


def test_swissranger_cloud_is_preferred_to_counts(tmp_path):
    bag, shape = write_swissranger_bag(SR4000_LENS, range_m=10), (144, 176)
    intensity = np.full(shape, 700, np.float32)
    bag.add_cloud(
        "/sr/pointcloud2_raw", build_cloud(np.ones(shape), SR4000_LENS, intensity=intensity)
    )
    (frame,) = read_frames(bag.save(tmp_path))
    assert (frame.depth_m == 1).all() and (frame.image == 700).all()


def test_radial_distance_needs_intrinsics(tmp_path):
    bag = BagWriter("db3")
    distance_m = np.sqrt(1 + (LENS.rays(SHAPE) ** 2).sum(axis=2))
    bag.add_image("/ifm3d/camera/distance", distance_m, "32FC1")
    path = bag.save(tmp_path)
    with pytest.raises(InputError, match=r"radial distance.*--fx"):
        read_frames(path)
    np.testing.assert_allclose(read_frames(path, fx=20, cx=7.5, cy=5.5)[0].depth_m, 1, atol=1e-5)


def test_identical_camera_info_means_aligned_despite_rect_name(tmp_path):
    bag, lens = BagWriter("db3"), Lens(20, 20, 7.5, 5.5, (0.5, 0, 0, 0, 0))
    bag.add_image("/d405/aligned_depth_to_color/image_raw", DEPTH, "16UC1", "colour")
    bag.add_image("/d405/color/image_rect_raw", COLOUR, "rgb8", "colour")
    for namespace in ("aligned_depth_to_color", "color"):
        bag.add_camera_info(f"/d405/{namespace}/camera_info", lens, SHAPE, "colour")
    (frame,) = read_frames(bag.save(tmp_path))
    np.testing.assert_array_equal(frame.image, COLOUR)
    assert frame.lens == lens and frame.coverage is None


@pytest.mark.parametrize("right_frame_id", ["left", "right"])
def test_stereo_baseline_is_applied_once(tmp_path, right_frame_id):
    bag = BagWriter("db3")
    bag.add_image("/stereo/depth/image", np.full(SHAPE, 1000, np.uint16), "16UC1", "left")
    bag.add_camera_info("/stereo/depth/camera_info", LENS, SHAPE, "left")
    bag.add_image("/stereo/right/image_rect", COLOUR, "rgb8", right_frame_id)
    bag.add_camera_info("/stereo/right/camera_info", LENS, SHAPE, right_frame_id, baseline_m=0.1)
    bag.add_static_transform("left", "right", (0.1, 0, 0))
    (frame,) = read_frames(bag.save(tmp_path))
    # At 1 m, a baseline of 0.1 m is a disparity of two pixels.
    np.testing.assert_array_equal(frame.image[:, 2:], COLOUR[:, :-2])


def test_left_image_of_stereo_pair_is_preferred(tmp_path):
    bag = BagWriter("db3")
    bag.add_image("/stereo/depth/image", DEPTH, "16UC1")
    bag.add_camera_info("/stereo/depth/camera_info", LENS, SHAPE)
    for index, side in enumerate(("left", "right")):
        bag.add_image(f"/stereo/{side}/image_rect", make_colour(index), "rgb8")
        bag.add_camera_info(f"/stereo/{side}/camera_info", LENS, SHAPE, baseline_m=0.1 * index)
    np.testing.assert_array_equal(read_frames(bag.save(tmp_path))[0].image, make_colour(0))
