"""The simulator, checked against analytic geometry."""

from dataclasses import replace
from itertools import combinations, islice

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rangesight.drivers import InputError, sim
from rangesight.drivers.sim.camera import get_placed_objects, stream_frames

EXACT = sim.SimCamera(noise=0)


def get_table_points(rendering, mask, camera=EXACT):
    """Return the measured points of `mask` in the table's axes."""
    frame = rendering.frame
    points = np.dstack([frame.lens.rays(frame.shape), np.ones(frame.shape)])
    points = (points * frame.depth_m[..., None])[mask]
    return (points - camera.from_table[:3, 3]) @ camera.from_table[:3, :3]


@given(st.floats(-0.2, 0.2), st.floats(-0.08, 0.15), st.floats(0.02, 0.07), st.floats(15, 85))
def test_sphere_is_rendered_whole_at_its_position(x, y, radius, elevation):
    camera = sim.SimCamera(noise=0, elevation_deg=elevation)
    rendering = sim.render([sim.Placed(sim.sphere(radius), x, y)], camera)
    mask = rendering.truth.masks[0]
    from_centre = np.linalg.norm(get_table_points(rendering, mask, camera) - (x, y, radius), axis=1)
    assert from_centre == pytest.approx(radius, abs=2e-4)
    assert get_table_points(rendering, rendering.truth.table, camera)[:, 2] == pytest.approx(
        0, abs=2e-4
    )

    rays = np.dstack([camera.lens.rays(mask.shape), np.ones(mask.shape)])
    centre = (camera.from_table @ (x, y, radius, 1))[:3]
    miss = np.linalg.norm(np.cross(rays, centre), axis=2) / np.linalg.norm(rays, axis=2)
    assert np.array_equal(mask, miss < radius)


def test_cylinder_stacks_on_a_rotated_box():
    base, can = sim.box(0.2, 0.1, 0.05), sim.cylinder(0.02, 0.05).scaled(1.5)
    rendering = sim.render(
        [sim.Placed(base, yaw_deg=90), sim.Placed(can, z_m=base.height_m)], EXACT
    )
    below, above = (get_table_points(rendering, mask) for mask in rendering.truth.masks)
    assert np.ptp(below, axis=0) == pytest.approx((0.1, 0.2, 0.05), abs=0.005)
    assert np.hypot(above[:, 0], above[:, 1]).max() == pytest.approx(0.03, abs=2e-4)
    assert (above[:, 2].min(), above[:, 2].max()) == pytest.approx((0.05, 0.125), abs=0.002)


def test_tipped_object_rests_on_the_table():
    rendering = sim.render(
        [sim.Placed(sim.box(0.1, 0.02, 0.1).scaled((1, 2, 1.5)).tipped(90))], EXACT
    )
    cloud = get_table_points(rendering, rendering.truth.masks[0])
    assert cloud.min(axis=0) == pytest.approx((-0.05, -0.075, 0), abs=0.004)
    assert cloud.max(axis=0) == pytest.approx((0.05, 0.075, 0.04), abs=0.004)


def test_ground_truth_omits_occluded_objects_and_the_hand():
    placed = [sim.Placed(sim.sphere(0.06), held=True), sim.Placed(sim.sphere(0.01), z_m=0.05)]
    frame, truth = sim.render(placed, sim.SimCamera(table=False, elevation_deg=0, aim_m=0.06))
    assert truth.centroids_m[0][:2] == pytest.approx(0, abs=0.002)
    assert 0.69 < truth.centroids_m[0][2] < 0.72
    assert truth.centroids_m[1] is None
    assert not truth.table.any()
    assert ((frame.depth_m > 0) & ~truth.masks[0]).sum() > 200


def test_depth_noise_increases_on_dark_surfaces():
    def measure_noise_m(grey):
        sim_object = sim.box(0.2, 0.2, 0.01).recoloured((grey,) * 3)
        frame, truth = sim.render([sim.Placed(sim_object)])
        return np.std((frame.depth_m - truth.depth_m)[truth.masks[0]])

    assert measure_noise_m(0.05) > 2 * measure_noise_m(0.9) > 0.002


def test_flying_pixels_appear_only_on_depth_edges():
    frame, truth = sim.render([sim.Placed(sim.box(0.1, 0.05, 0.2))])
    is_outlier = np.abs(frame.depth_m - truth.depth_m) > 0.03
    outline = cv2.morphologyEx(truth.masks[0].view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    assert is_outlier.sum() > 15
    assert outline[is_outlier].all()


def test_specular_return_saturates_and_is_flagged():
    ball = sim.sphere(0.06)
    shiny = sim.render([sim.Placed(ball.recoloured(sim.Finish(gloss=1)))]).frame
    assert (shiny.image == 65535).any()
    assert shiny.unreliable[shiny.image == 65535].all()
    assert not sim.render([sim.Placed(ball)]).frame.unreliable.any()


def test_lens_distortion_curves_straight_edges():
    def measure_curvature_px(distortion):
        camera = sim.SimCamera(size=(352, 288), distortion=distortion, image="colour")
        mask = sim.render([sim.Placed(sim.box(1, 0.02, 0.01), y_m=-0.19)], camera).truth.masks[0]
        return np.ptp(mask.argmax(0))

    assert measure_curvature_px(False) == 0
    assert measure_curvature_px(True) >= 3


def test_views_repeat_for_a_seed_and_differ_otherwise():
    first, again, other = (list(sim.views(instances=2, views=2, seed=s)) for s in (0, 0, 1))
    assert [label for label, _, _ in first[::4]] == list(sim.KINDS)
    contents = [[frame.depth_m.tobytes() for *_, frame in run] for run in (first, again, other)]
    assert contents[0] == contents[1]
    assert len({*contents[0], *contents[2]}) == 64
    for kind in sim.KINDS:
        assert len({sim.instance(kind, number).height_m for number in range(10)}) == 10


def test_device_shows_separate_objects_long_enough_to_teach():
    seconds = {}
    for time_s in range(0, 300, 2):
        placed = get_placed_objects(time_s)
        masks = sim.render(placed, EXACT).truth.masks
        assert len(masks) >= 2
        assert all(mask.sum() > 100 and not mask[:, [0, -1]].any() for mask in masks)
        for a, b in combinations(masks, 2):
            assert not (cv2.dilate(a.view(np.uint8), np.ones((3, 3))) & b).any()
        for p in placed:
            seconds[p.sim_object] = seconds.get(p.sim_object, 0) + 2
    assert {sim_object.kind for sim_object in seconds} == set(sim.KINDS)
    assert min(list(seconds.values())[:-3]) >= 30


def test_device_address_sets_size_and_colour():
    frames = list(islice(stream_frames("64x48,colour"), 3))
    assert [frame.number for frame in frames] == [0, 1, 2]
    assert frames[0].image.shape == (48, 64, 3)
    assert frames[2].time_s - frames[0].time_s > 0.03
    with pytest.raises(InputError, match="not 'big'"):
        next(stream_frames("big"))


def measure_depth_bias(placed, **errors):
    """Return measured minus true depth in metres, and the rendering, without random noise."""
    camera = replace(EXACT, time_of_flight=sim.TimeOfFlight(**errors))
    frame, truth = sim.render(placed, camera)
    return frame.depth_m - truth.depth_m, frame, truth


def test_time_of_flight_without_errors_is_exact():
    bias_m, _, _ = measure_depth_bias([sim.Placed(sim.box(0.1, 0.1, 0.1))])
    assert np.abs(bias_m).max() < 2e-4


def test_scattering_pulls_the_table_towards_a_bright_object():
    bias_m, _, truth = measure_depth_bias([sim.Placed(sim.box(0.1, 0.1, 0.15))], scattering=0.07)
    distance_px = cv2.distanceTransform((~truth.masks[0]).view(np.uint8), cv2.DIST_L2, 3)
    assert bias_m[truth.table & (distance_px < 4)].min() < -0.01
    assert np.median(np.abs(bias_m[distance_px > 30])) < 0.001


def test_multipath_lengthens_ranges_in_a_corner_and_not_on_a_plane():
    wall = sim.Placed(sim.box(1, 0.02, 0.5), y_m=0.15)
    bias_m, _, truth = measure_depth_bias([wall], multipath=1)
    assert 0.005 < np.median(bias_m[truth.table]) < 0.1
    assert np.abs(measure_depth_bias([], multipath=1)[0]).max() < 2e-4


def test_range_wraps_beyond_the_unambiguous_range():
    bias_m, frame, truth = measure_depth_bias([], unambiguous_range_m=0.9)
    range_per_depth = np.sqrt(1 + (frame.lens.rays(frame.shape) ** 2).sum(axis=2))
    is_beyond = truth.depth_m * range_per_depth > 0.901
    assert is_beyond.sum() > 1000
    assert (bias_m * range_per_depth)[is_beyond] == pytest.approx(-0.9, abs=0.001)


def test_illuminator_casts_a_shadow_on_the_right_only():
    pole = [sim.Placed(sim.cylinder(0.02, 0.2))]
    _, unshadowed, truth = measure_depth_bias(pole)
    _, shadowed, _ = measure_depth_bias(pole, illuminator_offset_m=0.05)
    columns = np.nonzero(truth.table & (shadowed.image < 0.6 * unshadowed.image))[1]
    assert len(columns) > 50
    assert columns.min() > 176 / 2


def test_weak_returns_have_no_reading():
    _, frame, truth = measure_depth_bias([], min_amplitude=2000)
    assert not frame.depth_m[frame.image < 1900].any()
    assert frame.depth_m[frame.image > 2100].all()
    assert 0.1 < (frame.depth_m[truth.table] == 0).mean() < 0.9
