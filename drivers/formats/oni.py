"""OpenNI recordings, played by OpenNI2 itself."""

from functools import partial
from pathlib import Path

from ..live import openni
from ..source_types import Source, SourceOptions


def open_recording(path: Path, options: SourceOptions) -> Source:
    return Source("oni", partial(openni.play, path))
