"""The Ray Serve deployment: a read-only copy of the model that runs the pipeline's stages."""

import asyncio
import logging
import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import ray

from ....drivers import Frame, InputError
from ....drivers.codecs import image_decoder
from ....models import Model
from ....models.region import Region
from ....models.results import Prediction
from ....models.scene.find import SceneSettings, SegmentationResult, segment_objects
from ...runtime.inference import run_inference

log = logging.getLogger(__name__)


class PublishedModel(NamedTuple):
    serial: int
    """Increases with each publication."""
    file: "ray.ObjectRef[bytes]"
    """A whole model file in Ray's object store."""


class Reply(NamedTuple):
    replica_name: str
    result: Any
    """None if the replica declines, such as while it loads a newer model."""


def _classify_regions(
    model: Model, frame: Frame, regions: Sequence[Region], explain: bool, screen: bool
) -> list[Prediction]:
    return model.classify_regions(frame, regions, explain, screen)


def _propose_regions(_: Model, frame: Frame, settings: SceneSettings) -> SegmentationResult:
    segmentation = segment_objects(frame, settings)
    # Lazy alternatives hold the whole scene decomposition, which must not travel.
    return replace(segmentation, alternatives=tuple(segmentation.alternatives))


_OPERATIONS = {
    "run_inference": run_inference,
    "classify_regions": _classify_regions,
    "propose_regions": _propose_regions,
}
MODEL_INDEPENDENT_OPERATIONS = ("propose_regions",)
"""These run at any revision. They still wait for a first model, whose warm-up compiles them."""


class Replica:
    def __init__(self) -> None:
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._serial = 0
        self._model: Model | None = None
        self._resources = ExitStack()
        self._load_task: asyncio.Task[None] | None = None

    async def run_operation(
        self, published: PublishedModel, operation: str, arguments: tuple[Any, ...]
    ) -> Reply:
        """Return the result of `operation` on the `published` model, or start loading it."""
        is_stale = self._serial < published.serial
        if is_stale and (self._load_task is None or self._load_task.done()):
            self._load_task = asyncio.create_task(self._load_model(published))
        if self._model is None or (is_stale and operation not in MODEL_INDEPENDENT_OPERATIONS):
            return Reply(self._name, None)
        # Ray's arrays are read-only, and Numba would compile every kernel again for them.
        function, arguments = _OPERATIONS[operation], deepcopy(arguments)
        try:
            return Reply(self._name, await asyncio.to_thread(function, self._model, *arguments))
        except InputError:  # The service repeats the operation, and reports the error itself.
            return Reply(self._name, None)

    async def _load_model(self, published: PublishedModel) -> None:
        try:
            model, resources = await asyncio.to_thread(_open_model, await published.file)
        except Exception:
            log.exception("cannot load the model")
            return
        previous, self._resources = self._resources, resources
        self._model, self._serial = model, published.serial
        await asyncio.to_thread(previous.close)


def _open_model(file: bytes) -> tuple[Model, ExitStack]:
    """Return the warm model, and what closes it and deletes its file."""
    with ExitStack() as resources:
        # The pose stage reads meshes and examples on demand, so the file must outlive this call.
        path = Path(resources.enter_context(TemporaryDirectory(prefix="rangesight-")), "model")
        path.write_bytes(file)
        model = resources.enter_context(Model.open(path, read_only=True, refit=False))
        image_decoder.warm_up()
        model.warm_up()
        return model, resources.pop_all()
