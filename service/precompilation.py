"""On a first run, compile Numba kernels in worker processes while the program starts.

Numba compiles one function at a time in a process. The workers fill its disk cache, from which the
program loads each kernel; `jit_kernel` keeps two processes from compiling the same one. The program
does not depend on them: it compiles whatever is missing, and reports any error itself.
"""

import gc
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numba
from numba.core import config

from ..drivers.child_process import exit_with_parent
from ..models.parallelism import get_core_count


def _compile_segmentation() -> None:
    from ..models.scene.find import warm_up_segmentation

    warm_up_segmentation()


def _compile_other_stages() -> None:
    """Run the stages that need no depth segmentation, in the order in which programs reach them."""
    from ..drivers.codecs import image_decoder
    from ..models.augmentation import Augmentation, augment_frame
    from ..models.region import Region
    from ..models.scene.image_cues.warmup import warm_up_image_cues
    from ..models.scene.localisation.measurement import localise_region
    from ..models.scene.segmentation.foreground import extract_foreground
    from ..models.scene.selection.occlusion import estimate_occlusion
    from ..models.scene.tracking.appearance import compute_appearances
    from ..models.warmup_frames import make_warmup_frame

    image_decoder.warm_up()
    warm_up_image_cues()
    frame = make_warmup_frame()
    assert frame.mask is not None
    region = Region.from_mask(frame.mask)
    extract_foreground(frame)
    augment_frame(frame, Augmentation(viewpoint_deg=(30, 0)))
    localise_region(frame, region)
    estimate_occlusion(frame.depth_m, region)
    (appearance,) = compute_appearances(frame, [region])
    appearance.compute_difference(appearance)
    appearance.has_only_hues_of(appearance)


_JOBS = {"segmentation": _compile_segmentation, "other": _compile_other_stages}


@contextmanager
def precompile_kernels() -> Iterator[list[subprocess.Popen[bytes]]]:
    """Start a worker for each job whose kernels may not be cached; stop them after the block."""
    is_useful = get_core_count() > 1 and not getattr(config, "DISABLE_JIT", False)
    with ExitStack() as stack:
        workers = []
        for job in _JOBS if is_useful else ():
            with suppress(OSError):
                if not _is_current(marker_path := _get_marker_path(job)):
                    workers.append(stack.enter_context(_start_worker(job, marker_path)))
                    stack.callback(workers[-1].kill)  # Numba writes its cache files atomically.
        yield workers


def _start_worker(job: str, marker_path: Path) -> subprocess.Popen[bytes]:
    command, null = [sys.executable, "-P", "-m", __name__, job, marker_path], subprocess.DEVNULL
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=null, stderr=null)
    # A service outlives its workers, which would otherwise remain as zombie processes.
    threading.Thread(target=worker.wait, name=f"wait_{job}", daemon=True).start()
    return worker


def _get_marker_path(job: str) -> Path:
    """Return the file that marks `job` as finished. It is in Numba's cache, and goes with it."""
    directory = str(numba.njit(cache=True)(_JOBS[job]).stats.cache_path)
    return Path(directory, f"{job}.{sys.implementation.cache_tag}.{numba.__version__}.done")


def _is_current(marker_path: Path) -> bool:
    """Return whether `marker_path` exists, and is newer than the recognition code."""
    sources = (Path(__file__).parents[1] / "models").rglob("*.py")
    modified_s = max(path.stat().st_mtime for path in sources)
    return marker_path.exists() and marker_path.stat().st_mtime >= modified_s


if __name__ == "__main__":
    exit_with_parent()
    gc.disable()  # Collections take a tenth of the compiler's time.
    _JOBS[sys.argv[1]]()
    Path(sys.argv[2]).touch()
