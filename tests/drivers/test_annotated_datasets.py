"""BOP splits and COCO files."""

import json

import numpy as np
import pytest
from calibration_samples import BY_ROWS, LENS, SHAPE, write_file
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
from pycocotools import mask as coco_mask
from requirements import get_dataset_path

from rangesight.drivers import InputError, open_annotated_dataset

DEPTH, COLOUR = make_depth_mm(shape=SHAPE), make_colour(shape=SHAPE)
BOX = (10, 5, 30, 25)
MASK = np.zeros(SHAPE, np.uint8)
MASK[5:25, 10:30] = 1
ROTATION = [0, -1, 0, 1, 0, 0, 0, 0, 1]
COMPRESSED_COUNTS = coco_mask.encode(np.asfortranarray(MASK))["counts"].decode()
SEGMENTATIONS = {
    "polygon": [[10, 5, 30, 5, 30, 25, 10, 25]],
    "flat polygon": [10, 5, 30, 5, 30, 25, 10, 25],
    "run lengths": {"size": SHAPE, "counts": [485, *[20, 28] * 19, 20, 1655]},
    "compressed": {"size": SHAPE, "counts": COMPRESSED_COUNTS},
}


@pytest.fixture
def bop_scene(tmp_path):
    scene = tmp_path / "test/000048"
    save_image(scene / "depth/000003.png", DEPTH * 10)
    save_image(scene / "rgb/000003.png", COLOUR)
    save_image(scene / "mask_visib/000003_000000.png", MASK * 255)
    save_image(scene / "mask_visib/000003_000001.png", MASK * 0)
    poses = [{"obj_id": i, "cam_R_m2c": ROTATION, "cam_t_m2c": [10, 20, 900]} for i in (1, 2)]
    visibility = [
        {"visib_fract": 0.9, "bbox_visib": [10, 5, 20, 20]},
        {"visib_fract": 0, "bbox_visib": [-1] * 4},
    ]
    write_file(scene / "scene_gt.json", {"3": poses, "4": poses})
    write_file(scene / "scene_gt_info.json", {"3": visibility})
    write_file(scene / "scene_camera.json", {"3": {"cam_K": BY_ROWS, "depth_scale": 0.1}})
    models = {"1": {"name": "mug", "diameter": 120}, "2": {}, "3": {"name": "absent"}}
    write_file(tmp_path / "models/models_info.json", models)
    for object_id in (1, 3):
        write_file(tmp_path / f"models/obj_{object_id:06d}.ply", "ply")
    return scene


def build_coco(file_name="a_color.png", size=SHAPE[::-1], **row):
    return {
        "images": [{"id": 5, "file_name": file_name, "width": size[0], "height": size[1]}],
        "annotations": [{"image_id": 5, "category_id": 2, "bbox": [10, 5, 20, 20], **row}],
        "categories": [{"id": 1, "name": "bowl"}, {"id": 2, "name": "mug"}],
    }


def write_coco(directory, document):
    save_image(directory / "a_depth.png", DEPTH)
    save_image(directory / "a_color.png", COLOUR)
    return write_file(directory / "annotations.json", document)


def load_first(path):
    return open_annotated_dataset(path).scenes[0].load()


def test_bop_split_gives_masks_poses_and_meshes(tmp_path, bop_scene):
    dataset = open_annotated_dataset(bop_scene.parent)
    (scene,) = dataset.scenes
    assert (dataset.kind, scene.group, scene.scene_id, scene.image_id) == ("bop", "000048", 48, 3)
    assert dataset.category_ids == {"mug": 1, "obj_000002": 2, "absent": 3}
    assert dataset.meshes == {"mug": (tmp_path / "models/obj_000001.ply", 0.001, 0.12)}
    frame, (instance,) = scene.load()
    np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)
    np.testing.assert_array_equal(instance.apply(frame).mask, MASK > 0)
    annotation = instance.annotation
    assert (frame.lens, annotation.label, annotation.visible_fraction) == (LENS, "mug", 0.9)
    assert annotation.pose.rotation.ravel().tolist() == ROTATION
    assert annotation.pose.translation_m == pytest.approx([0.01, 0.02, 0.9])
    assert set(dataset.list_files()) == {path for path in tmp_path.rglob("*") if path.is_file()}


def convert_names_to_upper_case(directory):
    for path in sorted(directory.rglob("*"), reverse=True):
        path.rename(path.with_name(path.name.upper()))


def test_bop_names_may_be_upper_case(tmp_path, bop_scene):
    convert_names_to_upper_case(tmp_path)
    dataset = open_annotated_dataset(tmp_path / "TEST")
    assert dataset.meshes == {"mug": (tmp_path / "MODELS/OBJ_000001.PLY", 0.001, 0.12)}
    frame, (instance,) = dataset.scenes[0].load()
    np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)
    np.testing.assert_array_equal(frame.image, COLOUR)
    np.testing.assert_array_equal(instance.apply(frame).mask, MASK > 0)
    assert (frame.lens, instance.annotation.visible_fraction) == (LENS, 0.9)
    assert set(dataset.list_files()) == {path for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match="expected one split"):
        open_annotated_dataset(tmp_path)


def test_coco_names_may_be_upper_case(tmp_path):
    write_coco(tmp_path, build_coco())
    convert_names_to_upper_case(tmp_path)
    frame, (instance,) = load_first(tmp_path)
    np.testing.assert_array_equal(frame.image, COLOUR)
    assert instance.apply(frame).box == BOX


def test_bop_scene_without_masks_gives_boxes(bop_scene):
    (bop_scene / "mask_visib").rename(bop_scene / "unused")
    frame, (instance,) = load_first(bop_scene)
    assert (instance.mask, instance.apply(frame).box) == (None, BOX)


def test_bop_root_names_its_splits(tmp_path, bop_scene):
    with pytest.raises(InputError, match=f"expected one split: {bop_scene.parent}"):
        open_annotated_dataset(tmp_path)


def test_bop_pose_must_be_a_rotation(bop_scene):
    path = bop_scene / "scene_gt.json"
    path.write_text(path.read_text().replace("-1", "-2"))
    with pytest.raises(InputError, match="object 1 in frame 3 is not a rotation"):
        open_annotated_dataset(bop_scene)


@pytest.mark.parametrize("kind", SEGMENTATIONS)
def test_coco_segmentations_give_the_same_mask(tmp_path, kind):
    write_coco(tmp_path, build_coco(segmentation=SEGMENTATIONS[kind]))
    _, (instance,) = load_first(tmp_path)
    np.testing.assert_array_equal(instance.mask, MASK > 0)
    assert (instance.annotation.label, instance.box) == ("mug", BOX)


@pytest.mark.parametrize("segmentation", [None, [], [[]]])
def test_coco_box_alone_gives_no_mask(tmp_path, segmentation):
    _, (instance,) = load_first(write_coco(tmp_path, build_coco(segmentation=segmentation)))
    assert (instance.mask, instance.box) == (None, BOX)


@pytest.mark.parametrize("size", [(128, 96), (None, None)])
def test_coco_coordinates_are_scaled_to_the_depth_grid(tmp_path, size):
    write_coco(tmp_path, build_coco(size=size, bbox=[20, 10, 40, 40]))
    save_image(tmp_path / "a_color.png", make_colour(shape=(96, 128)))
    assert load_first(tmp_path)[1][0].box == BOX


@pytest.mark.parametrize(
    ("json_name", "file_name", "image_name", "depth_name"),
    [
        ("annotations/instances_default.json", "a.png", "images/default/a.png", "depth/a.png"),
        ("result.json", "images\\1\\0a1b2c3d-a.png", "images/0a1b2c3d-a.png", "depth/a.png"),
        ("result.json", "/data/local-files/?d=set/a%201.png", "a 1.png", "a 1_depth.png"),
        ("_annotations.coco.json", "a_png.rf.9f.png", "a_png.rf.9f.png", "a_depth.png"),
        ("coco.json", "second/rgb/1.png", "second/rgb/1.png", "second/depth/1.png"),
    ],
    ids=["cvat", "label studio", "label studio url", "roboflow", "subdirectories"],
)
def test_coco_exports_find_their_depth(tmp_path, json_name, file_name, image_name, depth_name):
    save_image(tmp_path / depth_name, DEPTH)
    save_image(tmp_path / image_name, COLOUR)
    save_image(tmp_path / "first/depth/1.png", DEPTH + 1)
    for path in (write_file(tmp_path / json_name, build_coco(file_name)), tmp_path):
        frame, _ = load_first(path)
        np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)
        np.testing.assert_array_equal(frame.image, COLOUR)


@pytest.mark.parametrize(("attributes", "is_crowd"), [(None, True), ({"occluded": False}, False)])
def test_cvat_brush_mask_is_not_a_crowd(tmp_path, attributes, is_crowd):
    path = write_coco(tmp_path, build_coco(iscrowd=1, attributes=attributes))
    assert load_first(path)[1][0].annotation.is_crowd == is_crowd


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (build_coco("b.png"), r"annotates b\.png, but no depth file"),
        (build_coco(category_id=9), "category_id 9"),
        (build_coco(image_id=9), "image_id 9"),
        (build_coco(bbox=[]), "neither a segmentation nor a bbox"),
        (build_coco(bbox=[1, 2, 3]), "annotations.0.bbox"),
        (build_coco(size=(64, 20)), "another aspect ratio"),
        (build_coco(segmentation={"size": SHAPE, "counts": [1, 2]}), "do not add up"),
        (build_coco(segmentation={"size": SHAPE, "counts": "1o"}), "do not add up"),
    ],
)
def test_invalid_coco_file_names_the_cause(tmp_path, document, cause):
    with pytest.raises(InputError, match=rf"annotations\.json.*{cause}"):
        load_first(write_coco(tmp_path, document))


def test_other_directories_are_not_annotated_datasets(tmp_path):
    save_image(tmp_path / "mug/1_depth.png", DEPTH)
    write_file(tmp_path / "results.json", [{"image_id": 1, "category_id": 1}])
    assert open_annotated_dataset(tmp_path) is None


@settings(max_examples=150)
@given(data=st.data())
def test_coco_reader_handles_fuzzed_files(tmp_path_factory, data):
    segmentation = data.draw(st.sampled_from(list(SEGMENTATIONS.values())))
    text = json.dumps(segmentation).encode()
    content = json.dumps(build_coco(segmentation=segmentation)).encode()
    content = data.draw(
        corrupt_bytes(content) | corrupt_bytes(text).map(lambda new: content.replace(text, new))
    )
    path = write_coco(tmp_path_factory.getbasetemp() / "fuzzed_coco", content)
    assert_reads_or_rejects(lambda: load_first(path))


@pytest.mark.parametrize("name", ["scene_gt.json", "scene_gt_info.json", "scene_camera.json"])
def test_bop_reader_handles_fuzzed_files(bop_scene, name):
    @given(corrupt_bytes((bop_scene / name).read_bytes()))
    def check(content):
        (bop_scene / name).write_bytes(content)
        assert_reads_or_rejects(lambda: load_first(bop_scene))

    check()


@pytest.mark.parametrize(
    ("name", "scene_count", "class_count", "mesh_count"),
    [("ycbv", 40, 19, 19), ("hots", 29, 38, 0)],
)
def test_real_datasets_open_as_published(name, scene_count, class_count, mesh_count):
    dataset = open_annotated_dataset(get_dataset_path(f"data/{name}/teach"))
    labels = {annotation.label for scene in dataset.scenes for annotation in scene.annotations}
    assert (len(dataset.scenes), len(labels)) == (scene_count, class_count)
    assert len(dataset.meshes) == mesh_count
    frame, instances = dataset.scenes[0].load()
    assert frame.assumed == () and 0.5 < np.median(frame.depth_m[instances[0].mask]) < 1.5
