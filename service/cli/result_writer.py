"""The result files of `detect`, for the evaluation tools of COCO and BOP."""

from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

from ...drivers import Frame, InputError
from ...drivers.datasets.annotated_dataset import open_annotated_dataset
from ...drivers.datasets.annotations import AnnotatedDataset
from ...drivers.sources import Source, SourceOptions, open_sources
from ...models import Recognition
from ...models.exchange.result_files import (
    build_bop_rows,
    build_coco_rows,
    write_bop_results,
    write_coco_results,
)
from ...models.results import NONE_OF_THESE


class ResultWriter:
    """Collects the detections of `sources`, which it opens from `specs`.

    A single annotated data set supplies the image and category ids. Otherwise images are numbered
    from 0 in the order read, and categories from 1 in the alphabetical order of the labels.
    """

    def __init__(self, specs: Sequence[str], options: SourceOptions, needs_bop: bool) -> None:
        self._dataset = open_annotated_dataset(specs[0], options) if len(specs) == 1 else None
        if needs_bop and not (self._dataset and self._dataset.kind == "bop"):
            raise InputError("--bop needs one SOURCE, a BOP split, for its image and object ids")
        self._bop_rows: list[dict[str, Any]] = []
        self._coco_rows: list[dict[str, Any]] = []
        self._frame_count = 0
        if self._dataset:
            self.sources = [(specs[0], _open_scenes(self._dataset))]
        else:
            self.sources = open_sources(specs, options)

    def add_frame(
        self,
        frame: Frame,
        recognitions: Sequence[Recognition],
        labels: Iterable[str],
        duration_s: float,
    ) -> None:
        """Add the next frame of `sources`. `labels` are the model's."""
        fields: dict[str, Any] = {"image_id": self._frame_count}
        image_size = None
        if self._dataset:
            scene = self._dataset.scenes[self._frame_count]
            category_ids, image_size = self._dataset.category_ids, scene.image_size
            fields["image_id"] = scene.image_id
            if self._dataset.kind == "bop":
                bop_fields = {"scene_id": scene.scene_id or 0, "time": duration_s}
                fields |= bop_fields
                rows = build_bop_rows(recognitions, category_ids)
                self._bop_rows += [bop_fields | row | {"im_id": scene.image_id} for row in rows]
        else:
            names = sorted(set(labels) - {NONE_OF_THESE})
            category_ids = {label: index for index, label in enumerate(names, 1)}
        rows = build_coco_rows(recognitions, category_ids, image_size)
        self._coco_rows += [fields | row | {"file_name": frame.name} for row in rows]
        self._frame_count += 1

    def write_coco(self, path: Path) -> None:
        write_coco_results(path, self._coco_rows)

    def write_bop(self, path: Path) -> None:
        write_bop_results(path, self._bop_rows)


def _open_scenes(dataset: AnnotatedDataset) -> Source:
    def read_frames() -> Generator[Frame, None, None]:
        for scene in dataset.scenes:
            yield scene.load()[0]

    return Source(dataset.kind, read_frames, len(dataset.scenes))
