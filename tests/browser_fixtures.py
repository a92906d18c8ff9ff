"""The system's Chromium, restricted to 127.0.0.1, and helpers that operate the console in it."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright
from server_fixtures import wait_until

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
SCRIPT_LABEL = "<script>"
SIM_WIDTH, SIM_HEIGHT = 176, 144
_CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-gpu",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-pings",
    "--no-proxy-server",
]


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=_CHROMIUM_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def get_chip_labels(page):
    return page.locator(".chip:visible bdi")


def get_toast(page, text):
    return page.locator(".toast", has_text=text)


def navigate_to(page, page_name):
    page.get_by_role("navigation").get_by_role("link", name=page_name).click()


def submit_field(field, text):
    field.fill(text)
    field.press("Enter")


def submit_dialog(page, text):
    submit_field(page.locator("dialog input").first, text)


def get_screen_point(page, column, row):
    """Return the viewport coordinates of a pixel of the simulator's default frame."""
    box = page.locator("canvas:visible").bounding_box()
    return (
        box["x"] + box["width"] * column / SIM_WIDTH,
        box["y"] + box["height"] * row / SIM_HEIGHT,
    )


def expect_image_to_load(images):
    expect(images.first).to_be_visible()
    wait_until(lambda: images.first.evaluate("image => image.naturalWidth > 0"))


def get_example_counts(server):
    return {info.label: info.examples for info in server.context.model.classes()}


@contextmanager
def hold_requests(page, url_pattern):
    """Delay the page's matching requests until the block ends. Yields the list of held routes."""
    held_routes, is_holding = [], True
    page.route(url_pattern, lambda r: held_routes.append(r) if is_holding else r.continue_())
    yield held_routes
    is_holding = False
    for route in held_routes:
        route.continue_()
