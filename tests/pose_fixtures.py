"""Simulated objects with meshes, and a way to run the pose stage without recognition."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import trimesh

from rangesight.drivers import sim
from rangesight.drivers.errors import NotFoundError
from rangesight.drivers.sim.primitives import Finish, make_box_part, make_rigid_transform
from rangesight.models import Pipeline, Pose, Region, SceneSettings, SegmentationResult, cut_out
from rangesight.models.mesh import Mesh
from rangesight.models.results import Candidate, Prediction

CAMERA = sim.SimCamera(size=(320, 240), image="colour")
TABLE = Pose.from_matrix(np.linalg.inv(CAMERA.from_table), "table")
CARTON = sim.box(0.16, 0.1, 0.06)
MARKED_CARTON = sim.SimObject(
    "marked",
    (
        *CARTON.parts,
        make_box_part((0.04, 0.02, 0.0595), (0.06, 0.04, 0.002), Finish((0.8, 0.1, 0.1))),
    ),
)
BRACKET = sim.SimObject(
    "bracket",
    (
        make_box_part((0, 0, 0.02), (0.16, 0.08, 0.04), Finish()),
        make_box_part((-0.06, 0.015, 0.07), (0.04, 0.05, 0.06), Finish()),
    ),
)


def build_mesh(sim_object):
    """Return the mesh of a simulated object that consists of cuboids."""
    parts = [trimesh.creation.box((2, 2, 2), part.transform) for part in sim_object.parts]
    mesh = trimesh.util.concatenate(parts)
    return Mesh(mesh.vertices, mesh.faces)


def get_true_pose(placed):
    """Return the transform (4, 4) from the object's axes to the table's."""
    return make_rigid_transform((placed.x_m, placed.y_m, placed.z_m), (0, 0, placed.yaw_deg))


def measure_error(pose, placed):
    """Return ADD in metres, for a `pose` in the table's frame."""
    vertices_m = build_mesh(placed.sim_object).vertices_m
    actual_m = vertices_m @ np.transpose(pose.rotation) + pose.translation_m
    expected_m = Pose.from_matrix(get_true_pose(placed)).apply(vertices_m)
    return np.linalg.norm(actual_m - expected_m, axis=1).mean()


def render_example(placed):
    """Return a stored example of `placed`, and its true pose in the camera's axes."""
    frame, truth = sim.render([placed], CAMERA, seed=1)
    pose = Pose.from_matrix(CAMERA.from_table @ get_true_pose(placed))
    return cut_out(frame, Region.from_mask(truth.masks[0])), pose


def measure_objects(placed, labels, camera=CAMERA, lens=None, candidate=None, edit_masks=list):
    """Return the arguments of `add_poses` for a simulated scene with true masks and `labels`."""
    frame, truth = sim.render(placed, camera)
    frame = replace(frame, lens=lens or frame.lens)
    regions = [Region.from_mask(mask) for mask in edit_masks(truth.masks)]
    support = SimpleNamespace(normal=truth.up, offset_m=-truth.up @ camera.from_table[:3, 3])
    segmentation = SegmentationResult(regions, support)
    settings = SceneSettings(pose=Pose.from_matrix(np.linalg.inv(camera.from_table), "table"))

    def recognise_region(region, label=None):
        candidates = (Candidate(label or candidate, 0.9),) if label or candidate else ()
        prediction = Prediction(label, 0.9, 0.9 if label else 0.4, candidates, 1, np.ones(1))
        return Pipeline(None).measure_object(frame, region, prediction, segmentation, settings)

    recognitions = list(map(recognise_region, regions, labels))
    return frame, recognitions, segmentation, settings, recognise_region


def estimate_poses(estimator, *arguments, **options):
    return estimator.add_poses(*measure_objects(*arguments, **options))


class FakeStore:
    """A `ClassStore` in memory."""

    def __init__(self):
        self.revision, self._classes, self._frames = 0, {}, []

    def add(self, label, mesh=None, views=(), grasp=None, group=None):
        examples = []
        for frame, pose in views:
            examples.append(SimpleNamespace(id=len(self._frames), group=group, pose=pose))
            self._frames.append(frame)
        self.revision += 1
        self._classes[label] = str(self.revision), mesh, grasp, examples

    def _get_class(self, label):
        if label not in self._classes:
            raise NotFoundError(label)
        return self._classes[label]

    def remove(self, label):
        self.revision += 1
        del self._classes[label]

    def list_labels(self):
        return list(self._classes)

    def get_class_fingerprint(self, label):
        return self._get_class(label)[0]

    def has_mesh(self, label):
        return self.get_mesh(label) is not None

    def get_mesh(self, label):
        return self._get_class(label)[1]

    def get_grasp(self, label):
        return self._get_class(label)[2]

    def list_examples(self, label):
        return self._get_class(label)[3]

    def get_example_frame(self, example_id):
        return self._frames[example_id]
