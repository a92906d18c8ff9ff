"""The guard for every output path: never replace an input, or an existing file of another kind."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

SOFTWARE_TAG = "Drawn by Rangesight"
"""Metadata in every image that we write. It tells our images from a camera's."""

_HEADER_BYTES = 4096


class OutputKind(NamedTuple):
    """A type of file that a command writes, and may therefore replace."""

    description: str
    matches: Callable[[Path], bool]
    """Whether the content of an existing file is of this type."""


def match_header(pattern: bytes) -> Callable[[Path], bool]:
    """Return a predicate: whether the start of a file matches the regular expression `pattern`."""

    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern, file.read(_HEADER_BYTES), re.DOTALL))

    return matches


def match_json_keys(*keys: str) -> Callable[[Path], bool]:
    """Return a predicate: whether a file is a JSON object that has all of `keys`."""

    def matches(path: Path) -> bool:
        try:
            return match_header(rb"\W*\{")(path) and set(keys) <= set(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            return False

    return matches


NEW_FILE = OutputKind("empty", lambda _: False)
"""For recordings and model copies, which cannot be regenerated and so are never replaced."""
IMAGE = OutputKind(
    "an image that Rangesight drew",
    match_header(rb"(\x89PNG|\xff\xd8).*" + SOFTWARE_TAG.encode()),
)
# Azure Kinect recordings are Matroska too, so that container must also hold our codec.
VIDEO = OutputKind(
    "a video", match_header(rb"....ftyp|RIFF....AVI |\x1a\x45\xdf\xa3.*V_MPEG4/ISO/A")
)
REPLAY = OutputKind("a replay file", match_json_keys("frames", "tolerances"))
POSE = OutputKind("a pose file", match_json_keys("rotation", "translation_m"))
COCO_RESULTS = OutputKind("a COCO result file", match_header(rb'\[(\]|\{"image_id":[^{]*"score":)'))
BOP_RESULTS = OutputKind("a BOP result file", match_header(b"scene_id,im_id,obj_id,score,"))
REPORT = OutputKind("a report", match_header(rb".{,200}rangesight_report"))


def check_output_path(
    option: str, path: Path | None, kind: OutputKind, inputs: Iterable[Path | str | None] = ()
) -> None:
    """Raise `InputError` unless the command may write `path`, if given.

    Call it before any long work. `option` names the flag or argument in messages. `inputs` are the
    command's other paths and SOURCE specs; None and device names are skipped. Files that a source
    reads implicitly, such as a colour image or camera.json, are safe: they are not of `kind`.
    """
    from ...drivers.errors import InputError  # Loads NumPy, which --help does not need.

    if path is None:
        return
    if path.is_dir():
        raise InputError(f"{option} {path} is a directory; expected a file name")
    if not path.is_file():  # Absent, or a stream such as /dev/stdout.
        return
    for input_path in map(Path, filter(None, inputs)):
        if input_path.exists() and path.samefile(input_path):
            raise InputError(
                f"{option} would overwrite the input {input_path}: choose another name"
            )
    if path.stat().st_size and not kind.matches(path):
        raise InputError(
            f"{option} {path} exists and is not {kind.description}: "
            "remove it or choose another name"
        )


def check_report_path(path: Path, inputs: Iterable[Path | str | None] = ()) -> None:
    """Check `--report`, which names an HTML file and implies a JSON file with the same stem."""
    from ...drivers.errors import InputError

    if path.suffix.lower() != ".html":
        raise InputError(f"--report must end in .html, not {path.name!r}")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no directory {path.parent}")
    inputs = list(inputs)
    for report_path in (path, path.with_suffix(".json")):
        check_output_path("--report", report_path, REPORT, inputs)
