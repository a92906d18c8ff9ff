import numpy as np
import pytest
import trimesh
from PIL import Image

from rangesight.drivers import InputError, Lens
from rangesight.drivers.errors import TooLargeError
from rangesight.models.mesh import Mesh, loading, triangle_mesh
from rangesight.models.mesh.loading import decode_mesh, load_mesh
from rangesight.models.mesh.rasteriser import render_mesh
from rangesight.models.scene.geometry import Pose

BOX_MM = trimesh.creation.box((200, 100, 50))
TRIANGLE_OBJ = b"v 0 0 0\nv 90 0 0\nv 0 90 0\n"
FRONTAL_POSE = Pose(np.eye(3), (0, 0, 1))


@pytest.mark.parametrize("file_name", ["a.stl", "a.STL", "a.ply", "a.obj", "a.glb", "a.gltf"])
def test_load_mesh_converts_each_format_to_metres(tmp_path, file_name):
    BOX_MM.export(tmp_path / file_name)
    mesh = load_mesh(str(tmp_path / file_name), "mm")
    assert np.ptp(mesh.bounds_m, axis=0) == pytest.approx((0.2, 0.1, 0.05))
    assert not mesh.has_colour


def test_gltf_parts_are_placed_by_their_node_transforms():
    scene = trimesh.Scene()
    for x_m in (0, 0.3):
        offset = trimesh.transformations.translation_matrix((x_m, 0, 0))
        scene.add_geometry(trimesh.creation.box((0.1, 0.1, 0.1)), transform=offset)
    mesh = decode_mesh(scene.export(file_type="glb"), "assembly.glb")
    assert mesh.bounds_m[:, 0] == pytest.approx((-0.05, 0.35))


@pytest.mark.parametrize(
    ("data", "file_name", "units", "cause"),
    [
        (BOX_MM.export(file_type="stl"), "a.stl", None, "--mesh-units"),
        (BOX_MM.export(file_type="stl"), "a.stl", "m", "229 m across.*--mesh-units"),
        (BOX_MM.export(file_type="glb"), "a.glb", None, "--mesh-units"),
        (BOX_MM.export(file_type="stl"), "a.stl", "yards", "one of m, cm"),
        (BOX_MM.export(file_type="stl")[:300], "a.stl", "mm", "no triangles|not a readable"),
        (b"", "a.stl", "mm", "empty"),
        (b"ply\nnonsense", "a.ply", "mm", "not a readable PLY"),
        (b"{}", "a.step", "mm", "ending in .stl"),
        (TRIANGLE_OBJ, "a.obj", "mm", "no triangles"),
        (TRIANGLE_OBJ + b"f 1 2 9\n", "a.obj", "mm", "not a readable OBJ"),
        (TRIANGLE_OBJ + b"f 1 2 2\n", "a.obj", "mm", "zero area"),
        (TRIANGLE_OBJ + b"v nan 0 0\nf 1 2 4\n", "a.obj", "mm", "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_decode_mesh_names_the_file_and_the_cause(data, file_name, units, cause):
    with pytest.raises(InputError, match=f"{file_name}: .*({cause})"):
        decode_mesh(data, file_name, units)


@pytest.mark.parametrize(
    ("module", "limit"), [(loading, "MAX_FILE_BYTES"), (triangle_mesh, "MAX_FACE_COUNT")]
)
def test_decode_mesh_enforces_size_limits(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 11)
    with pytest.raises(TooLargeError, match="coarser tessellation"):
        decode_mesh(BOX_MM.export(file_type="stl"), "a.stl", "mm")


@pytest.mark.parametrize("file_name", ["a.glb", "a.obj"])
def test_texture_survives_loading_storage_and_rendering(tmp_path, file_name):
    uv = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], float)
    texture = np.zeros((8, 8, 3), np.uint8)
    texture[:4, :4] = (255, 0, 0)
    visual = trimesh.visual.TextureVisuals(uv, image=Image.fromarray(texture))
    vertices_m = np.column_stack([(uv - 0.5) * (0.2, -0.2), np.zeros(4)])
    trimesh.Trimesh(vertices_m, [(0, 1, 2), (0, 2, 3)], visual=visual).export(tmp_path / file_name)

    mesh = Mesh.from_bytes(load_mesh(tmp_path / file_name, "m").to_bytes())
    rendering = render_mesh(mesh, FRONTAL_POSE, Lens(100, 100), (32, 32))
    is_top_left = (rendering.points_m[:, :2] < 0).all(axis=1)
    assert np.array_equal(rendering.colours[:, 0] == 255, is_top_left)


def test_render_mesh_keeps_the_nearest_surface():
    mesh = Mesh(BOX_MM.vertices / 1000, BOX_MM.faces[:, ::-1])
    rendering = render_mesh(mesh, FRONTAL_POSE, Lens(195, 195), (64, 64))
    assert rendering.depth_m[rendering.depth_m > 0] == pytest.approx(np.full(40 * 20, 0.975))
    assert rendering.normals == pytest.approx(np.tile((0, 0, -1), (800, 1)))


def test_from_bytes_rejects_other_data():
    with pytest.raises(InputError, match="malformed"):
        Mesh.from_bytes(b"not a mesh")
