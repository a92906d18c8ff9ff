import numpy as np
import pytest

from rangesight.drivers import Frame, Lens, sim
from rangesight.models.preprocessing.depth import (
    compute_point_cloud,
    get_lens_or_default,
    is_whole_view,
    repair_depth,
)
from rangesight.models.preprocessing.normals import compute_normals


def make_wall_frame(amplitude, depth_m):
    """Return a wall at 1 m with a square patch of the given `amplitude` and `depth_m`."""
    depth, image = np.ones((60, 60), np.float32), np.full((60, 60), 5000, np.uint16)
    patch = np.s_[20 : 20 + len(depth_m), 20 : 20 + len(depth_m)]
    depth[patch], image[patch] = depth_m, amplitude
    return Frame(depth, image)


@pytest.mark.parametrize(("amplitude", "side"), [(65535, 12), (20, 3)], ids=["glare", "weak"])
def test_repair_depth_inpaints_saturated_and_isolated_weak_pixels(amplitude, side):
    frame = make_wall_frame(amplitude, np.full((side, side), 0.4))
    assert (repair_depth(frame).depth_m == 1).all()
    assert repair_depth(frame).image.max() == 5000
    assert frame.depth_m.min() < 1


def test_repair_depth_keeps_a_broad_weak_area():
    assert repair_depth(make_wall_frame(20, np.full((20, 20), 0.8))).depth_m[
        30, 30
    ] == pytest.approx(0.8)


def test_repair_depth_preserves_edges_and_missing_readings():
    depth_m = np.repeat([[0.5] * 5 + [2.0] * 5 + [0.0] * 3], 9, axis=0)
    flagged = np.zeros(depth_m.shape, bool)
    flagged[4, 4:6] = True
    assert (repair_depth(Frame(depth_m + flagged, unreliable=flagged)).depth_m == depth_m).all()


def test_repair_depth_clips_only_when_max_range_is_given():
    frame = Frame(np.array([[0.5, 1.0, 7.0]]))
    assert repair_depth(frame).depth_m.tolist() == [[0.5, 1, 7]]
    assert repair_depth(frame, max_range_m=1).depth_m.tolist() == [[0.5, 1, 0]]


@pytest.mark.parametrize("distortion", [False, True])
def test_point_cloud_of_a_table_is_planar_with_any_lens(distortion):
    frame, truth = sim.render([], sim.SimCamera(noise=0, distortion=distortion))
    assert np.ptp(compute_point_cloud(frame)[truth.table] @ truth.up) < 0.001
    assert (
        compute_point_cloud(frame, (10, 20, 50, 70)) == compute_point_cloud(frame)[20:70, 10:50]
    ).all()


@pytest.mark.parametrize(
    ("shape", "lens", "expected"),
    [
        ((480, 640), None, True),
        ((171, 224), Lens(210, 210, 110, 87), True),
        ((640, 480), None, True),
        ((171, 224), None, True),
        ((224, 171), None, True),
        ((256, 192), None, True),
        ((270, 480), None, True),
        ((427, 561), None, True),
        ((119, 106), None, False),
        ((168, 96), None, False),
        ((233, 301), None, False),
        ((120, 160), Lens(570, 570), False),
        ((200, 300), Lens(525, 525, 20, 240), False),
    ],
)
def test_is_whole_view_separates_sensor_frames_from_crops(shape, lens, expected):
    assert is_whole_view(Frame(np.ones(shape), lens=lens)) == expected


def test_default_lens_does_not_depend_on_orientation():
    landscape, portrait = (Frame(np.ones(shape)) for shape in [(480, 640), (640, 480)])
    assert get_lens_or_default(portrait).fx == get_lens_or_default(landscape).fx


def test_normals_stay_exact_beside_a_discontinuity_and_a_hole():
    depth_m = np.repeat([[1.0] * 10 + [1.5] * 10], 20, axis=0)
    depth_m[5, 5] = 0
    cloud = compute_point_cloud(Frame(depth_m, lens=Lens(200, 200)))
    normals = compute_normals(cloud, 1 / 200, np.zeros(depth_m.shape, np.float32))
    assert np.allclose(normals[depth_m > 0], (0, 0, -1), atol=1e-4)
    assert not normals[5, 5].any()
