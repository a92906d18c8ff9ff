"""Kill teaching at random moments, and check that nothing acknowledged is lost.

Three rounds in four kill `serve` while clients teach and forget over HTTP. The fourth kills
`rangesight teach`, whose directory must then be in the model whole or not at all. A killed process
leaves its writes with the kernel, so this shows nothing about a power cut.
"""

import argparse
import io
import itertools
import multiprocessing
import os
import random
import signal
import socket
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np

from rangesight.drivers import Frame, message, sim
from rangesight.drivers.codecs import image_decoder
from rangesight.models import Model, limit_native_threads
from rangesight.service import cli
from rangesight.service.api import server  # noqa: F401 (imported once, for every fork)
from rangesight.service.runtime.multipart import MESSAGE

MAX_KEPT_EXAMPLES = 24
"""Examples beyond these are forgotten, so that forgetting is killed too."""
DIRECTORY_VIEW_COUNT = 4
CLIENT_COUNT = 2
HTTP_OPTIONS = {"timeout": 120, "trust_env": False, "verify": ssl.create_default_context()}


@contextmanager
def run_command(*arguments: object) -> Iterator[BaseProcess]:
    """Run a command, and kill it on leaving. It is forked, which saves seconds of imports."""
    wait_until(lambda: threading.active_count() == 1)

    def run_quietly() -> None:
        os.environ["RANGESIGHT_LOG__LEVEL"] = "warning"
        with redirect_stdout(io.StringIO()):
            cli.main([str(argument) for argument in arguments])

    process = multiprocessing.get_context("fork").Process(target=run_quietly)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def wait_until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.005)


def is_ready(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/readyz", **HTTP_OPTIONS).is_success
    return False


class KillTest:
    """One model through many kills, and the responses that its clients received."""

    def __init__(self, directory: Path, channels: str, seed: int = 0) -> None:
        self.path = directory / "killed.rsm"
        self._log_path = Path(f"{self.path}-wal")
        self.counts: Counter[str] = Counter()
        self._random = random.Random(seed)
        self._taught: dict[int, tuple[str, Frame]] = {}
        self._forgotten: set[int] = set()
        self._serials = itertools.count(1)
        self._views = list(sim.views(sim.KINDS[:3], instances=1, views=2, masks=True))
        with Model.open(self.path, channels, create=True) as model:
            model.warm_up()
        image_decoder.warm_up()

    def kill_serve(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        with (
            run_command("serve", self.path, "--port", port) as process,
            ThreadPoolExecutor() as pool,
        ):
            url, before = f"http://127.0.0.1:{port}", self.counts["acknowledged"]
            wait_until(lambda: is_ready(url) or not process.is_alive())
            clients = [pool.submit(self._teach_and_forget, url) for _ in range(CLIENT_COUNT)]
            wait_until(lambda: self.counts["acknowledged"] > before or clients[0].done())
            self._sleep_randomly(max_s=0.7)
            process.kill()
            for future in clients:
                future.result()
        assert process.exitcode == -signal.SIGKILL, "the service ended by itself"
        self._verify_model()

    def kill_command(self) -> None:
        label = f"directory {next(self._serials)}"
        views = [
            (label, "take", replace(self._make_unique_view()[1], number=n))
            for n in range(DIRECTORY_VIEW_COUNT)
        ]
        directory = sim.write_directory(self.path.with_name(label), views)
        with run_command("teach", self.path, directory) as process:
            wait_until(lambda: self._log_path.exists() or not process.is_alive())
            self._sleep_randomly(max_s=0.5)
        assert process.exitcode in (0, -signal.SIGKILL), "teach failed"
        self.counts["commands that had ended"] += process.exitcode == 0
        count = self._verify_model().get(label, 0)
        assert count == DIRECTORY_VIEW_COUNT or (count == 0 and process.exitcode), (
            f"{count} of {label}"
        )

    def _sleep_randomly(self, max_s: float) -> None:
        time.sleep(self._random.uniform(0, max_s))

    def _make_unique_view(self) -> tuple[str, Frame]:
        """Return a view that differs from all before it, as the same content counts only once."""
        serial = next(self._serials)
        label, _, frame = self._views[serial % len(self._views)]
        noise_m = np.random.default_rng(serial).integers(0, 3, frame.shape) / 1000
        depth_m = np.where(frame.depth_m > 0, frame.depth_m + noise_m, 0).astype(np.float32)
        return label, replace(frame, depth_m=depth_m)

    def _teach_and_forget(self, url: str) -> None:
        headers = {"Content-Type": MESSAGE}
        client = httpx.Client(base_url=f"{url}/v1/classes/", headers=headers, **HTTP_OPTIONS)
        with client, suppress(httpx.TransportError):
            while True:
                label, frame = self._make_unique_view()
                response = client.post(f"{label}/examples", content=message.encode(frame))
                self._taught[response.raise_for_status().json()["id"]] = label, frame
                self.counts["acknowledged"] += 1
                oldest = min(self._taught.copy())
                # From here until the answer, the example may rightly be there or not.
                if len(self._taught) > MAX_KEPT_EXAMPLES and (
                    entry := self._taught.pop(oldest, None)
                ):
                    client.delete(f"{entry[0]}/examples/{oldest}").raise_for_status()
                    self._forgotten.add(oldest)
                    self.counts["forgotten"] += 1

    def _verify_model(self) -> dict[str, int]:
        """Compare the model with what was acknowledged; return each class's size."""
        self.counts["rounds"] += 1
        has_log = self._log_path.exists() and self._log_path.stat().st_size > 0
        self.counts["killed during a commit or checkpoint"] += has_log
        with Model.open(self.path) as model:
            sizes = {item.label: item.examples for item in model.classes()}
            labels_by_id = {
                item.id: label for label in sizes for item in model.list_examples(label)
            }
            assert not self._forgotten & labels_by_id.keys(), "a forgotten example is back"
            for example_id, (label, frame) in self._taught.items():
                assert labels_by_id.get(example_id) == label, f"example {example_id} is lost"
                stored = model.get_example_frame(example_id)
                assert np.array_equal(stored.depth_m[stored.mask], frame.depth_m[frame.mask])
            for example_id in labels_by_id.keys() - self._taught.keys():
                model.get_example_frame(example_id)  # Never acknowledged, but it must be whole.
                model.forget(example_id)
            assert len(model.list_changes()) > 0 or not sizes, "the history is lost"
        return sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    # None with the network, whose threads would not survive a fork. The file is written alike.
    parser.add_argument("--channels", choices=["geometry", "paper"], default="geometry")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    limit_native_threads()  # A forked child would deadlock on its parent's OpenCV threads.
    with TemporaryDirectory() as directory:
        kill_test = KillTest(Path(directory), options.channels, options.seed)
        counts = kill_test.counts
        while counts["rounds"] - counts["commands that had ended"] < options.kills:
            (kill_test.kill_command if counts["rounds"] % 4 == 3 else kill_test.kill_serve)()
            print(".", end="", flush=True)
    print(f"\n{options.kills} kills; the model opened after each, and nothing was lost.")
    for name, count in counts.items():
        print(f"{count:7,} {name}")


if __name__ == "__main__":
    main()
