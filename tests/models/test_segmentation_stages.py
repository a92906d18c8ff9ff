"""Each stage of depth segmentation, on depth images whose answer is known exactly."""

import numpy as np
import pytest

from rangesight.drivers import Frame, Lens, sim
from rangesight.drivers.sim import Placed, SimCamera
from rangesight.models.scene.segmentation.depth_grid import build_depth_grid
from rangesight.models.scene.segmentation.mask_upsampling import upsample_regions
from rangesight.models.scene.segmentation.networks import (
    FEATURE_VERSION,
    WEIGHTS_PATH,
    load_network,
)
from rangesight.models.scene.segmentation.objectness import (
    OBJECTNESS_FEATURE_COUNT,
    compute_objectness_features,
    estimate_objectness,
)
from rangesight.models.scene.segmentation.oversegmentation import oversegment_depth
from rangesight.models.scene.segmentation.pair_features import (
    PAIR_FEATURE_COUNT,
    compute_pair_features,
)
from rangesight.models.scene.segmentation.plane_fitting import accumulate_point, solve_plane
from rangesight.models.scene.segmentation.planes import find_planes
from rangesight.models.scene.segmentation.scene_decomposition import decompose_scene
from rangesight.models.scene.segmentation.segment_merging import merge_segments, score_pairs

FEATURE_FINGERPRINTS = {2: [55.89, 41.75, -25.75, -7.16, 21.41, -5.22]}
"""By feature version: random projections of the mean features of `OCCLUDED_BOX`."""
OCCLUDED_BOX = [
    Placed(sim.box(0.28, 0.05, 0.07), 0, 0.05),
    Placed(sim.cylinder(0.03, 0.22), 0, -0.06),
]


def make_frame(depth_m, noise_m=0.0):
    height, width = depth_m.shape
    noise = np.random.default_rng(0).normal(0, noise_m, depth_m.shape)
    return Frame(depth_m + noise, lens=Lens(width, width, width / 2, height / 2))


def decompose_frame(frame):
    grid = build_depth_grid(frame)
    return decompose_scene(grid, grid.depth_m > 0, *find_planes(grid))


@pytest.mark.parametrize("noise_m", [0.001, 0.005])
@pytest.mark.parametrize("box_height_m", [0, 0.3])
def test_noise_estimate_is_right_even_when_most_pixels_are_near_an_edge(noise_m, box_height_m):
    rows, columns = np.indices((144, 176))
    depth_m = 1 - box_height_m * ((rows % 8 < 6) & (columns % 8 < 4))
    grid = build_depth_grid(make_frame(depth_m, noise_m))
    assert np.median(grid.noise_m[depth_m == 1]) == pytest.approx(noise_m, rel=0.7)


def test_depth_grid_smooths_noise_and_preserves_a_step():
    depth_m = np.repeat([[1.0] * 88 + [1.2] * 88], 144, axis=0)
    errors_m = build_depth_grid(make_frame(depth_m, 0.003)).depth_m - depth_m
    assert errors_m.std() < 0.0015
    assert np.abs(errors_m).max() < 0.015


def test_plane_fit_recovers_the_coefficients_from_three_points():
    points = np.array([[0.1, 0.0, 1.0], [-0.2, 0.1, 0.8], [0.0, -0.3, 1.4]])
    moments, coefficients = np.zeros((3, 4)), np.zeros(3)
    for point in points:
        accumulate_point(moments, point, 1.0)
    distance_m = solve_plane(moments, coefficients)
    assert coefficients == pytest.approx(np.linalg.solve(points, np.ones(3)))
    assert distance_m == pytest.approx(1 / np.linalg.norm(coefficients))


def test_find_planes_returns_table_and_wall_but_not_the_faces_of_a_box():
    placed = [Placed(sim.box(0.15, 0.1, 0.1)), Placed(sim.box(2, 0.05, 1.5), 0, 0.2)]
    frame, truth = sim.render(placed)
    planes, labels = find_planes(build_depth_grid(frame))
    cosines = sorted(plane.normal @ truth.up for plane in planes)
    assert cosines == pytest.approx([0, 1], abs=0.02)
    assert (labels[truth.table] > 0).mean() > 0.97
    assert (labels[truth.masks[0]] > 0).mean() < 0.1


def test_plane_includes_the_scattering_halo_round_a_bright_box():
    camera = SimCamera(time_of_flight=sim.KINECT_V2, table_finish=sim.Finish((0.15,) * 3))
    frame, truth = sim.render([Placed(sim.box(0.2, 0.15, 0.15))], camera)
    in_halo = truth.table & (truth.depth_m - frame.depth_m > 0.025)
    assert in_halo.sum() > 300
    assert (find_planes(build_depth_grid(frame))[1][in_halo] > 0).mean() > 0.8


@pytest.mark.parametrize(
    ("profile_m", "expected_count"),
    [
        (np.repeat([1.0, 1.2], 60), 2),
        (1 - 0.006 * np.abs(np.arange(120) - 60), 2),
        (0.7 + 0.006 * np.abs(np.arange(120) - 60), 1),
    ],
    ids=["discontinuity", "concave crease", "convex edge"],
)
def test_oversegmentation_cuts_only_at_discontinuities_and_creases(profile_m, expected_count):
    grid = build_depth_grid(make_frame(np.tile(profile_m, (90, 1))))
    labels, _, _ = oversegment_depth(grid, grid.depth_m > 0)
    assert len({labels[45, 20], labels[45, 100]} - {0}) == expected_count


def test_graph_bridges_an_occluder_and_merging_joins_both_sides():
    frame, truth = sim.render(OCCLUDED_BOX, SimCamera(distance_m=0.85))
    scene = decompose_frame(frame)
    box_labels = scene.segment_labels * truth.masks[0]
    left, right = (np.bincount(h[h > 0]).argmax() for h in np.hsplit(box_labels, 2))
    (edge,) = np.flatnonzero((scene.graph.edges == sorted([left, right])[::-1]).all(axis=1))
    adjacency = scene.graph.adjacency[edge]
    assert (adjacency["coplanar_count"] > 5).all()
    assert not adjacency["adjacent_count"].any()

    partitions = merge_segments(scene.graph)
    best = partitions[-1]
    assert best.labels[left] == best.labels[right]
    assert len(best.graph.segments) == 3
    assert best.graph.segments["cell_count"].sum() == np.count_nonzero(scene.segment_labels)
    half_objectness = estimate_objectness(partitions[0])[[left, right]].min()
    assert estimate_objectness(best)[1:].min() > max(half_objectness, 0.8)


def test_upsampled_mask_is_exact_between_grid_cells():
    depth_m = np.ones((480, 640))
    depth_m[101:203, 302:409] = 0.9
    scene = decompose_frame(make_frame(depth_m))
    assert scene.grid.step == 3
    (region,) = upsample_regions(scene, np.arange(2, dtype=np.int32), np.array([1])).values()
    assert np.array_equal(region.full_mask(depth_m.shape), depth_m < 1)


def test_weights_match_the_feature_code():
    """A failure means: raise FEATURE_VERSION, refit the networks, and record the fingerprint."""
    with np.load(WEIGHTS_PATH) as arrays:
        assert arrays["feature_version"] == FEATURE_VERSION
    assert len(load_network("pair").layers[0]) == PAIR_FEATURE_COUNT + 1
    assert len(load_network("objectness").layers[0]) == OBJECTNESS_FEATURE_COUNT + 1

    graph = decompose_frame(sim.render(OCCLUDED_BOX, SimCamera(noise=0)).frame).graph
    labels = np.arange(len(graph.segments), dtype=np.int32)
    partition = score_pairs(labels, graph, lambda pairs, *_: np.zeros(len(pairs)))
    pair_features = compute_pair_features(graph.segments, graph.edges, graph.adjacency)[2]
    means = np.append(pair_features.mean(0), compute_objectness_features(partition)[1:].mean(0))
    fingerprint = means @ np.random.default_rng(0).choice([-1, 1], (len(means), 6))
    assert fingerprint.tolist() == pytest.approx(FEATURE_FINGERPRINTS[FEATURE_VERSION], abs=0.05)
