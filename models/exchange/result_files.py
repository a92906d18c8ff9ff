"""Detections in the result formats of COCO and BOP, for their evaluation tools."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from ...drivers import Box
from ..results import Recognition

BOP_COLUMNS: Sequence[str] = ("scene_id", "im_id", "obj_id", "score", "R", "t", "time")


def compute_detection_score(recognition: Recognition) -> float:
    """Return the probability that the object is a taught one and its first candidate is right."""
    return recognition.familiarity * recognition.confidence


def encode_mask(mask: np.ndarray) -> dict[str, Any]:
    """Return bool (H, W) `mask` as compressed COCO run lengths, ready for JSON."""
    encoded: Any = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def convert_box(box: Box) -> list[int]:
    """Return COCO's left, top, width and height."""
    left, top, right, bottom = box
    return [left, top, right - left, bottom - top]


def build_coco_rows(
    recognitions: Sequence[Recognition],
    category_ids: Mapping[str, int],
    image_size: tuple[int, int] | None = None,
) -> list[dict[str, Any]]:
    """Return a COCO result, less its `image_id`, for each first candidate in `category_ids`.

    An unknown object is included with its low score, and with null as its `label`. `image_size` is
    the width and height that the coordinates are scaled to; by default the depth image's.
    """
    rows = []
    for recognition in recognitions:
        if not recognition.candidates or recognition.candidates[0].label not in category_ids:
            continue
        mask = recognition.mask.view(np.uint8)
        if image_size:
            mask = cv2.resize(mask, image_size, interpolation=cv2.INTER_NEAREST_EXACT)
        rows.append(
            {
                "category_id": category_ids[recognition.candidates[0].label],
                "score": compute_detection_score(recognition),
                "label": recognition.label,
                "bbox": list(cv2.boundingRect(mask)),
                "segmentation": encode_mask(mask),
            }
        )
    return rows


def write_coco_results(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write a JSON list with one result a line."""
    path.write_text("[" + ",\n".join(map(json.dumps, rows)) + "]\n", "utf-8")


def build_bop_rows(
    recognitions: Sequence[Recognition], category_ids: Mapping[str, int]
) -> list[dict[str, Any]]:
    """Return the `obj_id`, `score`, `R` and `t` of each pose: to the camera, in millimetres."""
    return [
        {
            "obj_id": category_ids[recognition.label],
            "score": recognition.pose.score,
            "R": " ".join(map(str, recognition.pose.to_camera[:3, :3].ravel().tolist())),
            "t": " ".join(map(str, (1000 * recognition.pose.to_camera[:3, 3]).tolist())),
        }
        for recognition in recognitions
        if recognition.pose and recognition.label and recognition.label in category_ids
    ]


def write_bop_results(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write the BOP challenge's CSV of poses. Each row has `BOP_COLUMNS`."""
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, BOP_COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
