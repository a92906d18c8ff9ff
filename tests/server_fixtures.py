"""Run the command line and a real server inside the test's process."""

import functools
import io
import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import cv2
import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from rangesight.drivers import sim
from rangesight.service.cli import main

TIMEOUT_S = 120
KINDS = ("cup", "shoe")


@dataclass
class CliResult:
    code: int
    out: str
    err: str


def run_cli(*arguments):
    """Run `rangesight ARGUMENTS`. An exception that would be a traceback fails the test."""
    code, out, err = 0, io.StringIO(), io.StringIO()
    # `serve` replaces the root logger's handlers, so restore them afterwards.
    with redirect_stdout(out), redirect_stderr(err), patch.object(logging.root, "handlers", []):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit_:
            code = exit_.code or 0
    if isinstance(code, str):
        return CliResult(1, out.getvalue(), f"{err.getvalue()}{code}\n")
    return CliResult(code, out.getvalue(), err.getvalue())


@dataclass
class RunningServer:
    url: str
    http: httpx.Client
    """It has the base URL and, where there is one, the token."""
    context: object

    @property
    def ws_url(self):
        return self.url.replace("http", "ws", 1)

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])


@contextmanager
def serve(model, *, wait=True, **settings):
    """Serve on a free port. `settings` are as in the TOML file; a new model needs no network."""
    from rangesight.service.api.server import Server
    from rangesight.service.context import AppContext
    from rangesight.service.settings import Settings

    defaults = {"port": 0} if model.exists() else {"port": 0, "channels": "paper"}
    context = AppContext(Settings(model=model, **defaults | settings))
    server = Server(context)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    headers = {"Authorization": f"Bearer {settings['token']}"} if "token" in settings else {}
    try:
        if wait:
            context.loaded.result(TIMEOUT_S)
        with httpx.Client(
            base_url=server.url,
            headers=headers,
            timeout=TIMEOUT_S,
            trust_env=False,
            verify=False,
        ) as http:
            yield RunningServer(server.url, http, context)
    finally:
        server.stop()
        thread.join(TIMEOUT_S)


@contextmanager
def serve_process(log_path, *arguments, **environment):
    """Run `rangesight serve` as users do, on a free port; yield the process and its address."""
    command = [sys.executable, "-m", "rangesight.service.cli", "serve", "--port", "0"]
    with (
        log_path.open("w") as log,
        subprocess.Popen(
            [*command, *map(str, arguments)],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            line = process.stdout.readline()
            assert "ready at http" in line, log_path.read_text()
            yield process, line.split()[-1]
        finally:
            process.kill()


def create_taught_model(directory):
    """Return the path of a fresh copy of a small model that knows KINDS from the simulator."""
    path = directory / "taught.rsm"
    path.write_bytes(_build_model_bytes())
    return path


@functools.cache
def _build_model_bytes():
    from rangesight.models import Lesson, Model

    with tempfile.TemporaryDirectory() as directory:
        with Model.open(Path(directory, "new"), create=True) as model:
            model.teach_all([Lesson(label, frame) for label, _, frame in _render_taught_views()])
            model.export(Path(directory, "copy"))
        return Path(directory, "copy").read_bytes()


@functools.cache
def _render_taught_views():
    return list(sim.views(KINDS, instances=1, views=4, masks=True))


def get_taught_view(kind):
    """Return one of the frames that `create_taught_model` learned `kind` from."""
    return next(frame for label, _, frame in _render_taught_views() if label == kind)


def render_unseen_view(kind):
    """Return the taught instance of `kind` with other sensor noise and from another direction."""
    return sim.view(kind, 0, len(_render_taught_views()), masks=True)


def encode_png(pixels):
    return cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes()


def build_form(frame, **fields):
    """Return `files` and `data` for posting a frame as a multipart form."""
    files = {"depth": encode_png(np.rint(frame.depth_m * 1000).astype(np.uint16))}
    if (image := frame.image) is not None:
        files["image"] = encode_png(image.astype(np.uint16) if image.dtype.kind == "f" else image)
    if frame.mask is not None:
        files["mask"] = encode_png(frame.mask.astype(np.uint8) * 255)
    lens = {key: frame.lens and getattr(frame.lens, key) for key in ("fx", "fy", "cx", "cy")}
    data = {"depth_scale": 0.001, **lens, **fields}
    return {
        "files": files,
        "data": {key: str(value) for key, value in data.items() if value is not None},
    }


class InferenceBlocker:
    """Blocks a served model's `classify` until the `with` block ends."""

    def __init__(self, server, monkeypatch):
        self.entered, self.released = threading.Event(), threading.Event()
        classify = server.context.model.classify

        def classify_when_released(*arguments, **options):
            self.entered.set()
            assert self.released.wait(TIMEOUT_S)
            return classify(*arguments, **options)

        monkeypatch.setattr(server.context.model, "classify", classify_when_released)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.released.set()


def sum_metric(text, name, **labels):
    """Return the sum of the samples in a /metrics page that have this name and these labels."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def wait_until(check, timeout_s=60):
    """Poll until `check` returns something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition was not met before the timeout"
        time.sleep(0.02)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
