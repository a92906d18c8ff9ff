"""Simulated scenes for a served camera called `a` whose source is `push`."""

import functools
import threading
from contextlib import contextmanager

from rangesight.drivers import sim


@functools.cache
def render_scene(kind=None, x_m=0.0, yaw_deg=0):
    return sim.render([sim.Placed(sim.instance(kind, 0), x_m, 0, yaw_deg)] if kind else []).frame


class FramePusher:
    """Pushes `frames` to the camera in a loop."""

    def __init__(self, *frames):
        self.frames = frames

    @contextmanager
    def push_to(self, server, interval_s=0.03):
        buffer, done = server.context.cameras["a"].frame_buffer, threading.Event()

        def push():
            while not done.wait(interval_s):
                if frames := self.frames:
                    buffer.put(frames[buffer.get_status().frames % len(frames)])

        thread = threading.Thread(target=push)
        thread.start()
        try:
            yield self
        finally:
            done.set()
            thread.join()
