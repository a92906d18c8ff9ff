"""Unorganised PCD and PLY clouds, projected to a depth image."""

import numpy as np
import pytest
import trimesh
from calibration_samples import FLAT, LENS, SHAPE, SIZE, write_file
from files import (
    assert_reads_or_rejects,
    corrupt_bytes,
    get_depth_mm,
    make_colour,
    make_depth_mm,
    save_image,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from pypcd4 import PointCloud

from rangesight.drivers import InputError, SourceOptions, open_source, scan_dataset
from rangesight.drivers.codecs.point_cloud import convert_cloud_to_frame

DEPTH, COLOUR = make_depth_mm(shape=SHAPE), make_colour(shape=SHAPE)
DEPTH[10:20, 10:30] = 0
ORDER = np.random.default_rng(0).permutation(np.flatnonzero(DEPTH))
GRID = np.dstack([LENS.rays(SHAPE), np.ones(SHAPE)]) * DEPTH[..., None] / 1000
POINTS, COLOURS = GRID.reshape(-1, 3)[ORDER], COLOUR.reshape(-1, 3)[ORDER]


def encode_ply(points=POINTS, encoding="binary"):
    cloud = trimesh.PointCloud(points, COLOURS[: len(points)])
    return cloud.export(file_type="ply", encoding=encoding)


def read_first(path, **options):
    return next(open_source(path, SourceOptions(**options)).frames())


def assert_is_original(frame):
    np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)
    np.testing.assert_array_equal(frame.image, COLOUR * (DEPTH > 0)[..., None])
    assert frame.lens == LENS and "unorganised cloud is projected" in frame.assumed[-1]


@pytest.mark.parametrize("encoding", ["binary", "ascii"])
def test_ply_gives_back_the_camera_grid(tmp_path, encoding):
    path = write_file(tmp_path / "cloud.ply", encode_ply(encoding=encoding))
    assert_is_original(read_first(tmp_path))
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=r"cloud\.ply.*truncated"):
        read_first(path)


def test_pcd_gives_back_the_camera_grid(tmp_path):
    values = np.column_stack([np.float32(POINTS), PointCloud.encode_rgb(COLOURS)])
    PointCloud.from_xyzrgb_points(values).save(tmp_path / "cloud.pcd")
    assert_is_original(read_first(tmp_path))


@pytest.mark.parametrize(
    ("points", "axes"),
    [(POINTS * [1, -1, -1], "z backward"), (POINTS[:, [2, 0, 1]] * [1, -1, -1], "x forward")],
)
def test_other_camera_axes_are_converted_and_reported(points, axes):
    frame = convert_cloud_to_frame(points, COLOURS)
    assert_is_original(frame)
    assert axes in frame.assumed[1]


def test_stated_lens_is_used_and_nearest_point_wins(tmp_path):
    write_file(tmp_path / "camera.json", FLAT | SIZE)
    points = np.concatenate([POINTS[:50], 2 * POINTS[:50]])
    frame = read_first(write_file(tmp_path / "cloud.ply", encode_ply(points)))
    assert (frame.lens, frame.shape) == (LENS, SHAPE)
    np.testing.assert_array_equal(
        get_depth_mm(frame).ravel()[ORDER[:50]], DEPTH.ravel()[ORDER[:50]]
    )


def test_scattered_points_keep_their_geometry():
    xy = np.random.default_rng(0).uniform((0.1, -0.2), (0.5, 0.2), (5000, 2))
    frame = convert_cloud_to_frame(np.column_stack([xy, 1 + 0.5 * xy[:, 0]]))
    is_valid = frame.depth_m > 0
    z = frame.depth_m[is_valid]
    x = frame.lens.rays(frame.shape)[is_valid, 0] * z
    assert is_valid.mean() > 0.7 and np.abs(z - 1 - 0.5 * x).max() < 0.004


def test_cloud_in_millimetres_requires_scale(tmp_path):
    path = write_file(tmp_path / "cloud.ply", encode_ply(POINTS * 1000))
    with pytest.raises(InputError, match="--depth-scale"):
        read_first(path)
    assert_is_original(read_first(path, depth_scale=0.001))


def test_cloud_around_the_origin_is_rejected():
    with pytest.raises(InputError, match="camera's own axes"):
        convert_cloud_to_frame(POINTS - POINTS.mean(axis=0))


def test_mesh_is_not_a_frame(tmp_path):
    path = write_file(tmp_path / "cup/cup.ply", trimesh.creation.box().export(file_type="ply"))
    save_image(tmp_path / "cup/a/1_depth.png", make_depth_mm())
    assert [entry.name for entry in scan_dataset(tmp_path)] == ["cup/a/1_depth.png"]
    with pytest.raises(InputError, match="--mesh"):
        read_first(path)


@settings(max_examples=100)
@given(
    st.sampled_from(["binary", "ascii"]).flatmap(
        lambda e: corrupt_bytes(encode_ply(POINTS[:40], e))
    )
)
def test_ply_reader_handles_fuzzed_files(tmp_path_factory, content):
    path = write_file(tmp_path_factory.getbasetemp() / "fuzzed_ply/cloud.ply", content)
    assert_reads_or_rejects(lambda: read_first(path))
