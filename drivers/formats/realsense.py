"""RealSense recordings: ROS bags whose units and calibration only the SDK reads."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from ..live import realsense
from ..source_types import Source


def is_realsense_bag(topics: Mapping[str, int]) -> bool:
    return "/file_version" in topics and any(name.startswith("/device_0/") for name in topics)


def open_realsense_bag(path: Path, topics: Mapping[str, int]) -> Source:
    """Open a bag whose `topics`, each with its count of messages, are a RealSense's."""
    counts = [count for name, count in topics.items() if "/Depth_0/image/data" in name]
    return Source("realsense-bag", partial(realsense.play, path), max(counts, default=None))
