"""`teach`, `evaluate` and `detect` on BOP splits and COCO files that the simulator made."""

import csv
import json

import cv2
import numpy as np
import pytest
import trimesh
from calibration_samples import write_file
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.spatial.transform import Rotation
from server_fixtures import encode_png, run_cli

from rangesight.drivers import sim
from rangesight.models import Model, Pose
from rangesight.models.exchange.result_files import encode_mask
from rangesight.models.lab.pose_metrics import ReferenceShape, compute_pose_errors

CAMERA = sim.SimCamera(size=(240, 196), image="colour", distortion=False)
SIZES_M = {"carton": (0.12, 0.07, 0.05), "tower": (0.04, 0.06, 0.11)}
COLOURS = {"carton": (0.8, 0.2, 0.1), "tower": (0.1, 0.3, 0.8)}
CATEGORY_IDS = {"carton": 3, "tower": 7}
TEACH_YAWS_DEG, TEST_YAWS_DEG = (10, 40, 70, 100, 130, 160), (25, 115)


def render_scene(yaw_deg):
    """Return a frame, and each object's label, mask and pose (4, 4) in metres."""
    placed, poses = [], []
    for (label, size_m), x_m in zip(SIZES_M.items(), (-0.1, 0.1), strict=True):
        placed.append(sim.Placed(sim.box(*size_m).recoloured(COLOURS[label]), x_m, 0, yaw_deg))
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_euler("z", yaw_deg, degrees=True).as_matrix()
        pose[:3, 3] = x_m, 0, size_m[2] / 2
        poses.append(CAMERA.from_table @ pose)
    frame, truth = sim.render(placed, CAMERA, seed=yaw_deg)
    return frame, list(zip(SIZES_M, truth.masks, poses, strict=True))


def encode_depth(frame):
    return encode_png(np.rint(frame.depth_m * 1000).astype(np.uint16))


def write_bop_split(root, name, yaws_deg):
    """Write scene 5. The tower of its first image is marked as barely visible."""
    scene, tables, lens = (
        root / name / "000005",
        {"gt": {}, "gt_info": {}, "camera": {}},
        CAMERA.lens,
    )
    for index, yaw_deg in enumerate(yaws_deg):
        frame, objects = render_scene(yaw_deg)
        write_file(scene / f"depth/{yaw_deg:06}.png", encode_depth(frame))
        write_file(scene / f"rgb/{yaw_deg:06}.png", encode_png(frame.image))
        matrix = [lens.fx, 0, lens.cx, 0, lens.fy, lens.cy, 0, 0, 1]
        tables["camera"][yaw_deg] = {"cam_K": matrix, "depth_scale": 1}
        tables["gt_info"][yaw_deg] = [{"visib_fract": 1}, {"visib_fract": 1 if index else 0.1}]
        tables["gt"][yaw_deg] = []
        for row, (label, mask, pose) in enumerate(objects):
            write_file(
                scene / f"mask_visib/{yaw_deg:06}_{row:06}.png", encode_png(mask * np.uint8(255))
            )
            rotation, translation_mm = pose[:3, :3].round(3).ravel(), pose[:3, 3] * 1000
            fields = {"cam_R_m2c": rotation.tolist(), "cam_t_m2c": translation_mm.tolist()}
            tables["gt"][yaw_deg].append({"obj_id": CATEGORY_IDS[label], **fields})
    for kind, table in tables.items():
        write_file(scene / f"scene_{kind}.json", table)
    write_file(root / "models/models_info.json", {i: {"name": n} for n, i in CATEGORY_IDS.items()})
    for label, size_m in SIZES_M.items():
        mesh = trimesh.creation.box(np.multiply(size_m, 1000))
        write_file(root / f"models/obj_{CATEGORY_IDS[label]:06}.ply", mesh.export(file_type="ply"))
    return root / name


def write_coco_dataset(directory, yaws_deg, with_masks=True, edit=lambda rows: None):
    images, rows = [], []
    for yaw_deg in yaws_deg:
        frame, objects = render_scene(yaw_deg)
        write_file(directory / f"{yaw_deg}_depth.png", encode_depth(frame))
        write_file(directory / f"{yaw_deg}_color.png", encode_png(frame.image))
        width, height = CAMERA.size
        name = f"{yaw_deg}_color.png"
        images.append({"id": yaw_deg, "file_name": name, "width": width, "height": height})
        for label, mask, _ in objects:
            row = {"id": len(rows) + 1, "image_id": yaw_deg, "category_id": CATEGORY_IDS[label]}
            row |= {"bbox": cv2.boundingRect(mask.view(np.uint8)), "area": 1, "iscrowd": 0}
            rows.append(row | ({"segmentation": encode_mask(mask)} if with_masks else {}))
    edit(rows)
    categories = [{"id": category_id, "name": name} for name, category_id in CATEGORY_IDS.items()]
    document = {"info": {}, "images": images, "annotations": rows, "categories": categories}
    write_file(directory / "annotations.json", document)
    lens = {key: getattr(CAMERA.lens, key) for key in ("fx", "fy", "cx", "cy")}
    write_file(directory / "camera.json", {**lens, "depth_scale": 0.001})
    return directory


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    root = tmp_path_factory.mktemp("bop")
    write_bop_split(root, "test", TEST_YAWS_DEG)
    result = run_cli("teach", root / "model.rsm", write_bop_split(root, "teach", TEACH_YAWS_DEG))
    assert "Taught 11 examples" in result.out, result.err
    assert "omitted 1 annotation(s) less than 30% visible" in result.err
    return root / "model.rsm"


def evaluate(model_path, dataset, tmp_path):
    result = run_cli("evaluate", model_path, dataset, "--json", "--report", tmp_path / "out.html")
    assert result.code == 0, result.err
    return json.loads(result.out)


def test_teach_stores_the_meshes_and_poses_of_a_bop_split_in_metres(model_path):
    with Model.open(model_path, read_only=True) as model:
        assert np.ptp(model.get_mesh("tower").vertices_m, 0) == pytest.approx(SIZES_M["tower"])
        example = model.list_examples("carton")[0]
        assert len(model.list_changes()) == 1
    expected = render_scene(TEACH_YAWS_DEG[0])[1][0][2]
    assert example.pose.to_matrix() == pytest.approx(expected, abs=1e-3)
    assert example.group == "000005"


def test_evaluate_scores_detection_on_a_bop_split(model_path, tmp_path):
    report = evaluate(model_path, model_path.with_name("test"), tmp_path)
    detection = report["detection"]
    assert (report["views"], report["error"], detection["objects"]) == (3, 0, 3)
    assert (detection["recall"], detection["precision"], report["misses"]) == (100, 100, [])
    assert detection["mask_ap"] > 60
    assert (report["pose"]["add_s_5mm"], report["pose"]["gross_errors"]) == (100, 0)


def test_detect_writes_bop_poses_in_millimetres(model_path, tmp_path):
    path = tmp_path / "poses.csv"
    assert run_cli("detect", model_path, model_path.with_name("test"), "--bop", path).code == 0
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert len(rows) == 4
    for row in rows:
        objects = render_scene(int(row["im_id"]))[1]
        (expected,) = (
            pose for label, _, pose in objects if CATEGORY_IDS[label] == int(row["obj_id"])
        )
        rotation = np.array(row["R"].split(), float).reshape(3, 3)
        assert row["scene_id"] == "5"
        assert np.array(row["t"].split(), float) == pytest.approx(1000 * expected[:3, 3], abs=5)
        assert np.abs(rotation.T @ expected[:3, :3]) == pytest.approx(np.eye(3), abs=0.1)


def test_detect_adds_poses_to_tracks(model_path, tmp_path):
    directory = write_coco_dataset(tmp_path, [25, 26, 27])
    result = run_cli("detect", model_path, directory, "--track", "--object-pose", "--json")
    objects = json.loads(result.out.splitlines()[-1])["objects"]
    assert {row["label"] for row in objects if row["pose"] and row["track"]} == SIZES_M.keys()


def test_lab_takes_each_annotation_as_a_view(model_path, tmp_path):
    options = "--channels", "colour", "--no-curves", "--json", "--report", tmp_path / "lab.html"
    (experiment,) = json.loads(run_cli("lab", model_path.parent, *options).out)["studies"]
    assert experiment["protocol"].startswith("2 classes. One run of 11 views taught and 3 tested")
    assert experiment["best"]["error"] == 0


def test_pose_errors_tell_a_symmetry_from_an_offset():
    corners_m = trimesh.creation.box((0.3, 0.4, 0.001)).vertices
    shape, identity = ReferenceShape(corners_m, 0.5), Pose(np.eye(3), np.zeros(3))
    half_turn, offset = Pose(np.diag([-1, -1, 1]), np.zeros(3)), Pose(np.eye(3), [0.01, 0, 0])
    assert compute_pose_errors(shape, identity, half_turn) == pytest.approx((1, 0))
    assert compute_pose_errors(shape, identity, offset) == pytest.approx((0.02, 0.01))


def test_evaluate_shows_each_kind_of_miss_and_agrees_with_cocoeval(model_path, tmp_path):
    def corrupt_annotations(rows):
        rows[0]["category_id"] = CATEGORY_IDS["tower"]
        empty_corner = np.zeros(CAMERA.size[::-1], bool)
        empty_corner[-30:, :30] = True
        rows[3]["segmentation"] = encode_mask(empty_corner)

    dataset = write_coco_dataset(tmp_path / "coco", TEST_YAWS_DEG, edit=corrupt_annotations)
    report = evaluate(model_path, dataset, tmp_path)
    detection = report["detection"]
    assert (detection["found"], detection["recall"], detection["precision"]) == (75, 50, 50)
    assert {(miss["kind"], miss["label"], miss["answer"]) for miss in report["misses"]} == {
        ("wrong name", "tower", "carton"),
        ("not found", "tower", None),
        ("false detection", None, "tower"),
    }
    assert "tower taken for carton" in (tmp_path / "out.html").read_text("utf-8")

    assert run_cli("detect", model_path, dataset, "--coco", tmp_path / "results.json").code == 0
    truth = COCO(dataset / "annotations.json")
    reference = COCOeval(truth, truth.loadRes(str(tmp_path / "results.json")), "segm")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert detection["mask_ap"] == pytest.approx(100 * reference.stats[0])
    assert 0 < detection["mask_ap"] < 70


def test_boxes_alone_teach_and_are_scored_by_box_ap(tmp_path):
    teach = write_coco_dataset(tmp_path / "teach", TEACH_YAWS_DEG, with_masks=False)
    test = write_coco_dataset(tmp_path / "test", TEST_YAWS_DEG, with_masks=False)
    arguments = teach / "annotations.json", "--channels", "geometry,colour"
    assert "Taught 12" in run_cli("teach", tmp_path / "m.rsm", *arguments).out
    detection = evaluate(tmp_path / "m.rsm", test, tmp_path)["detection"]
    assert (detection["mask_ap"], detection["recall"]) == (None, 100)
    assert detection["box_ap"] > 60
