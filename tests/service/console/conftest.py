"""One browser and one server for each test module, with the server reset after each test."""

from contextlib import ExitStack

import pytest
from browser_fixtures import CHROMIUM_PATH, launch_chromium
from playwright.sync_api import expect
from requirements import require_or_skip
from scene_fixtures import FramePusher, render_scene
from server_fixtures import create_taught_model, serve, wait_until

TIMEOUT_MS = 90_000  # A first request may have to compile Numba functions.
FRAME_INTERVAL_S = 0.1

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    require_or_skip(CHROMIUM_PATH, "needs chromium")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    model_path = create_taught_model(tmp_path_factory.mktemp("console"))
    with serve(model_path, cameras={"a": {"source": "push"}}) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """A server that was taught `cup` and `shoe`, with a pushed camera `a`."""
    yield shared_server
    http, model = shared_server.http, shared_server.context.model
    while any(not change.undone for change in model.list_changes()):
        model.undo()
    http.put("/v1/cameras/a/layout", json={})
    http.delete("/v1/cameras/a/empty-scene")


@pytest.fixture
def scene(server):
    """Pushes its `frames` to camera `a` in a loop, starting with an empty table."""
    camera = server.context.cameras["a"]
    with FramePusher(render_scene()).push_to(server, FRAME_INTERVAL_S) as pusher:
        yield pusher
        tracks = [tracked.track for tracked in camera.latest.scene.objects] if camera.latest else []
        pusher.frames = [render_scene()]
        wait_until(lambda: not any(map(camera.tracking.has_track, tracks)))


@pytest.fixture
def open_console(browser):
    """Open a page, which must raise no error, violate no policy and contact no other server."""
    errors = []

    def open_page(server, path="/", **context_options):
        options = {"viewport": {"width": 1280, "height": 720}, **context_options}
        page = contexts.enter_context(browser.new_context(**options)).new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", errors.append)
        page.on("dialog", errors.append)
        page.on("console", lambda line: "Policy" in line.text and errors.append(line.text))
        page.on("request", lambda r: r.url.startswith(server.url) or errors.append(r.url))
        page.goto(server.url + path)
        return page

    with ExitStack() as contexts:
        yield open_page
    assert not errors
