"""Drive a pushed camera frame by frame, with or without a server."""

import functools
import queue
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np

from rangesight.drivers import sim
from rangesight.models.pipeline import Pipeline
from rangesight.models.results import Candidate, Prediction
from rangesight.service.cameras.config import CameraConfig
from rangesight.service.cameras.frame_executor import FrameExecutor
from rangesight.service.cameras.pose_demand import PoseDemand
from rangesight.service.cameras.settings import CameraSettings, HistorySettings
from rangesight.service.cameras.worker import CameraWorker

URL = "/v1/cameras/a"
PUSHED = {"a": {"source": "push"}}
EVERYWHERE = {"min_m": [-1, -1, 0], "max_m": [1, 1, 2]}
LEFT_HALF = {"min_m": [-1, -1, 0], "max_m": [0, 1, 2]}
RIGHT_HALF = {"min_m": [0, -1, 0], "max_m": [1, 1, 2]}


def make_prediction(label, revision=1, signature=(1.0,)):
    candidates = (Candidate(label or "cup", 0.9),)
    return Prediction(label, 0.9, 0.9 if label else 0.2, candidates, revision, np.array(signature))


class ConstantClassifier:
    revision = 1

    def __init__(self, label="cup"):
        self.label = label

    def classify_regions(self, frame, regions, explain=False, screen=False):
        return [make_prediction(self.label) for _ in regions]


@functools.cache
def render_frame(*placements, seed=0):
    """Render objects given as (kind, x_m) or (kind, x_m, yaw_deg)."""
    objects = [sim.Placed(sim.instance(kind, 0), x_m, 0, *yaw) for kind, x_m, *yaw in placements]
    return sim.render(objects, sim.SimCamera(), seed).frame


def push_frames(camera, frames, interval_s=0.1):
    """Push each frame once the previous one has its result; return the last result.

    The capture times are `interval_s` apart whatever the load, and so run ahead of the clock.
    """
    results = queue.Queue()
    unsubscribe = camera.subscribe(results.put)
    result = camera.latest
    for frame in frames:
        time_s = result.time_s + interval_s if result else time.time()
        camera.frame_buffer.put(replace(frame, time_s=time_s))
        result = results.get(timeout=60)
    unsubscribe()
    return result


@contextmanager
def run_camera(state_path, classifier=None, **settings):
    """Run the pushed camera `a`, without a server or a model."""
    config = CameraConfig.load("a", CameraSettings(source="push", **settings))
    pipeline = Pipeline(classifier or ConstantClassifier())
    camera = CameraWorker(
        "a", config, pipeline, state_path, HistorySettings(), PoseDemand(None), FrameExecutor()
    )
    with closing(camera):
        camera.start()
        yield camera
