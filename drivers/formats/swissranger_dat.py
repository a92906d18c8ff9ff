"""SwissRanger's ASCII export: one frame a file, as blocks of numbers under `%` headings."""

from collections.abc import Generator
from pathlib import Path

import numpy as np

from ..codecs.organised_cloud import recover_depth_and_lens
from ..errors import InputError, TooLargeError
from ..frame import Frame
from ..source_types import Source, SourceOptions

_MAX_BYTES = 16 << 20  # A frame has 0.7 MB.
_BLOCK_NAMES = ("distance", "xvector", "yvector", "amplitude", "confidence", "stamp")
_SATURATED = 0x8000


def open_recording(path: Path, options: SourceOptions) -> Source:
    def read() -> Generator[Frame, None, None]:
        if path.stat().st_size > _MAX_BYTES:
            raise TooLargeError(f"it is larger than the limit of {_MAX_BYTES:,} bytes")
        yield _parse_frame(path.read_text("utf-8-sig", "replace"), path.name)

    return Source("swissranger-dat", read, 1)


def _parse_frame(text: str, name: str) -> Frame:
    blocks = _parse_blocks(text)
    stamp_ms = blocks.pop("stamp", np.full((1, 1), np.nan))[0, 0]
    if (z := blocks.get("distance")) is None:
        raise InputError("it has no block headed '% Calibrated Distance'")
    for heading, block in blocks.items():
        if block.shape != z.shape:
            raise InputError(
                f"it is truncated or damaged: the {heading} block is "
                f"{block.shape[1]}x{block.shape[0]}, distance {z.shape[1]}x{z.shape[0]}"
            )
    if ("xvector" in blocks) != ("yvector" in blocks):
        raise InputError("it is truncated: it has only one of the xVector and yVector blocks")
    if "xvector" not in blocks:
        if z.shape != (144, 176):  # With no other block to compare, only the sensor can tell.
            raise InputError(f"it is truncated: distance is {z.shape[1]}x{len(z)}, not 176x144")
        depth_m, lens = z, None
    else:  # The camera's x points left and its y up.
        depth_m, lens = recover_depth_and_lens(-blocks["xvector"], -blocks["yvector"], z)
    amplitude, unreliable = blocks.get("amplitude"), None
    if amplitude is not None:
        amplitude = np.nan_to_num(amplitude).clip(0, 0xFFFF).round().astype(np.uint16)
        unreliable = amplitude >= _SATURATED
    if "confidence" in blocks:
        has_no_confidence = blocks["confidence"] == 0
        unreliable = has_no_confidence if unreliable is None else unreliable | has_no_confidence
    time_s = float(stamp_ms) / 1000 if np.isfinite(stamp_ms) else None
    return Frame(depth_m, amplitude, lens=lens, unreliable=unreliable, time_s=time_s, name=name)


def _parse_blocks(text: str) -> dict[str, np.ndarray]:
    blocks = {}
    for section in text.split("%")[1:]:
        heading, _, body = section.partition("\n")
        if name := next((name for name in _BLOCK_NAMES if name in heading.lower()), None):
            if name in blocks:
                raise InputError(f"it has two {name} blocks; a file holds one frame")
            if not body.strip():
                raise InputError(f"it is truncated: the {name} block is empty")
            try:
                blocks[name] = np.loadtxt(body.splitlines(), ndmin=2, comments=None)
            except ValueError as error:
                cause = str(error).partition(";")[0]
                raise InputError(f"the {name} block is truncated or damaged: {cause}") from None
    return blocks
