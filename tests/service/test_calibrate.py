import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from server_fixtures import run_cli

from rangesight.drivers import InputError, sim
from rangesight.drivers.sim.primitives import make_rigid_transform
from rangesight.models.scene.find import segment_objects
from rangesight.models.scene.geometry import Pose
from rangesight.models.scene.localisation.calibration import fit_pose
from rangesight.models.scene.localisation.measurement import localise_region

TRANSFORM = make_rigid_transform((0.4, -0.2, 0.9), (100, 30, -20))
CAMERA_POINTS = np.array(
    [(-0.2, 0.1, 0.8), (0.2, 0.1, 0.7), (0.2, -0.1, 1.1), (-0.2, 0, 1.3), (0, 0.2, 1)]
)
PAIRS = np.hstack([CAMERA_POINTS, CAMERA_POINTS @ TRANSFORM[:3, :3].T + TRANSFORM[:3, 3]])


def format_table(rows=PAIRS, separator=",", **options):
    text = io.StringIO()
    np.savetxt(text, rows, "%.6f", separator, **options)
    return text.getvalue()


def perturb_pairs(row, column, value):
    rows = PAIRS.copy()
    rows[row, column] += value
    return rows


@pytest.fixture
def calibrate(tmp_path):
    def run(text, *arguments):
        (tmp_path / "pairs.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return run_cli(
            "calibrate", tmp_path / "pairs.csv", "-o", tmp_path / "pose.json", *arguments
        )

    return run


def test_calibrate_prints_the_residual_and_writes_a_pose(calibrate, tmp_path):
    result = calibrate(format_table(perturb_pairs(2, 4, 0.005)), "--name", "robot")
    assert result.code == 0
    assert "residual 1." in result.out
    assert "line 3" in result.out
    pose = Pose.load(tmp_path / "pose.json")
    assert pose.name == "robot"
    assert pose.apply(CAMERA_POINTS) == pytest.approx(PAIRS[:, 3:], abs=0.005)


@pytest.mark.parametrize(
    "text",
    [
        format_table(PAIRS[:3]),
        format_table(separator="  ", header="cam_x cam_y cam_z x y z"),
        format_table(separator=";")
        .replace(".", ",")
        .replace("\n", "\r\n;;;;;\r\n")
        .encode("utf-8-sig"),
        ("Cell 4, Mai\n\n" + format_table(separator="\t")).encode("utf-16"),
        "".join(f"corner {n}, {line}\n" for n, line in enumerate(format_table().split())),
        "".join(f"{n},{line}\n" for n, line in enumerate(format_table().split())),
        "X (mm),Y (mm),Z (mm),cameraX,cameraY,cameraZ\n"
        + format_table(np.hstack([PAIRS[:, 3:] * 1000, CAMERA_POINTS])),
    ],
    ids=["three", "numpy", "European", "titled UTF-16", "named", "numbered", "headed"],
)
def test_calibrate_reads_spreadsheet_and_script_formats(calibrate, text):
    response = json.loads(calibrate(text, "--json").out)
    assert response["translation_m"] == pytest.approx(TRANSFORM[:3, 3], abs=1e-4)
    assert response["residual_m"] < 1e-5


def test_calibrate_applies_unit_options(calibrate):
    result = calibrate(
        format_table(PAIRS * 1000), "--units", "mm", "--camera-units", "mm", "--json"
    )
    assert json.loads(result.out)["translation_m"] == pytest.approx(TRANSFORM[:3, 3], abs=1e-4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no point pairs"),
        (format_table(PAIRS[:2]), "at least 3"),
        (format_table(np.linspace(PAIRS[0], PAIRS[1], 5)), "one line"),
        (format_table(PAIRS[[0, 0, 0]]), "one line or spot"),
        (format_table(PAIRS * (1, 1, 1, 1, 1, -1)), "mirror"),
        (format_table(PAIRS * (1, 1, 1, 1000, 1000, 1000)), "units"),
        (format_table(PAIRS * 1000), "--camera-units"),
        (format_table(perturb_pairs(0, 1, np.nan)), "line 1, column 2"),
        (format_table(perturb_pairs(3, 5, 0.1)), "line 4"),
        (format_table(PAIRS[:, :5]), "5 numbers"),
        ("0" * 1_000_001, "over 1,000,000 bytes"),
    ],
    ids=lambda value: value[:16],
)
def test_calibrate_rejects_pairs_that_determine_no_pose(calibrate, tmp_path, text, cause):
    result = calibrate(text)
    assert result.code == 1
    assert cause in result.err
    assert not (tmp_path / "pose.json").exists()


@given(st.tuples(*[st.floats(-180, 180)] * 3), st.booleans())
def test_fit_pose_recovers_any_rigid_transform(rotation_deg, flat):
    transform = make_rigid_transform((1, 2, 3), rotation_deg)
    camera_points = CAMERA_POINTS * (1, 1, not flat) + (0, 0, flat)
    pose = fit_pose(
        np.hstack([camera_points, camera_points @ transform[:3, :3].T + transform[:3, 3]])
    ).pose
    assert pose.rotation == pytest.approx(transform[:3, :3], abs=1e-6)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"rotation": [[2,0,0],[0,1,0],[0,0,1]], "translation_m": [0,0,0]}']
)
def test_pose_load_names_a_malformed_file(tmp_path, text):
    (tmp_path / "pose.json").write_text(text)
    with pytest.raises(InputError, match=r"pose\.json"):
        Pose.load(tmp_path / "pose.json")


def test_pose_save_and_load_accept_a_str(tmp_path):
    path = str(tmp_path / "pose.json")
    Pose.from_matrix(TRANSFORM, "robot").save(path)
    assert Pose.load(path).to_matrix() == pytest.approx(TRANSFORM)


def test_calibrate_replaces_a_pose_but_no_other_file(calibrate, tmp_path):
    assert calibrate(format_table()).code == calibrate(format_table()).code == 0
    (tmp_path / "pose.json").write_text('{"fx": 525}')
    assert calibrate(format_table()).code == 1
    assert (tmp_path / "pose.json").read_text() == '{"fx": 525}'
    pairs_path = tmp_path / "pairs.csv"
    assert run_cli("calibrate", pairs_path, "-o", pairs_path).code == 1
    assert pairs_path.read_text() == format_table()


@pytest.mark.parametrize("elevation_deg", [38, 60, 90])
def test_top_face_recipe_recovers_the_simulated_camera_pose(elevation_deg):
    camera = sim.SimCamera(elevation_deg=elevation_deg, distance_m=0.9)
    top_pairs, centroid_pairs = [], []
    for index, (x_m, y_m) in enumerate(
        [(-0.2, -0.1), (0.2, -0.1), (0.2, 0.15), (-0.2, 0.15), (0, 0)]
    ):
        block = sim.Placed(sim.box(0.1, 0.08, 0.06), x_m, y_m, 25 * index)
        frame = sim.render([block], camera, seed=index).frame
        segmentation = segment_objects(frame)
        location = localise_region(frame, segmentation.regions[0], segmentation.support)
        top_pairs.append((*location.top_point_m, x_m, y_m, 0.06))
        centroid_pairs.append((*location.position_m, x_m, y_m, 0.03))

    def compute_error_m(pairs):
        table_point_m = np.array([0.05, 0.05, 0.03, 1])
        actual_m = fit_pose(pairs).pose.apply((camera.from_table @ table_point_m)[:3])
        return np.linalg.norm(actual_m - table_point_m[:3])

    assert compute_error_m(top_pairs) < 0.004
    assert compute_error_m(centroid_pairs) > 0.015
