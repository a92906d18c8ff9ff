"""Open a point cloud file as a source of one frame, with any calibration beside it."""

from collections.abc import Callable, Generator
from pathlib import Path

import numpy as np

from ..calibration.discovery import CalibrationFinder
from ..calibration.resolution import resolve_lens
from ..codecs.point_cloud import convert_cloud_to_frame
from ..frame import Frame
from ..lens import Lens
from ..source_types import Source, SourceOptions

CloudReader = Callable[[Path], tuple[np.ndarray, np.ndarray | None]]
"""Returns the points and the image, as `convert_cloud_to_frame` takes them."""


def open_cloud(kind: str, path: Path, options: SourceOptions, read_cloud: CloudReader) -> Source:
    finder = CalibrationFinder(path.parent)

    def read() -> Generator[Frame, None, None]:
        points, image = read_cloud(path)
        # An organised cloud carries its own rays.
        lens, size = _find_projection(finder, path, options) if points.ndim == 2 else (None, None)
        yield convert_cloud_to_frame(
            points, image, lens=lens, size=size, depth_scale=options.depth_scale, name=path.name
        )

    return Source(kind, read, 1, list_files=lambda: [path, *finder.list_files(path)])


def _find_projection(
    finder: CalibrationFinder, path: Path, options: SourceOptions
) -> tuple[Lens | None, tuple[int, int] | None]:
    """Return the stated lens and image size. Without a size, the principal point is the centre."""
    stated = [item for file in finder.read_files(path) for item in file.intrinsics]
    stated = [item for item in stated if item.role != "colour"] or stated
    lens = options.override_lens(stated[0].lens if stated else None)
    if lens is None or lens.cx is None or lens.cy is None or min(lens.cx, lens.cy) < 1:
        return None, None
    size = (stated[0].size if stated else None) or (round(2 * lens.cx + 1), round(2 * lens.cy + 1))
    resolve_lens(stated, size, allows_conflict=bool(options.fx))
    return lens, size
