"""`rangesight serve`"""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from .options import Channels, Fusion, MaxRange, takes_source_options

if TYPE_CHECKING:
    from ...drivers.sources import SourceOptions


@takes_source_options
def command(
    model_path: Annotated[
        Path | None, Argument(metavar="MODEL", help="The model file; a missing one starts empty.")
    ] = None,
    camera: Annotated[
        list[str] | None,
        Option(metavar="NAME=SOURCE", help="Attach a camera, or loop a recording. Repeatable."),
    ] = None,
    speed: Annotated[
        float | None, Option(help="Play recordings at this multiple of their rate, such as 0.25.")
    ] = None,
    host: Annotated[
        str | None,
        Option(help="Where to listen (127.0.0.1). Any but loopback needs RANGESIGHT_TOKEN."),
    ] = None,
    port: Annotated[int | None, Option(help="The port (8000); 0 takes a free one.")] = None,
    config: Annotated[
        Path | None,
        Option(metavar="FILE", envvar="RANGESIGHT_CONFIG", help="A TOML file of settings."),
    ] = None,
    channels: Channels = None,
    fusion: Fusion = None,
    max_range_m: MaxRange = None,
    ssl_certfile: Annotated[Path | None, Option(help="Serve HTTPS with this certificate.")] = None,
    ssl_keyfile: Annotated[Path | None, Option(help="The certificate's key.")] = None,
    *,
    options: "SourceOptions",
) -> None:
    """Serve a model: REST, WebSockets, cameras and the console.

    The options about sources apply to each --camera. SIGHUP reloads the --config file.
    """
    from ..api.server import run_service
    from ..settings import load_settings

    given = asdict(options) | {"speed": speed}
    source_options = {key: value for key, value in given.items() if value is not None}
    cameras = {
        name: {"source": spec, **source_options} for name, spec in _parse_cameras(camera or [])
    }
    if source_options and not cameras:
        raise BadParameter(f"--{min(source_options).replace('_', '-')} goes with --camera")
    tls = {"certfile": ssl_certfile, "keyfile": ssl_keyfile}
    read_settings = partial(
        load_settings,
        config,
        model=model_path,
        cameras=cameras,
        host=host,
        port=port,
        channels=channels,
        fusion=fusion,
        max_range_m=max_range_m,
        tls=tls if ssl_certfile or ssl_keyfile else None,
    )
    run_service(read_settings(), read_settings)


def _parse_cameras(cameras: list[str]) -> list[tuple[str, str]]:
    specs: dict[str, str] = {}
    for camera in cameras:
        name, _, spec = camera.partition("=")
        if not spec:
            raise BadParameter(f"--camera takes NAME=SOURCE, such as bench={name or 'sim'}")
        if name in specs:
            raise BadParameter(f"two cameras are named {name}")
        specs[name] = spec
    return list(specs.items())
