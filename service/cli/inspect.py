"""`rangesight inspect`"""

import json as json_module
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from .options import Json, SourceSpec, takes_source_options
from .output_paths import IMAGE, check_output_path

if TYPE_CHECKING:
    import numpy as np

    from ...drivers.frame import Frame
    from ...drivers.sources import SourceOptions

_MAX_COUNTED_FRAMES = 100
"""A recording that does not state its length is counted up to here."""


@takes_source_options
def command(
    source: SourceSpec,
    json: Json = False,
    overlay: Annotated[
        Path | None,
        Option(metavar="PNG", help="Save the first image with depth's edges drawn over it."),
    ] = None,
    *,
    options: "SourceOptions",
) -> None:
    """Show what a source holds, and what is assumed in reading it."""
    from ...drivers.errors import InputError
    from ...drivers.sources import open_source

    opened_source = open_source(source, options)
    if overlay:
        check_output_path("--overlay", overlay, IMAGE, [source, *opened_source.list_files()])
    count = opened_source.count
    with closing(opened_source.frames()) as frames:
        first = next(frames)
        if count is None and not opened_source.live:
            read_count = 1 + sum(1 for _ in islice(frames, _MAX_COUNTED_FRAMES))
            count = read_count if read_count <= _MAX_COUNTED_FRAMES else None
    if count == 1 and not first.depth_m.any():
        raise InputError(f"{source} has no valid depth: every pixel is 0, negative or not finite")
    report = {
        "source": source,
        "kind": opened_source.kind,
        "live": opened_source.live,
        "frames": count,
    }
    report |= _summarise_frame(first)
    if overlay:
        from .image_writer import write_image

        write_image(overlay, _draw_overlay(first))
    print(json_module.dumps(report) if json else _format_report(report))


def _summarise_frame(frame: "Frame") -> dict[str, Any]:
    import numpy as np

    valid_m = frame.depth_m[frame.depth_m > 0]
    near, median, far = (
        np.percentile(valid_m, [0, 50, 100]).astype(float).round(5).tolist()
        if valid_m.size
        else [None] * 3
    )
    coverage = 1.0 if frame.coverage is None else round(float(frame.coverage.mean()), 3)
    lens = frame.lens
    return {
        "width": frame.shape[1],
        "height": frame.shape[0],
        "valid_pixels": valid_m.size,
        "median_depth_m": median,
        "min_depth_m": near,
        "max_depth_m": far,
        "depth_scale": frame.depth_scale,
        "image_kind": frame.image_kind,
        "image_coverage": frame.image_kind and coverage,
        "mask": frame.mask is not None,
        "lens": lens
        and {key: getattr(lens, key) for key in ("fx", "fy", "cx", "cy", "distortion")}
        | {"measured_rays": lens.measured_rays is not None},
        "time_s": frame.time_s,
        "assumed": frame.assumed,
    }


def _format_report(report: dict[str, Any]) -> str:
    unknown_count = "live" if report["live"] else f"more than {_MAX_COUNTED_FRAMES}"
    depth = "no valid pixel in the first frame"
    if report["valid_pixels"]:
        valid_fraction = report["valid_pixels"] / (report["width"] * report["height"])
        depth = "median {median_depth_m:.3f} m, from {min_depth_m:.3f} to {max_depth_m:.3f} m"
        depth = f"{depth.format(**report)}, {valid_fraction:.0%} of pixels valid"
    image = report["image_kind"] and "{image_kind}, over {image_coverage:.0%} of the grid"
    rows = [
        ("source", "{source} ({kind})".format(**report)),
        ("frames", report["frames"] or unknown_count),
        ("size", "{width}x{height}".format(**report)),
        ("depth", depth),
        ("image", image.format(**report) if image else "none"),
        ("mask", "yes" if report["mask"] else "none"),
        ("lens", _format_lens(report["lens"])),
        *(("assumed", sentence) for sentence in report["assumed"]),
    ]
    return "\n".join(f"{title:<8} {text}" for title, text in rows)


def _format_lens(lens: dict[str, Any] | None) -> str:
    if lens is None:
        return "unknown, so sizes and positions are too: give --fx --cx --cy"
    text = ", ".join(
        f"{key} {lens[key]:.1f}" for key in ("fx", "fy", "cx", "cy") if lens[key] is not None
    )
    if lens["measured_rays"]:
        return f"a ray for each pixel; roughly {text}"
    if lens["cx"] is None:
        return f"{text}; no principal point, so positions are unknown"
    return f"{text}, with distortion" if any(lens["distortion"]) else text


def _draw_overlay(frame: "Frame") -> "np.ndarray":
    """Return uint8 RGB with the edges of depth in red; a registered image has the same edges."""
    import cv2
    import numpy as np

    image = frame.depth_m if frame.image is None else frame.image
    if image.ndim == 2:
        grey = (image * (255 / max(float(np.percentile(image, 99)), 1e-6))).clip(0, 255)
        image = cv2.cvtColor(grey.astype(np.uint8), cv2.COLOR_GRAY2RGB)
    depth_m = cv2.medianBlur(frame.depth_m, 5)
    max_depth_m = cv2.dilate(np.where(depth_m > 0, depth_m, np.float32(1e4)), np.ones((3, 3)))
    edges = (depth_m > 0) & (max_depth_m > 1.04 * depth_m)
    return np.where(edges[..., None], np.array([255, 0, 0], np.uint8), image)
