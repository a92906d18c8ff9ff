"""The live `sim` device: objects appear on a table, rotate slowly and leave."""

import re
import time
from collections.abc import Generator
from dataclasses import replace
from itertools import count

from ..errors import InputError
from ..frame import MAX_PIXELS, Frame
from .object_categories import instance
from .scene import Placed, SimCamera, render
from .time_of_flight import KINECT_V2, SR4000

FPS = 30
_SENSORS = {"kinect2": KINECT_V2, "sr4000": SR4000}
_SLOTS_M = ((-0.155, -0.07), (0.0, 0.17), (0.155, -0.07))
_KIND_SEQUENCE = ("cup", "teddy bear", "bottle", "doll", "pot", "stapler", "remote control")
UNTAUGHT_KIND = "shoe"
"""The last slot always gets this kind, so that the demo has something left to teach."""
_REPLACEMENT_INTERVAL_S = 36.0
"""Each slot gets a new object at this interval; the slots are staggered."""
_EMPTY_S = 3.0
_ROTATION_DEG_PER_S = 7.0
INSTANCE_COUNT = 2
"""The number of instances of each kind that the device shows."""


def get_placed_objects(time_s: float) -> list[Placed]:
    """Return the objects on the table `time_s` after the start: always two or three objects."""
    placed = []
    for slot, (x_m, y_m) in enumerate(_SLOTS_M):
        # The first three stay longer than the rest, so that a new user has time to teach them.
        delay_s = slot * _REPLACEMENT_INTERVAL_S / len(_SLOTS_M)
        cycle = int(max(time_s - delay_s, 0) // _REPLACEMENT_INTERVAL_S)
        age_s = time_s - delay_s - cycle * _REPLACEMENT_INTERVAL_S
        if age_s < _REPLACEMENT_INTERVAL_S - _EMPTY_S:
            repetition, index = divmod(cycle * (len(_SLOTS_M) - 1) + slot, len(_KIND_SEQUENCE))
            is_last = slot == len(_SLOTS_M) - 1
            sim_object = instance(
                UNTAUGHT_KIND if is_last else _KIND_SEQUENCE[index], repetition % INSTANCE_COUNT
            )
            elapsed_s = age_s if cycle else time_s
            placed.append(
                Placed(sim_object, x_m, y_m, yaw_deg=_ROTATION_DEG_PER_S * elapsed_s - 35)
            )
    return placed


def stream_frames(address: str | None = None) -> Generator[Frame]:
    """Yield frames in real time. An `address` such as `640x480,colour` changes the camera."""
    camera = _parse_address(address)
    render([], camera)  # Compile before the clock starts.
    start_s = due_s = time.monotonic()
    for index in count():
        time.sleep(max(due_s - time.monotonic(), 0))
        now_s, captured_s = time.monotonic(), time.time()
        due_s = max(due_s + 1 / FPS, now_s)
        frame = render(get_placed_objects(now_s - start_s), camera, seed=index).frame
        yield replace(frame, time_s=captured_s, number=index)


def _parse_address(address: str | None) -> SimCamera:
    camera = SimCamera()
    for option in address.lower().split(",") if address else ():
        size = re.fullmatch(r"([1-9]\d{1,3})x([1-9]\d{1,3})", option)
        if size and int(size[1]) * int(size[2]) <= MAX_PIXELS:
            camera = replace(camera, size=(int(size[1]), int(size[2])))
        elif option in ("colour", "color"):
            camera = replace(camera, image="colour")
        elif option in _SENSORS:
            camera = replace(camera, time_of_flight=_SENSORS[option])
        else:
            raise InputError(
                f"sim takes a size, colour, kinect2 or sr4000, as in sim:640x480,colour, "
                f"not {option!r}"
            )
    return camera
