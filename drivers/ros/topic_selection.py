"""Select the depth topic, and the image topic that can be registered to it."""

from dataclasses import dataclass

import numpy as np

from ..calibration.registration import ImageCameraCalibration
from ..errors import InputError
from .topics import Topic, may_show_appearance
from .transforms import TransformTree

_IDENTITY_TOLERANCE = 5e-4
"""In metres and radians: a third of a pixel at 1 m with a focal length of 640 pixels."""


@dataclass(frozen=True)
class ImageSelection:
    topic: Topic | None = None
    calibration: ImageCameraCalibration | None = None
    """None if the image is already on the depth pixel grid."""
    notes: tuple[str, ...] = ()


def select_depth_topic(topics: list[Topic], requested: str | None) -> Topic:
    """Return the `requested` topic, or else the only one of the most exact kind of depth."""
    if requested:
        topic = _get_topic(topics, requested)
        if not (topic.has_wide_values or topic.is_cloud):
            raise InputError(f"{topic.name} is an 8-bit image, not measured depth")
        return topic
    images = _deduplicate_transports([topic for topic in topics if topic.may_be_depth])
    clouds = [topic for topic in topics if topic.is_cloud]
    candidates = (
        [topic for topic in images if not topic.is_radial]
        # A cloud has the factory calibration applied, which radial distance lacks.
        or [topic for topic in clouds if min(topic.shape) > 1]
        or images
        or clouds
    )
    if len(candidates) > 1:
        names = _format_topics(candidates)
        raise InputError(f"it has several depth topics; give --depth-topic: {names}")
    if not candidates:
        raise InputError(f"it has no depth topic; its image topics are: {_format_topics(topics)}")
    return candidates[0]


def select_image_topic(
    topics: list[Topic], depth: Topic, transforms: TransformTree, requested: str | None
) -> ImageSelection:
    """Return the `requested` topic, else the single best one, else a note that says why not."""
    if requested:
        candidates = [_get_topic([topic for topic in topics if not topic.is_cloud], requested)]
    else:
        names = {topic.name for topic in topics}
        candidates = _deduplicate_transports(
            [
                topic
                for topic in topics
                if not (topic.is_cloud or topic.may_be_depth or topic.base_name == depth.base_name)
                and may_show_appearance(topic.name)
                and f"{topic.name}16" not in names  # An 8-bit copy of a 16-bit topic.
            ]
        )
    ranked = [
        (_rank_selection(depth, topic, selection), topic, selection)
        for topic in candidates
        if (selection := _align_image(depth, topic, transforms, bool(requested)))
    ]
    best_rank = min((rank for rank, _, _ in ranked), default=None)
    best = [(topic, selection) for rank, topic, selection in ranked if rank == best_rank]
    if len(best) == 1:
        return best[0][1]
    if best:
        listing = _format_topics([topic for topic, _ in best])
        note = f"the image is left out, as several fit; give --image-topic: {listing}"
        return ImageSelection(notes=(note,))
    if candidates:
        reason = "the image is left out, as no calibration ties these topics to depth"
        note = f"{reason} (see --image-topic): {_format_topics(candidates)}"
        return ImageSelection(notes=(note,))
    return ImageSelection()


def _rank_selection(depth: Topic, image: Topic, selection: ImageSelection) -> tuple[bool, ...]:
    """Prefer colour, then an image that needs no resampling, then one with depth's lens."""
    is_aligned = selection.calibration is None
    return len(image.shape) != 3, not is_aligned, is_aligned and image.lens != depth.lens


def _align_image(
    depth: Topic, image: Topic, transforms: TransformTree, is_requested: bool
) -> ImageSelection | None:
    """Return how `image` maps onto the pixel grid of `depth`; None if that is unknown."""
    if image.problem:
        return None
    notes = ()
    has_same_grid = image.shape[:2] == depth.shape and _has_same_intrinsics(depth, image)
    transform = transforms.find_transform(depth.frame_id, image.frame_id)
    if transform is None:
        is_named_aligned = any(word in depth.name for word in ("aligned", "registered"))
        is_implied = is_requested or is_named_aligned or depth.frame_id == image.frame_id
        if not (has_same_grid and is_implied):
            return None
        transform, notes = np.eye(4), (f"{image.name} is taken as registered to depth",)
    # Both cameras of a stereo pair may carry the left one's frame, with the baseline in P.
    # Where tf separates them, as for a RealSense or a ZED, it includes that baseline.
    if _is_identity(transform) and depth.info and image.info and depth.info != image.info:
        to_depth = depth.info.compute_stereo_transform(depth.is_rectified)
        to_image = image.info.compute_stereo_transform(image.is_rectified)
        transform = to_image @ np.linalg.inv(to_depth)
    if has_same_grid and _is_identity(transform):
        return ImageSelection(image, notes=notes)
    if (depth.lens or depth.is_cloud) and (lens := image.lens):
        calibration = ImageCameraCalibration(lens, transform[:3, :3], transform[:3, 3])
        return ImageSelection(image, calibration)
    return None


def _has_same_intrinsics(depth: Topic, image: Topic) -> bool:
    # A D405 names its colour topic "rect" although it is as distorted as the depth aligned to it.
    if depth.info and depth.info == image.info and not depth.info.has_rectified_projection:
        return True
    return not (depth.lens and image.lens) or depth.lens == image.lens


def _is_identity(transform: np.ndarray) -> bool:
    return np.allclose(transform, np.eye(4), atol=_IDENTITY_TOLERANCE)


def _get_topic(topics: list[Topic], name: str) -> Topic:
    """Return the topic called `name`, or else a compressed transport of it."""
    for attribute in ("name", "base_name"):
        for topic in topics:
            if getattr(topic, attribute).lstrip("/") == name.lstrip("/"):
                if topic.problem:
                    raise InputError(f"{topic.name}: {topic.problem}")
                return topic
    raise InputError(f"it has no image topic {name}; it has: {_format_topics(topics)}")


def _deduplicate_transports(topics: list[Topic]) -> list[Topic]:
    """Keep the first transport of each base topic, which is the raw one if that exists."""
    by_base_name: dict[str, Topic] = {}
    for topic in topics:
        by_base_name.setdefault(topic.base_name, topic)
    return list(by_base_name.values())


def _format_topics(topics: list[Topic]) -> str:
    names = (f"{topic.name} ({topic.problem})" if topic.problem else topic.name for topic in topics)
    return ", ".join(names) or "none"
