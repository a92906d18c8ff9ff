"""The tree of static transforms between coordinate frames."""

import cv2
import numpy as np

from .messages import Message, get_frame_id


class TransformTree:
    """Accumulates `/tf_static` messages."""

    def __init__(self) -> None:
        self._parents: dict[str, tuple[str, np.ndarray]] = {}

    def add_message(self, tf_message: Message) -> None:
        for stamped in tf_message.transforms:
            matrix = _convert_transform(stamped.transform)
            self._parents[stamped.child_frame_id.lstrip("/")] = (get_frame_id(stamped), matrix)

    def find_transform(self, source: str, target: str) -> np.ndarray | None:
        """Return the (4, 4) matrix, in metres, that maps points from `source` to `target`."""
        from_source, from_target = self._list_ancestors(source), self._list_ancestors(target)
        common = next((frame_id for frame_id in from_source if frame_id in from_target), None)
        return np.linalg.inv(from_target[common]) @ from_source[common] if common else None

    def _list_ancestors(self, frame_id: str) -> dict[str, np.ndarray]:
        """Return the transform from `frame_id` to itself and to each ancestor, nearest first."""
        ancestors, matrix = {}, np.eye(4)
        while frame_id not in ancestors:
            ancestors[frame_id] = matrix
            frame_id, step = self._parents.get(frame_id, (frame_id, np.eye(4)))
            matrix = step @ matrix
        return ancestors


def _convert_transform(transform: Message) -> np.ndarray:
    # Through OpenCV, because importing SciPy would delay each start of a driver process.
    rotation, translation = transform.rotation, transform.translation
    axis = np.array([rotation.x, rotation.y, rotation.z], float)
    matrix = np.eye(4)
    if norm := np.linalg.norm(axis):
        matrix[:3, :3] = cv2.Rodrigues(axis / norm * 2 * np.arctan2(norm, rotation.w))[0]
    matrix[:3, 3] = translation.x, translation.y, translation.z
    return matrix
