"""Pose accuracy and speed.

    python benchmarks/pose.py masks [--open3d PYTHON] [--baseline URL] [--every N]
    python benchmarks/pose.py detect [--every N]
    python benchmarks/pose.py simulated
    python benchmarks/pose.py stream
    python benchmarks/pose.py dimensions

masks      `ycbv` with true masks and classes, from meshes and views, meshes alone and views alone.
           `--open3d` names an interpreter that has Open3D; `--baseline`, a running `baseline.py`.
detect     the same three ways of teaching, with every object found and named by the model.
simulated  time-of-flight frames of the simulator's objects.
stream     the CPU time of following five objects at 640x480, with and without their poses.
dimensions the repeatability of `tof-box`'s carton, and the error of `pallet`'s cartons.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import harness
import numpy as np
import streams
import trimesh
from scipy.spatial import KDTree

from rangesight.drivers import Frame, sim
from rangesight.drivers.datasets.annotated_dataset import open_annotated_dataset
from rangesight.drivers.sim.primitives import Solid, make_rigid_transform
from rangesight.drivers.sources import SourceOptions, open_source
from rangesight.models import Follower, Lesson, Mesh, Model, Pose, Region, cut_out, load_mesh
from rangesight.models.pose.decision import decide_pose
from rangesight.models.pose.model_builder import TaughtView, build_object_model
from rangesight.models.pose.observation import observe_region
from rangesight.models.pose.search import search_pose
from rangesight.models.preprocessing.depth import compute_point_cloud
from rangesight.models.scene.find import segment_objects
from rangesight.models.scene.localisation.measurement import localise_region
from rangesight.models.scene.localisation.support import get_plane_equation

MIN_VISIBLE_FRACTION = 0.3
PALLET_CARTON_SIZES_M = {1: (0.34, 0.25), 2: (0.255, 0.155)}
"""The stated length and width by category id. Three cartons in each frame are partly hidden."""
TEACHING_MODES = {"meshes and views": (True, True), "meshes": (True, False), "views": (False, True)}


class Sample(NamedTuple):
    """One annotated object. `pose` maps its mesh to the camera."""

    label: str
    frame: Frame
    region: Region
    pose: Pose
    group: str | None = None


class Scorer:
    """Accumulates ADD and ADD-S, as `score.py pose` defines them."""

    def __init__(self, meshes: dict[str, Mesh]) -> None:
        self._meshes = meshes
        self._errors: list[tuple[float, float]] = []

    def add_estimate(self, sample: Sample, to_camera: np.ndarray | None) -> None:
        if to_camera is None:
            self._errors.append((np.inf, np.inf))
            return
        mesh = self._meshes[sample.label]
        hull_m = trimesh.convex.convex_hull(mesh.vertices_m[::8]).vertices
        diameter_m = np.linalg.norm(hull_m[:, None] - hull_m, axis=2).max()
        expected_m = sample.pose.apply(mesh.vertices_m)
        actual_m = mesh.vertices_m @ to_camera[:3, :3].T + to_camera[:3, 3]
        add = np.linalg.norm(expected_m - actual_m, axis=1).mean() / diameter_m
        self._errors.append((add, KDTree(actual_m).query(expected_m[::4])[0].mean()))

    def print_row(self, name: str, durations_s: Sequence[float]) -> None:
        add, add_s_m = np.transpose(self._errors)
        returned_m = add_s_m[np.isfinite(add_s_m)]
        print(
            f"{name:18} {len(add):4} objects  ADD-S < 5 mm {np.mean(add_s_m < 0.005):6.1%}  "
            f"ADD < d/10 {np.mean(add < 0.1):6.1%}  "
            f"gross {np.count_nonzero(returned_m > 0.01)} of {len(returned_m)} returned  "
            f"median {1000 * statistics.median(durations_s):.1f} ms",
            flush=True,
        )


def read_ycbv(split: str, every: int = 1) -> tuple[list[Sample], dict[str, Mesh]]:
    dataset = open_annotated_dataset(harness.DATA / "ycbv" / split, SourceOptions())
    samples = []
    for scene in dataset.scenes[::every]:
        frame, instances = scene.load()
        for instance in instances:
            annotation = instance.annotation
            if annotation.visible_fraction >= MIN_VISIBLE_FRACTION:
                region, pose = Region.from_mask(instance.mask), Pose(*annotation.pose)
                samples.append(Sample(annotation.label, frame, region, pose, scene.group))
    return samples, {label: load_mesh(file.path, "mm") for label, file in dataset.meshes.items()}


def score_with_masks(taught: list[Sample], queries: list[Sample], meshes: dict[str, Mesh]) -> float:
    """Print a row for each way of teaching. Return the first one's median seconds an object."""
    views = defaultdict(list)
    for sample in taught:
        views[sample.label].append(TaughtView(cut_out(sample.frame, sample.region), sample.pose))
    supports = {frame: segment_objects(frame).support for frame in {q.frame for q in queries}}
    medians_s = []
    for name, (has_mesh, has_views) in TEACHING_MODES.items():
        models = {
            label: build_object_model(mesh if has_mesh else None, views[label] if has_views else [])
            for label, mesh in meshes.items()
        }
        scorer, durations_s = Scorer(meshes), []
        for sample in queries:
            model, support = models[sample.label], supports[sample.frame]
            start_s = time.perf_counter()
            view = observe_region(sample.frame, sample.region, model.surface.diameter_m)
            plane = support and get_plane_equation(support)
            decision = view and decide_pose(model, view, search_pose(model, view, plane))
            durations_s.append(time.perf_counter() - start_s)
            scorer.add_estimate(sample, decision and np.linalg.inv(decision.transform))
        scorer.print_row(name, durations_s)
        medians_s.append(statistics.median(durations_s))
    return medians_s[0]


def score_open3d(python: str, queries: list[Sample], meshes: dict[str, Mesh]) -> float:
    """Print Open3D's row for the same masks. Return its median seconds an object."""
    arrays = {}
    for label, mesh in meshes.items():
        arrays |= {f"vertices {label}": mesh.vertices_m, f"faces {label}": mesh.faces}
    for index, sample in enumerate(queries):
        points_m = compute_point_cloud(sample.frame, sample.region.box)[sample.region.mask]
        arrays[f"points {index}"] = points_m[points_m[:, 2] > 0]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "input.npz")
        np.savez(path, labels=[sample.label for sample in queries], **arrays)
        command = [python, str(Path(__file__).with_name("pose_open3d.py")), str(path)]
        rows = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    scorer = Scorer(meshes)
    for sample, (to_camera, _) in zip(queries, rows, strict=True):
        scorer.add_estimate(sample, np.array(to_camera))
    durations_s = [duration_s for _, duration_s in rows]
    scorer.print_row("Open3D", durations_s)
    return statistics.median(durations_s)


def run_masks(arguments: argparse.Namespace) -> None:
    taught, meshes = read_ycbv("teach")
    queries = [sample for sample in read_ycbv("test", arguments.every)[0] if sample.label in meshes]
    median_s = score_with_masks(taught, queries, meshes)
    if arguments.open3d:
        print(
            f"{score_open3d(arguments.open3d, queries, meshes) / median_s:.1f} times Open3D's speed"
        )
    if arguments.baseline:
        forms = [form for _, form in harness.load_forms(harness.DATA / "hands/test")[::10]]
        baseline_s = statistics.median(
            harness.post_forms(arguments.baseline, "/v1/classify", forms)[1]
        )
        print(f"one pose takes {median_s / baseline_s:.2f} baseline requests")


def run_detect(arguments: argparse.Namespace) -> None:
    taught, meshes = read_ycbv("teach")
    queries = [sample for sample in read_ycbv("test", arguments.every)[0] if sample.label in meshes]
    lessons = [Lesson(s.label, s.frame, s.region, s.group, pose=s.pose) for s in taught]
    for name, (has_mesh, has_views) in TEACHING_MODES.items():
        with (
            tempfile.TemporaryDirectory() as directory,
            Model.open(Path(directory, "model.rsm"), create=True) as model,
        ):
            if has_views:
                model.teach_all(lessons, meshes=meshes if has_mesh else None)
            else:
                with model.record_change("teach_mesh", refit=True):
                    for label, mesh in meshes.items():
                        model.teach_mesh(label, mesh)
            scorer, durations_s, results = Scorer(meshes), [], {}
            for sample in queries:
                if sample.frame not in results:
                    start_s = time.perf_counter()
                    results[sample.frame] = model.detect(sample.frame, pose=True)
                    durations_s.append(time.perf_counter() - start_s)
                poses = [
                    r.pose for r in results[sample.frame] if r.pose and r.label == sample.label
                ]
                pose = max(poses, key=lambda pose: pose.score, default=None)
                scorer.add_estimate(sample, pose and pose.to_camera)
            scorer.print_row(name, durations_s)


def build_mesh(sim_object: sim.SimObject) -> Mesh:
    """Tessellate a simulated object, finely enough for ADD-S over its vertices."""
    parts = []
    for part in sim_object.parts:
        if part.solid == Solid.BOX:
            solid = trimesh.creation.box((2, 2, 2))
        elif part.solid == Solid.BALL:
            solid = trimesh.creation.icosphere(2)
        else:
            bottom, top = np.array([1, part.taper]) / max(1, part.taper)
            lid = [] if part.solid == Solid.BOWL else [(0, 1)]
            solid = trimesh.creation.revolve([(0, -1), (bottom, -1), (top, 1), *lid], sections=24)
        parts.append(solid.apply_transform(part.transform))
    mesh = trimesh.util.concatenate(parts)
    return Mesh(*trimesh.remesh.subdivide_to_size(mesh.vertices, mesh.faces, 0.008))


def render_samples(kind: str, yaws_deg: Sequence[float], elevation_deg: float) -> Iterator[Sample]:
    camera = sim.SimCamera(elevation_deg=elevation_deg)
    for seed, yaw_deg in enumerate(yaws_deg):
        x_m = 0.1 * np.sin(yaw_deg)
        frame, truth = sim.render([sim.Placed(sim.instance(kind), x_m, 0, yaw_deg)], camera, seed)
        pose = Pose.from_matrix(
            camera.from_table @ make_rigid_transform((x_m, 0, 0), (0, 0, yaw_deg))
        )
        yield Sample(kind, frame, Region.from_mask(truth.masks[0]), pose)


def run_simulated(_: argparse.Namespace) -> None:
    taught = [s for kind in sim.KINDS for s in render_samples(kind, range(0, 360, 45), 38)]
    queries = [s for kind in sim.KINDS for s in render_samples(kind, range(17, 360, 36), 50)]
    score_with_masks(taught, queries, {kind: build_mesh(sim.instance(kind)) for kind in sim.KINDS})


def run_stream(_: argparse.Namespace) -> None:
    camera = streams.make_camera((640, 480))
    frames = [frame for frame, _ in sim.film(streams.place_objects, streams.LOOP_S, camera)]
    with (
        tempfile.TemporaryDirectory() as directory,
        Model.open(Path(directory, "model.rsm"), create=True) as model,
    ):
        views = (
            view
            for view in sim.views(instances=1, views=8, camera=camera)
            if view[0] in streams.KINDS
        )
        meshes = {kind: build_mesh(sim.instance(kind, 0)) for kind in streams.KINDS}
        model.teach_all((Lesson(label, frame, group=g) for label, g, frame in views), meshes=meshes)
        cpu_s, pose_count = {}, 0
        # The first pass compiles and builds the object models.
        for has_poses in (True, False, True):
            follower = Follower(model)
            follower.pose_tracker = model.pose_estimator.create_tracker() if has_poses else None
            start_s = time.process_time()
            scenes = [follower.step(frame) for frame in frames]
            cpu_s[has_poses] = time.process_time() - start_s
            pose_count = sum(o.recognition.pose is not None for s in scenes for o in s.objects)
    print(
        f"{1000 * cpu_s[False] / len(frames):.1f} ms of CPU a frame; with poses "
        f"{cpu_s[True] / cpu_s[False]:.2f} times that ({pose_count / len(frames):.1f} posed)"
    )


def run_dimensions(_: argparse.Namespace) -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        Model.open(Path(directory, "model.rsm"), create=True) as model,
    ):
        sizes_m = [
            next(r for r in model.detect(frame) if r.mask[240, 260]).oriented_box.size_m
            for frame in open_source(str(harness.DATA / "tof-box")).frames()
        ]
        print(
            "tof-box: range of length, width and height in mm:",
            np.ptp(sizes_m, axis=0).round(3) * 1000,
        )
        errors_m = defaultdict(list)
        for scene in open_annotated_dataset(harness.DATA / "pallet", SourceOptions()).scenes:
            frame, instances = scene.load()
            recognitions, support = model.detect(frame), segment_objects(frame).support
            for instance in instances:
                mask = instance.mask
                overlaps = [(r.mask & mask).sum() / (r.mask | mask).sum() for r in recognitions]
                boxes = {
                    "annotated": localise_region(
                        frame, Region.from_mask(mask), support
                    ).oriented_box
                }
                if max(overlaps) > 0.5:
                    boxes["detected"] = recognitions[np.argmax(overlaps)].oriented_box
                expected_m = PALLET_CARTON_SIZES_M[instance.annotation.category_id]
                for name, box in boxes.items():
                    errors_m[name].append(np.abs(np.subtract(box.size_m[:2], expected_m)).max())
    for name, values_m in errors_m.items():
        print(
            f"pallet, {name} masks: {np.less(values_m, 0.015).sum()} of {len(values_m)} "
            f"within 15 mm in length and width; errors {np.rint(1000 * np.sort(values_m))}"
        )


if __name__ == "__main__":
    runs = {
        "masks": run_masks,
        "detect": run_detect,
        "simulated": run_simulated,
        "stream": run_stream,
        "dimensions": run_dimensions,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run", choices=runs)
    parser.add_argument("--every", type=int, default=1, help="use every Nth test frame")
    parser.add_argument("--open3d", metavar="PYTHON")
    parser.add_argument("--baseline", metavar="URL")
    parsed = parser.parse_args()
    runs[parsed.run](parsed)
