from dataclasses import replace

import cv2
import numpy as np
import pytest
import trimesh
from pose_fixtures import (
    BRACKET,
    CAMERA,
    CARTON,
    MARKED_CARTON,
    TABLE,
    FakeStore,
    build_mesh,
    estimate_poses,
    get_true_pose,
    measure_error,
    measure_objects,
    render_example,
)

from rangesight.drivers import Lens, sim
from rangesight.drivers.sim import Placed
from rangesight.models.mesh import Mesh
from rangesight.models.mesh.views import MESH_GROUP
from rangesight.models.pose import confirmation
from rangesight.models.pose import estimator as estimator_module
from rangesight.models.pose.estimator import RegistrationPoseEstimator
from rangesight.models.pose.projection import project_pose
from rangesight.models.scene.geometry import Pose

CAN = sim.cylinder(0.04, 0.12)


@pytest.fixture(scope="module")
def estimator():
    store = FakeStore()
    store.add("bracket", mesh=build_mesh(BRACKET))
    store.add("carton", mesh=build_mesh(CARTON))
    can = trimesh.creation.cylinder(0.04, 0.12, sections=48)
    store.add("can", mesh=Mesh(can.vertices + np.array((0, 0, 0.06)), can.faces))
    views = [render_example(Placed(MARKED_CARTON, yaw_deg=yaw_deg)) for yaw_deg in (20, 200)]
    store.add("marked", mesh=build_mesh(CARTON), views=views)
    return RegistrationPoseEstimator(store)


@pytest.mark.parametrize("yaw_deg", [0, 75, 180, 250])
@pytest.mark.parametrize("size", [(176, 144), (320, 240)])
def test_mesh_pose_is_within_4_mm_on_time_of_flight_frames(estimator, yaw_deg, size):
    placed = Placed(BRACKET, 0.12, 0.05, yaw_deg)
    camera = replace(CAMERA, size=size, image="amplitude")
    (result,) = estimate_poses(estimator, [placed], ["bracket"], camera)
    assert measure_error(result.pose, placed) < 0.004
    assert result.pose.symmetries == ()


def test_pose_is_found_when_the_object_is_partly_occluded(estimator):
    placed = Placed(BRACKET, 0, 0, 20), Placed(sim.box(0.05, 0.03, 0.2), -0.05, -0.12)
    result, occluder = estimate_poses(estimator, placed, ["bracket", None])
    assert measure_error(result.pose, placed[0]) < 0.004
    assert occluder.pose is None


@pytest.mark.parametrize("sim_object", [CAN, sim.sphere(0.06), CARTON, BRACKET.scaled(0.7)])
def test_pose_is_none_for_another_shape(estimator, sim_object):
    assert estimate_poses(estimator, [Placed(sim_object, yaw_deg=30)], ["bracket"])[0].pose is None


def test_pose_is_none_without_a_principal_point(estimator):
    lens = Lens(CAMERA.lens.fx, CAMERA.lens.fy)
    (result,) = estimate_poses(estimator, [Placed(BRACKET)], ["bracket"], lens=lens)
    assert result.pose is result.pick.position_m is None


def test_plain_carton_reports_its_three_half_turns(estimator):
    (result,) = estimate_poses(estimator, [Placed(CARTON, yaw_deg=30)], ["carton"])
    assert [symmetry.order for symmetry in result.pose.symmetries] == [2, 2, 2]
    axes = np.abs([symmetry.axis for symmetry in result.pose.symmetries])
    assert axes.sum(axis=0) == pytest.approx((1, 1, 1), abs=0.15)


def test_plain_can_reports_a_continuous_symmetry(estimator):
    (result,) = estimate_poses(estimator, [Placed(CAN)], ["can"])
    spin, flip = result.pose.symmetries
    assert (spin.order, flip.order) == (None, 2)
    assert spin.axis == pytest.approx((0, 0, 1), abs=0.05)
    assert spin.point_m[:2] == pytest.approx((0, 0), abs=0.003)


@pytest.mark.parametrize("yaw_deg", [-30, 60, 150, 240])
def test_appearance_resolves_a_geometric_symmetry(estimator, yaw_deg):
    placed = Placed(MARKED_CARTON, 0.05, 0, yaw_deg)
    camera = replace(CAMERA, light=0.5, lamp_deg=40)
    (result,) = estimate_poses(estimator, [placed], ["marked"], camera)
    assert measure_error(result.pose, placed) < 0.004
    assert result.pose.symmetries == ()


def test_mesh_pose_confirms_a_candidate_only_of_the_same_shape(estimator):
    placed = [Placed(BRACKET, -0.12), Placed(CAN, 0.15)]
    results = estimate_poses(estimator, placed, [None, None], candidate="bracket")
    assert [result.label for result in results] == ["bracket", None]


@pytest.mark.parametrize(
    ("group", "is_distinctive", "familiarity", "expected"),
    [
        (MESH_GROUP, False, 0.1, "bracket"),
        ("real", False, 0.4, None),
        ("real", True, 0.4, "bracket"),
        ("real", True, 0.1, None),
    ],
)
def test_mesh_fit_names_a_rendered_class_or_a_distinctive_near_miss(
    group, is_distinctive, familiarity, expected, monkeypatch
):
    if is_distinctive:  # The bracket is nearly a box, with a box's 8 symmetries.
        monkeypatch.setattr(confirmation, "_MAX_DISTINCTIVE_SYMMETRY_COUNT", 20)
    store = FakeStore()
    store.add("bracket", build_mesh(BRACKET), [render_example(Placed(BRACKET))], group=group)
    confirm = RegistrationPoseEstimator(store).confirm_by_mesh_fit
    placed = [Placed(BRACKET, -0.12), Placed(CARTON, 0.15)]
    frame, results, *_ = measure_objects(placed, [None, None], candidate="bracket")
    confirmed = [
        confirm(frame, r.region, replace(r.prediction, familiarity=familiarity)) for r in results
    ]
    assert [prediction.label for prediction in confirmed] == [expected, None]


def test_fragments_on_one_posed_mesh_are_merged(estimator):
    placed = [Placed(BRACKET, yaw_deg=10), Placed(CAN, 0.14)]

    def split_first_mask(masks):
        is_left = np.arange(masks[0].shape[1]) < np.quantile(np.nonzero(masks[0])[1], 0.75)
        return [masks[0] & is_left, masks[0] & ~is_left, masks[1]]

    results = estimate_poses(
        estimator, placed, ["bracket", None, None], edit_masks=split_first_mask
    )
    assert [result.label for result in results] == ["bracket", None]
    assert np.array_equal(results[0].mask, sim.render(placed, CAMERA).truth.masks[0])


def test_second_object_is_split_from_a_posed_mesh(estimator):
    placed = [Placed(BRACKET), Placed(sim.sphere(0.035), 0.117)]
    options = {"candidate": "bracket", "edit_masks": lambda masks: [masks[0] | masks[1]]}
    results = estimate_poses(estimator, placed, [None], **options)
    assert [result.label for result in results] == ["bracket", None]
    assert measure_error(results[0].pose, placed[0]) < 0.004
    for result, mask in zip(results, sim.render(placed, CAMERA).truth.masks, strict=True):
        assert (result.mask & mask).sum() / (result.mask | mask).sum() > 0.8


def test_views_without_a_mesh_are_registered_into_one_model():
    store = FakeStore()
    views = [render_example(Placed(BRACKET, yaw_deg=yaw)) for yaw in range(0, 360, 40)]
    store.add("bracket", views=[(frame, None) for frame, _ in views])
    estimator = RegistrationPoseEstimator(store)
    (first,) = estimate_poses(estimator, [Placed(BRACKET)], ["bracket"])
    to_table = TABLE.to_matrix() @ first.pose.to_camera
    assert to_table[:3, 3] == pytest.approx(first.oriented_box.centre_m, abs=0.008)
    assert pytest.approx(np.array(first.oriented_box.axes), abs=0.1) == to_table[:3, :3].T
    for yaw_deg in (100, 180, 300):
        placed = Placed(BRACKET, -0.1, 0.05, yaw_deg)
        (result,) = estimate_poses(estimator, [placed], ["bracket"])
        expected = get_true_pose(placed) @ to_table
        assert result.pose.translation_m == pytest.approx(expected[:3, 3], abs=0.008)
        assert np.array(result.pose.rotation) == pytest.approx(expected[:3, :3], abs=0.12)


def test_annotated_views_without_a_mesh_keep_the_annotated_axes():
    store = FakeStore()
    store.add("bracket", views=[render_example(Placed(BRACKET, yaw_deg=y)) for y in (0, 120, 240)])
    placed = Placed(BRACKET, 0.1, 0, 170)
    (result,) = estimate_poses(RegistrationPoseEstimator(store), [placed], ["bracket"])
    assert measure_error(result.pose, placed) < 0.004


def test_grasp_is_returned_in_the_reference_frame_until_the_axes_change():
    store = FakeStore()
    store.add("bracket", mesh=build_mesh(BRACKET))
    estimator = RegistrationPoseEstimator(store)
    grasp = estimator.bind_grasp("bracket", Pose(np.diag((1, -1, -1)), (0.05, 0, 0.04)))
    store.add("bracket", mesh=build_mesh(BRACKET), grasp=grasp)
    placed = [Placed(BRACKET, 0.1, 0.05, 90)]
    pick = estimate_poses(estimator, placed, ["bracket"])[0].pick
    assert pick.kind == "grasp"
    assert pick.position_m == pytest.approx((0.1, 0.1, 0.04), abs=0.004)
    assert abs(np.dot(pick.quaternion_xyzw, (0.5**0.5, 0.5**0.5, 0, 0))) > 0.999

    mesh = build_mesh(BRACKET)
    store.add("bracket", mesh=replace(mesh, vertices_m=mesh.vertices_m + 0.1), grasp=grasp)
    (result,) = estimate_poses(estimator, placed, ["bracket"])
    assert result.pick.kind == "suction"
    assert "teach the grasp again" in result.assumed[-1]


def test_projected_outline_matches_the_silhouette(estimator):
    (result,) = estimate_poses(estimator, [Placed(BRACKET, 0.15, 0.1, 40)], ["bracket"])
    drawing = project_pose(result.pose, CAMERA.lens)
    polygons = [np.rint(outline).astype(np.int32) for outline in drawing.outlines]
    filled = cv2.fillPoly(np.zeros(result.mask.shape, np.uint8), polygons, 1) > 0
    assert (filled & result.mask).sum() / (filled | result.mask).sum() > 0.85
    assert drawing.axes[3, 1] < drawing.axes[0, 1]


def test_warm_up_runs_a_whole_search(estimator, monkeypatch):
    calls = []
    monkeypatch.setattr(estimator_module, "decide_pose", lambda *arguments: calls.append(arguments))
    estimator.warm_up()
    ((model, _, ranked),) = calls
    assert model.appearance is not None
    assert ranked.scores[0] > 0.8
