"""Measure a region's position, size, oriented box and top surface."""

from dataclasses import dataclass

import numpy as np

from ....drivers import Frame, Lens
from ...region import Region
from ..geometry import Pose, Vector, compute_level_axes, to_vector
from .box_fitting import fit_principal_box, fit_upright_box
from .point_statistics import compute_moments
from .sampling import RegionSample, sample_region
from .support import SupportPlane, fit_local_support, get_plane_equation
from .top_surface import find_top_surface

POSITION_FROM_SUPPORT = "the object has no depth readings, so position_m is a point of its support"

_MIN_DEPTH_FRACTION = 0.1
"""Fewer readings in a mask come from its border or through glass, not from the object."""
_SUPPORT_CLEARANCE = 0.004
"""Of the depth: a point this close to the support may belong to it."""
_MAX_SPILL_FRACTION = 0.4
"""With more of its points at the support's level, the object itself is flat."""


@dataclass(frozen=True)
class OrientedBox:
    """A bounding box. `axes` are right-handed unit vectors, one for each element of `size_m`.

    On a support they are length, width and up, and the box reaches down to what the object stands
    on. Otherwise they are the principal axes of the visible points.
    """

    centre_m: Vector
    axes: tuple[Vector, Vector, Vector]
    size_m: Vector


@dataclass(frozen=True)
class Location:
    """Measurements in the frame called `reference`; None where the lens or depth cannot tell."""

    position_m: Vector | None = None
    """The centroid of the visible points."""
    size_m: Vector | None = None
    """Their extent along their principal axes, longest first."""
    oriented_box: OrientedBox | None = None
    top_point_m: Vector | None = None
    """The middle of the highest surface; without a support, of the one nearest the camera."""
    top_normal: Vector | None = None
    reference: str = "camera"
    assumed: tuple[str, ...] = ()
    """What was inferred rather than measured, each as a short sentence."""


def localise_region(
    frame: Frame, region: Region, support: SupportPlane | None = None, pose: Pose | None = None
) -> Location:
    """Measure `region`, in the frame of the camera's `pose` where there is one.

    `support` is in the camera's axes. Without it, one is sought in the region's neighbourhood.
    """
    reference, lens = pose.name if pose else "camera", frame.lens
    if lens is None:
        return Location(reference=reference)
    sample = sample_region(frame, region)
    plane = None if support is None else get_plane_equation(support)
    if plane is not None and lens.has_centre and sample.depth_fraction < _MIN_DEPTH_FRACTION:
        position_m = _intersect_support(lens, frame.shape, region, plane)
        if position_m is not None:
            position_m = pose.apply(position_m) if pose else position_m
            assumed = (POSITION_FROM_SUPPORT,)
            return Location(to_vector(position_m), reference=reference, assumed=assumed)
    if not len(sample.points_m):
        return Location(reference=reference)
    if plane is None:
        plane = fit_local_support(frame, region, sample.points_m)
    grid_points_m = sample.grid_points_m
    centroid_m = compute_moments(grid_points_m)[0]
    if plane is not None:
        sample = _remove_support_points(sample, plane)
    box = fit_principal_box(sample)
    size_m = box.size_m
    if not lens.has_centre:
        return Location(size_m=size_m, reference=reference)

    if plane is None:
        up = -centroid_m / np.linalg.norm(centroid_m)
    else:
        up, box = plane[:3], fit_upright_box(sample, plane, lens.fx)
    face_centre_m = box.centre_m + up * box.size_m[2] / 2 if box.is_cuboid else None
    top_point_m, top_normal = find_top_surface(grid_points_m, up, face_centre_m)
    points_m, directions = (
        (centroid_m, box.centre_m, top_point_m),
        (*box.axes, to_vector(top_normal)),
    )
    if pose is not None:
        points_m = pose.apply(np.array(points_m))
        directions = map(to_vector, pose.rotate(np.array(directions)))
    position, centre, top_point = map(to_vector, points_m)
    length_axis, width_axis, height_axis, normal = directions
    oriented_box = OrientedBox(centre, (length_axis, width_axis, height_axis), box.size_m)
    return Location(position, size_m, oriented_box, top_point, normal, reference)


def _remove_support_points(sample: RegionSample, plane: np.ndarray) -> RegionSample:
    """Remove the points of a mask's overspill onto the support, which would stretch the size."""
    normal = plane[:3].copy()
    normal[2] -= _SUPPORT_CLEARANCE
    above = sample.select_points(sample.points_m.dot(normal) > -plane[3])
    return above if above.grid_count >= (1 - _MAX_SPILL_FRACTION) * sample.grid_count else sample


def _intersect_support(
    lens: Lens, shape: tuple[int, int], region: Region, plane: np.ndarray
) -> np.ndarray | None:
    """Return a point (3,) of `plane` under the object; None if its rays miss the plane.

    The silhouette's projection onto the plane extends behind an upright object, but its near end
    is the contact line. So the point lies at most half the object's width beyond that end.
    """
    pixels = np.argwhere(region.mask)[:, ::-1] + region.box[:2]
    rays = lens.rays_at(shape, pixels[:: 1 + len(pixels) // 2000])
    rays = np.column_stack([rays, np.ones(len(rays))])
    slopes = rays @ plane[:3]
    if not (slopes < 0).any():
        return None
    footprint_m = rays[slopes < 0] * (-plane[3] / slopes[slopes < 0, None])
    axes = compute_level_axes(plane[:3])[:2]
    footprint_2d_m = footprint_m @ axes.T
    centroid_2d_m = footprint_2d_m.mean(axis=0)
    forward = centroid_2d_m / max(float(np.linalg.norm(centroid_2d_m)), 1e-9)
    distances_m = footprint_2d_m @ forward
    is_near_half = distances_m <= np.median(distances_m)
    width_m = np.ptp(footprint_2d_m[is_near_half] @ (-forward[1], forward[0]))
    return footprint_m[distances_m <= distances_m.min() + width_m].mean(axis=0)
