"""Peak memory of `rangesight lab` on a generated tree shaped like the Washington RGB-D set.

51 categories, 300 instances and 207,000 views. Each instance has a few simulated crops, and its
other views are hard links to them, so the errors mean nothing. Further arguments go to `lab`:

    python benchmarks/washington_memory.py --channels normals --max-views 0
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from rangesight.drivers import sim
from rangesight.models.region import Region

CATEGORY_COUNT, INSTANCE_COUNT, SEQUENCES, VIEWS_PER_SEQUENCE, DISTINCT_VIEW_COUNT = (
    51,
    300,
    (1, 2, 4),
    230,
    4,
)


def write_instance(root: Path, instance_index: int) -> None:
    category = instance_index % CATEGORY_COUNT
    kind = sim.KINDS[category % len(sim.KINDS)]
    name = f"{kind.replace(' ', '_')}_{'abcdefg'[category // len(sim.KINDS)]}"
    instance = f"{name}_{instance_index // CATEGORY_COUNT + 1}"
    directory = root / name / instance
    directory.mkdir(parents=True)
    stems = [
        f"{instance}_{sequence}_{view + 1}"
        for sequence in SEQUENCES
        for view in range(VIEWS_PER_SEQUENCE)
    ]
    camera = sim.SimCamera(size=(320, 240), image="colour", distortion=False)
    for index in range(DISTINCT_VIEW_COUNT):
        frame = sim.view(kind, instance_index, index, camera=camera, masks=True)
        crop = frame.cropped(Region.from_mask(frame.mask).box)
        layers = {
            "crop": crop.image[..., ::-1],
            "depthcrop": np.rint(crop.depth_m * 1000).astype(np.uint16),
            "maskcrop": crop.mask.astype(np.uint8) * 255,
        }
        first, *others = stems[index::DISTINCT_VIEW_COUNT]
        for layer, pixels in layers.items():
            cv2.imwrite(directory / f"{first}_{layer}.png", pixels)
            for stem in others:
                os.link(directory / f"{first}_{layer}.png", directory / f"{stem}_{layer}.png")


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory) / "rgbd-dataset"
        for instance_index in range(INSTANCE_COUNT):
            write_instance(root, instance_index)
        command = [Path(sys.executable).with_name("rangesight"), "lab", root, "--runs", "1"]
        command += ["--split", "leave-one-out", "--report", Path(temporary_directory) / "lab.html"]
        lab = subprocess.Popen([*command, *sys.argv[1:]])
        _, status, usage = os.wait4(lab.pid, 0)
    peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"peak memory {peak_mb:.0f} MB, {usage.ru_utime + usage.ru_stime:.0f} CPU seconds")
    sys.exit(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    main()
