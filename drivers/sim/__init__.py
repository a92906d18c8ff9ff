"""A simulated time-of-flight camera, with ground truth."""

from .object_categories import KINDS, instance
from .primitives import Finish, Pattern, SimObject, box, cylinder, sphere
from .scene import GroundTruth, Placed, Rendering, SimCamera, film, render
from .time_of_flight import KINECT_V2, SR4000, TimeOfFlight
from .view_generator import view, views, write_directory

__all__ = [
    "KINDS",
    "KINECT_V2",
    "SR4000",
    "Finish",
    "GroundTruth",
    "Pattern",
    "Placed",
    "Rendering",
    "SimCamera",
    "SimObject",
    "TimeOfFlight",
    "box",
    "cylinder",
    "film",
    "instance",
    "render",
    "sphere",
    "view",
    "views",
    "write_directory",
]
