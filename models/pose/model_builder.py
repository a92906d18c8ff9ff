"""Build a class's object model from its mesh and its taught views."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...drivers import Frame
from ..mesh import Mesh
from ..mesh.views import render_view, sample_directions
from ..region import Region
from ..scene.geometry import Pose
from ..scene.localisation.measurement import localise_region
from ..scene.localisation.sampling import sample_region
from .appearance import paint_surface
from .decision import decide_pose
from .object_model import TYPICAL_UP, ObjectModel
from .observation import Observation, observe_region
from .search import refine_pose, search_pose
from .surface import Surface, build_surface, invert_transforms
from .symmetry import find_symmetries
from .verification import carve_free_space

_MESH_VIEW_COUNT, _MESH_VIEW_SIDE_PX = 20, 96
_MIN_ANNOTATION_SCORE = 0.3
"""An annotated pose that fits the mesh worse than this is in another mesh's axes."""
_MIN_REGISTRATION_EVIDENCE = 0.3
"""A view of a symmetric shape extends the colours only where it visibly continues them."""
_CONTINUITY_MARGIN = 0.05
"""Among registrations this close in merit, the one nearest the previous view's is taken."""
_REGISTRATION_PASS_COUNT = 2
"""A view that overlaps no earlier view may overlap a later one."""
_POINT_SPACING = 1 / 90
"""Of the diameter. Sparser views are upsampled, so that a model has no gaps between its voxels."""
_IDENTITY = np.eye(4)[None]

RegisteredView = tuple[Observation, np.ndarray]
"""A view, and the transform (4, 4) from its camera's axes to the object's."""


class TaughtView(NamedTuple):
    frame: Frame
    """A stored example, whose mask is the object."""
    pose: Pose | None
    """Its annotated pose, from the object's axes to the camera's."""


def build_object_model(mesh: Mesh | None, views: Sequence[TaughtView]) -> ObjectModel | None:
    """Build from `mesh` where there is one, else from `views`. None if no view has usable depth.

    The axes are the mesh's; else those of the annotated poses; else the first view's oriented box.
    """
    return _build_from_views(views) if mesh is None else _build_from_mesh(mesh, views)


def _observe_example(frame: Frame, diameter_m: float | None = None) -> Observation | None:
    if frame.mask is None or not frame.mask.any():
        return None
    region = Region.from_mask(frame.mask)
    # Background inside a mask would become part of the model, and stretch its voxel grid.
    depths_m = sample_region(frame, region).points_m[:, 2]
    if not len(depths_m):
        return None
    depth_m = frame.depth_m[region.window]
    is_inlier = (depth_m > 0.99 * depths_m.min()) & (depth_m < 1.01 * depths_m.max())
    return observe_region(frame, replace(region, mask=region.mask & is_inlier), diameter_m)


def _build_from_mesh(mesh: Mesh, views: Sequence[TaughtView]) -> ObjectModel | None:
    """Sample the mesh by rendering it, which omits internal faces, and colour it from `views`."""
    points_m, normals, registered = [], [], []
    for direction in sample_directions(_MESH_VIEW_COUNT):
        frame, pose, rendering = render_view(mesh, direction, _MESH_VIEW_SIDE_PX)
        points_m.append((rendering.points_m - pose.translation_m) @ pose.rotation)
        normals.append(rendering.normals @ pose.rotation)
        if mesh.has_colour and (view := _observe_example(frame)):
            registered.append((view, invert_transforms(pose.to_matrix())))
    if sum(map(len, points_m)) < _MESH_VIEW_SIDE_PX:
        return None
    surface = build_surface(np.concatenate(points_m), np.concatenate(normals))
    model = ObjectModel(surface, None, find_symmetries(surface), True, f"mesh {mesh.digest}")

    unregistered, rendered_count = [], len(registered)
    for frame, pose in views:
        view = _observe_example(frame, surface.diameter_m)
        if view is None or view.image is None:
            continue
        if pose is not None:
            ranked = refine_pose(model, view, None, invert_transforms(pose.to_matrix())[None])
            if ranked.scores[0] > _MIN_ANNOTATION_SCORE:
                registered.append((view, ranked.transforms[0]))
                continue
        unregistered.append(view)
    model = replace(model, appearance=paint_surface(surface, registered))
    for view in unregistered:
        ranked = search_pose(model, view, None)
        decision = decide_pose(model, view, ranked)
        is_continuation = not registered or ranked.evidence[0] > _MIN_REGISTRATION_EVIDENCE
        if decision and (is_continuation or not decision.symmetries):
            registered.append((view, ranked.transforms[0]))
            model = replace(model, appearance=paint_surface(surface, registered))
    ups = [transform[:3, :3] @ TYPICAL_UP for _, transform in registered[rendered_count:]]
    return replace(model, taught_ups=np.reshape(ups, (-1, 3)))


def _build_from_views(views: Sequence[TaughtView]) -> ObjectModel | None:
    """Fuse the annotated views, or the first one, then add each view that registers to them."""
    observed = [(view, taught) for taught in views if (view := _observe_example(taught.frame))]
    if not observed:
        return None
    registered = [
        (view, invert_transforms(taught.pose.to_matrix()))
        for view, taught in observed
        if taught.pose
    ]
    pending = [view for view, taught in observed if taught.pose is None]
    axes_id = "annotated poses"
    if not registered:
        transform = _compute_box_transform(observed[0][1].frame)
        registered.append((pending.pop(0), transform))
        digest = hashlib.sha256(np.rint(transform * 1000).astype(np.int64).tobytes())
        axes_id = f"view {digest.hexdigest()[:16]}"
    model = _fuse_views(registered, axes_id)
    for _ in range(_REGISTRATION_PASS_COUNT):
        rejected, previous_count = [], len(registered)
        for view in pending:
            transform = _register_view(model, view, registered[-1][1])
            if transform is None:
                rejected.append(view)
            else:
                registered.append((view, transform))
                model = _fuse_views(registered, axes_id)
        pending = rejected[::-1] if len(registered) > previous_count else []
    return model


def _compute_box_transform(frame: Frame) -> np.ndarray:
    """Return the transform (4, 4) from the camera's axes to those of the mask's oriented box."""
    assert frame.mask is not None
    box = localise_region(frame, Region.from_mask(frame.mask)).oriented_box
    assert box is not None
    return invert_transforms(Pose(np.transpose(box.axes), np.array(box.centre_m)).to_matrix())


def _register_view(
    model: ObjectModel, view: Observation, previous: np.ndarray
) -> np.ndarray | None:
    """Return the transform from the camera of `view` to the object; None if it is uncertain."""
    ranked = search_pose(model, view, None)
    is_tied = ranked.merits > ranked.merits[0] - _CONTINUITY_MARGIN
    traces = np.einsum("kij,ij->k", ranked.transforms[is_tied, :3, :3], previous[:3, :3])
    ranked = ranked.select(np.flatnonzero(is_tied)[[traces.argmax()]])
    return ranked.transforms[0] if decide_pose(model, view, ranked) else None


def _fuse_views(views: list[RegisteredView], axes_id: str) -> ObjectModel:
    extent_m = max(float(np.ptp(view.points_m, axis=0).max()) for view, _ in views)
    points_m, normals = [], []
    for view, transform in views:
        view_points_m, view_normals = _upsample_points(view, _POINT_SPACING * extent_m)
        points_m.append(view_points_m @ transform[:3, :3].T + transform[:3, 3])
        normals.append(view_normals @ transform[:3, :3].T)
    surface: Surface = build_surface(np.concatenate(points_m), np.concatenate(normals))
    is_observed = np.zeros_like(surface.is_observed)
    for view, transform in views:
        pose = invert_transforms(transform)
        carve_free_space(surface, view.grid, pose, view.distance_m, view.tolerance_m, is_observed)
    surface = surface._replace(is_observed=is_observed)
    return ObjectModel(surface, paint_surface(surface, views), _IDENTITY, False, axes_id)


def _upsample_points(view: Observation, spacing_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Replace each point by a grid of points on its tangent plane that fills its cell."""
    cell_m = view.grid.pitch * view.distance_m
    side = int(np.clip(round(cell_m / spacing_m), 1, 4))
    steps = ((np.arange(side) + 0.5) / side - 0.5) * cell_m
    offsets_m = np.array([(x, y, 0.0) for x in steps for y in steps])
    normals = view.normals.astype(float)
    rays = view.points_m / np.linalg.norm(view.points_m, axis=1, keepdims=True)
    facing = np.minimum(np.einsum("nk,nk->n", normals, rays), -0.4)
    shifts_m = (normals @ offsets_m.T / facing[:, None])[..., None] * rays[:, None]
    points_m = view.points_m[:, None] + offsets_m - shifts_m
    return points_m.reshape(-1, 3), np.repeat(normals, side * side, axis=0)
