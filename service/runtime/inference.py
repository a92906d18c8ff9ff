"""Run one request through the pipeline: bytes in, JSON out.

Jobs and results hold plain values only, so that `run_inference` can run on another machine.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Literal

from ...models import Model
from ...models.scene.find import SceneSettings
from ...models.scene.geometry import Pose
from ..schemas import Classification, Detection
from .multipart import read_frame

Task = Literal["classify", "detect"]


@dataclass(frozen=True)
class InferenceJob:
    task: Task
    body: bytes
    content_type: str
    max_pixels: int
    max_range_m: float | None
    masks: bool
    explain: bool
    pose: bool = False
    camera_pose: Pose | None = None
    strictness: float | None = None


@dataclass(frozen=True)
class InferenceResult:
    json: str
    """A Classification or a Detection."""
    labels: tuple[str | None, ...]
    stages_s: dict[str, float]


InferenceBackend = Callable[[InferenceJob], Awaitable[InferenceResult]]
"""Raises InputError for a bad frame, and UnavailableError when it is too busy."""


def run_inference(model: Model, job: InferenceJob) -> InferenceResult:
    """Decode, recognise and encode `job` on the calling thread."""
    start_time = perf_counter()
    frame = read_frame(job.body, job.content_type, job.max_pixels)
    decoded_time = perf_counter()
    if job.task == "classify":
        recognitions = [
            model.classify(
                frame, job.explain, job.max_range_m, job.pose, job.camera_pose, job.strictness
            )
        ]
        recognised_time = perf_counter()
        schema = Classification.from_recognition(
            recognitions[0], frame.shape if job.masks else None, assumed=recognitions[0].assumed
        )
    else:
        scene = SceneSettings(max_range_m=job.max_range_m, pose=job.camera_pose)
        recognitions = model.detect(
            frame, settings=scene, explain=job.explain, pose=job.pose, strictness=job.strictness
        )
        recognised_time = perf_counter()
        schema = Detection.from_recognitions(recognitions, frame, model.revision, job.masks)
    json = schema.model_dump_json()
    stages_s = {
        "decode": decoded_time - start_time,
        job.task: recognised_time - decoded_time,
        "encode": perf_counter() - recognised_time,
    }
    return InferenceResult(json, tuple(recognition.label for recognition in recognitions), stages_s)
