"""A camera's results per second with and without an open console, in a real Chromium.

The browser runs on this machine and draws without a GPU, which is the worst case. The last case
offers more frames than can be recognised, so that the console's CPU time shows in the rate.

    python benchmarks/console.py [--channels paper] [--seconds 8] [--rounds 3] [--case 640x480:30]
"""

import argparse
import asyncio
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser
from streams import WARM_UP_S, read_cpu_s, receive_results, serve_cameras, write_model_and_recording

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser_fixtures import launch_chromium

CASES = ("176x144:54", "640x480:30", "640x480:120")


def measure_rate_and_load(url: str, seconds: float) -> tuple[float, float]:
    """Return the results per second that a client gets, and the cores that the service uses."""
    with ThreadPoolExecutor(1) as pool:  # Playwright has this thread's event loop.
        listener = pool.submit(
            asyncio.run, receive_results(f"ws{url[4:]}/v1/cameras/c0/stream", seconds)
        )
        time.sleep(WARM_UP_S)
        used_cpu_s = -read_cpu_s(url)
        results = listener.result()[1]
    return len(results) / seconds, (used_cpu_s + read_cpu_s(url)) / seconds


def compare_rates(browser: Browser, url: str, layer: str, seconds: float, round_count: int) -> str:
    """Alternate closed and open runs, so that drift in CPU speed biases neither."""
    closed_samples, open_samples, preview_rates = [], [], []
    for _ in range(round_count):
        closed_samples.append(measure_rate_and_load(url, seconds))
        with browser.new_page(viewport={"width": 1440, "height": 860}) as page:
            page.add_init_script(
                "const send = WebSocket.prototype.send; window.requestCount = 0;"
                "WebSocket.prototype.send = function (text) {"
                " requestCount++; send.call(this, text); };"
            )
            page.goto(url)
            page.get_by_role("radio", name=layer).check()
            open_samples.append(measure_rate_and_load(url, seconds))
            preview_rates.append(page.evaluate("1000 * requestCount / performance.now()"))
    (rate, load), (rate_open, load_open) = np.median(closed_samples, 0), np.median(open_samples, 0)
    return (
        f"{rate:9.1f}{rate_open:8.1f}{1 - rate_open / rate:8.1%}"
        f"{load:14.2f}{load_open:12.2f}{np.median(preview_rates):12.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--channels")
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--layer", choices=["Image", "Depth", "Saliency"], default="Image")
    parser.add_argument("--case", action="append", metavar="WIDTHxHEIGHT:FPS")
    arguments = parser.parse_args()
    print("case          closed/s  open/s    cost  cores closed  cores open  previews/s")
    with tempfile.TemporaryDirectory() as temporary_directory, launch_chromium() as browser:
        for case in arguments.case or CASES:
            width, height, fps = map(int, case.replace("x", ":").split(":"))
            directory = Path(temporary_directory, f"{width}-{height}-{fps}")
            write_model_and_recording(directory, (width, height), fps, arguments.channels)
            with serve_cameras(directory, 1) as url:
                line = compare_rates(
                    browser, url, arguments.layer, arguments.seconds, arguments.rounds
                )
            print(f"{case:13}{line}", flush=True)


if __name__ == "__main__":
    main()
