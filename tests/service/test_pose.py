import json
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from pose_fixtures import BRACKET, CAMERA, CARTON, TABLE, build_mesh, measure_error
from server_fixtures import run_cli, serve

from rangesight.drivers import sim
from rangesight.drivers.formats.rangesight import Writer
from rangesight.drivers.sim import Placed
from rangesight.models import Pose
from rangesight.service.client import Client

PLACED = Placed(BRACKET, 0.05, 0.02, 140)
GRASP_ROUTE = "/v1/classes/bracket/grasp"


def write_stl(path, sim_object):
    mesh = build_mesh(sim_object)
    trimesh.Trimesh(mesh.vertices_m * 1000, mesh.faces).export(path)
    return path


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Holds a model that knows the bracket from its CAD file alone."""
    directory = tmp_path_factory.mktemp("pose")
    arguments = "--mesh", write_stl(directory / "bracket.stl", BRACKET), "--label", "bracket"
    result = run_cli("teach", directory / "model.rsm", *arguments, "--mesh-units", "mm")
    assert "160 x 80 x 100 mm" in result.out, result.err
    return directory


@pytest.fixture(scope="module")
def server(directory):
    (directory / "served.rsm").write_bytes((directory / "model.rsm").read_bytes())
    with serve(directory / "served.rsm") as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url, timeout=120) as client:
        yield client


def test_teach_refuses_a_mesh_without_a_unit_and_creates_no_model(directory, tmp_path):
    result = run_cli("teach", tmp_path / "m", "--mesh", directory / "bracket.stl", "--label", "a")
    assert result.code == 1
    assert "--mesh-units" in result.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("image", ["colour", "amplitude", None])
def test_class_taught_from_cad_alone_is_named_and_posed(client, image):
    frame = sim.render(
        [PLACED, Placed(sim.sphere(0.04), -0.17)], replace(CAMERA, image=image)
    ).frame
    bracket, sphere = client.detect(frame, pose=True, camera_pose=TABLE).objects
    assert (bracket.label, bracket.reference, sphere.label) == ("bracket", "table", None)
    assert measure_error(bracket.pose, PLACED) < 0.004
    assert sphere.pose is None
    assert measure_error(client.classify(frame, pose=True, camera_pose=TABLE).pose, PLACED) < 0.004
    assert client.detect(frame).objects[0].label == "bracket"


def test_detect_prints_pose_and_pick_only_on_request(directory, tmp_path):
    with (tmp_path / "scene.rsr").open("wb") as file:
        Writer(file).write(sim.render([PLACED, Placed(sim.sphere(0.04), -0.17)], CAMERA).frame)
    arguments = "detect", directory / "model.rsm", tmp_path / "scene.rsr"
    assert not {"pose", "pick"} & json.loads(run_cli(*arguments, "--json").out)["objects"][0].keys()
    bracket, sphere = json.loads(run_cli(*arguments, "--json", "--object-pose").out)["objects"]
    assert {"rotation", "translation_m", "quaternion_xyzw", "score"} <= bracket["pose"].keys()
    assert sphere["pose"] is None
    assert "pick 1: suction at" in run_cli(*arguments, "--object-pose").out


def test_demonstrated_grasp_follows_the_object(server, client):
    def detect(placed):
        frame = sim.render([placed], CAMERA).frame
        return client.detect(frame, pose=True, camera_pose=TABLE).objects[0]

    body = {
        "translation_m": (0.05, 0, 0.04),
        "quaternion_xyzw": (1, 0, 0, 0),
        "object_pose": detect(Placed(BRACKET)).pose.model_dump(),
    }
    assert server.http.put(GRASP_ROUTE, json=body).status_code == 200
    pick = detect(Placed(BRACKET, 0.1, 0.05, 90)).pick
    assert pick.kind == "grasp"
    assert pick.position_m == pytest.approx((0.1, 0.1, 0.04), abs=0.005)

    client.teach_grasp("bracket", Pose(np.eye(3), (0, 0.03, 0.04)), detect(Placed(BRACKET)).pose)
    assert detect(Placed(BRACKET)).pick.position_m == pytest.approx((0, 0.03, 0.04), abs=0.005)

    client.teach_grasp("bracket", Pose(np.eye(3), (0, 0, 0.1)))
    assert server.http.get(GRASP_ROUTE).json()["translation_m"] == [0, 0, 0.1]
    assert server.http.delete(GRASP_ROUTE).status_code == 200
    assert detect(Placed(BRACKET)).pick.kind == "suction"


def test_uploaded_mesh_replaces_the_previous_one_and_can_be_removed(server, client, tmp_path):
    client.teach_mesh("part", write_stl(tmp_path / "a.stl", CARTON.scaled(2)), "mm")
    example_count = client.classes()["part"]
    client.teach_mesh("part", write_stl(tmp_path / "b.stl", CARTON), "mm")
    assert client.classes()["part"] == example_count
    assert server.http.get("/v1/classes/part/mesh").json()["size_m"] == [0.16, 0.1, 0.06]
    assert server.http.delete("/v1/classes/part/mesh").status_code == 200
    assert "part" not in client.classes()


@pytest.mark.parametrize(
    ("method", "route", "options", "status", "cause"),
    [
        ("PUT", "/v1/classes/a/mesh?format=stl", {"content": b"solid"}, 422, "mesh-units"),
        ("PUT", "/v1/classes/a/mesh?format=ply&mesh_units=mm", {"content": b"?"}, 422, "PLY"),
        ("PUT", GRASP_ROUTE, {"json": {"translation_m": (0, 0, 0)}}, 422, "quaternion_xyzw"),
        (
            "PUT",
            GRASP_ROUTE,
            {"json": {"translation_m": (0, 0, 0), "quaternion_xyzw": (0, 0, 0, 0)}},
            422,
            "length 0",
        ),
        ("GET", "/v1/classes/a/mesh", {}, 404, "no class"),
        ("POST", "/v1/detect?camera_pose=[]", {}, 422, "camera_pose must be JSON"),
    ],
)
def test_invalid_request_names_the_cause(server, method, route, options, status, cause):
    response = server.http.request(method, route, **options)
    assert response.status_code == status
    assert cause in response.json()["detail"]
