"""`rangesight demo`"""

import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from .options import Channels
from .output import print_status, show_progress

_VIEWS_PER_INSTANCE = 2
"""One from each camera elevation. A third view names the simulated objects no better."""


def command(
    channels: Channels = None,
    host: Annotated[str | None, Option(help="Where to listen (127.0.0.1).")] = None,
    port: Annotated[int | None, Option(help="The port (8000); 0 takes a free one.")] = None,
    model_path: Annotated[
        Path | None,
        Option("--model", metavar="FILE", help="Keep the model, and what you teach it, here."),
    ] = None,
) -> None:
    """Teach from the simulator and serve it live. No camera is needed.

    One kind of object on the simulated table is left for you to teach.
    """
    from tempfile import TemporaryDirectory

    from ...drivers.sim.camera import UNTAUGHT_KIND
    from ..api.server import run_service
    from ..settings import load_settings

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # So that the directory is deleted.
    with TemporaryDirectory(prefix="rangesight-demo-") as directory:
        path = model_path or Path(directory, "demo.rsm")
        cameras = {"sim": {"source": "sim"}}
        settings = load_settings(
            model=path, channels=channels, host=host, port=port, cameras=cameras
        )
        if not path.exists():
            _teach_simulated_objects(path, settings.channels)
        print_status(
            f"The {UNTAUGHT_KIND} has not been taught: click it in the console and name it."
        )
        run_service(settings)


def _teach_simulated_objects(path: Path, channels: str | None) -> None:
    from ...drivers import sim
    from ...drivers.sim.camera import INSTANCE_COUNT, UNTAUGHT_KIND
    from ...models import Lesson, Model

    kinds = [kind for kind in sim.KINDS if kind != UNTAUGHT_KIND]
    print_status(f"Teaching from the simulator: {', '.join(kinds)}.")
    views = sim.views(kinds, INSTANCE_COUNT, _VIEWS_PER_INSTANCE, seed=0)
    with (
        show_progress() as progress,
        Model.open(path, channels, create=True, progress=progress) as model,
    ):
        lessons = (Lesson(label, frame, group=group, camera="sim") for label, group, frame in views)
        model.teach_all(lessons, len(kinds) * INSTANCE_COUNT * _VIEWS_PER_INSTANCE)
