"""An independent ROS 2 peer on Fast DDS, in a network namespace that has only loopback.

Cyclone DDS binds its sockets to every address whatever its configuration, hence the namespace.
"""

import ctypes
import fcntl
import functools
import socket
import struct
import subprocess
import tempfile
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from requirements import require_or_skip

_BUILD = tempfile.TemporaryDirectory()
_PACKET_HEADER = struct.Struct("<II")
_DECODED = 0xFFFFFFFF
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


@contextmanager
def isolate_network(monkeypatch):
    """Move this thread, and the threads and processes that it starts, to a new namespace."""
    require_or_skip(find_spec("cyclonedds"), "needs the ros2 extra")
    for name in ("CYCLONEDDS_URI", "ROS_DOMAIN_ID", "ROS_STATIC_PEERS", "ROS_LOCALHOST_ONLY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open("rb") as original:
        require_or_skip(
            libc.unshare(_CLONE_NEWNET) == 0, "needs a network namespace: run `unshare -rn pytest`"
        )
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            yield
        finally:
            assert libc.setns(original.fileno(), _CLONE_NEWNET) == 0


@functools.cache
def _build_peer():
    require_or_skip(Path("/usr/include/fastdds").is_dir(), "needs libfastrtps-dev")
    source, program = Path(__file__).parent / "fake_sdks/ros2_peer.cpp", Path(_BUILD.name, "peer")
    subprocess.run(["c++", "-w", source, "-o", program, "-lfastrtps", "-lfastcdr"], check=True)
    return program


class Ros2Peer:
    """Publishes the messages of a `BagWriter` at 10 Hz, and records `subscriptions`.

    `subscriptions` holds message types by topic. `/tf_static` is latched and sent once. Assign to
    `bag.messages` to change what is published. Without `is_periodic`, call `publish_messages`.
    `on_message` is called with the topic and the CDR bytes of each received message.
    """

    def __init__(self, bag, subscriptions=(), on_message=None, is_periodic=True):
        self.bag, self._on_message = bag, on_message
        self.received = defaultdict(list)
        """CDR bytes by topic."""
        self.decoded_detections = []
        """The fields that Fast CDR decoded from each non-empty Detection3DArray."""
        published = {topic: message.__msgtype__ for _, topic, message in bag.messages}
        self._topics = [*published, *dict(subscriptions)]
        arguments = []
        for topic, message_type in (published | dict(subscriptions)).items():
            role = "latched" if topic == "/tf_static" else "sensor"
            package, _, name = message_type.split("/")
            type_name = f"{package}::msg::dds_::{name}_"
            arguments += [role if topic in published else "subscribe", topic, type_name]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([_build_peer(), *arguments], stdin=pipe, stdout=pipe)
        self._stop_event = threading.Event()
        loops = [self._receive, self._publish] if is_periodic else [self._receive]
        self._threads = [threading.Thread(target=loop) for loop in loops]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._process.kill()
        for thread in self._threads:
            thread.join()
        with suppress(BrokenPipeError), self._process:
            pass

    def publish_messages(self, messages):
        for _, topic, message in messages:
            cdr = self.bag.store.serialize_cdr(message, message.__msgtype__)
            header = _PACKET_HEADER.pack(self._topics.index(topic), len(cdr))
            self._process.stdin.write(header + cdr)
        self._process.stdin.flush()

    def _publish(self):
        is_first_cycle = True
        with suppress(BrokenPipeError):
            while not self._stop_event.wait(0.1):
                messages = self.bag.messages
                self.publish_messages(m for m in messages if is_first_cycle or m[1] != "/tf_static")
                is_first_cycle = False

    def _receive(self):
        while len(header := self._process.stdout.read(_PACKET_HEADER.size)) == _PACKET_HEADER.size:
            index, size = _PACKET_HEADER.unpack(header)
            body = self._process.stdout.read(size)
            if index != _DECODED:
                self.received[self._topics[index]].append(body)
                if self._on_message:
                    self._on_message(self._topics[index], body)
            elif body:
                self.decoded_detections.append([s.split(",") for s in body.decode().splitlines()])
