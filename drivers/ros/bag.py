"""One reader for ROS 1 bags, ROS 2 bags and MCAP files."""

import re
from collections import Counter
from collections.abc import Generator
from contextlib import closing, contextmanager
from pathlib import Path

from rosbags import rosbag1, rosbag2

from ..errors import InputError
from .messages import Message, get_stamp_ns, load_typestore


class Bag:
    """An open bag. Messages are decoded by the standard definitions, never by those in the file."""

    def __init__(self, reader: rosbag1.Reader | rosbag2.Reader) -> None:
        self._reader = reader
        self._types = {connection.topic: connection.msgtype for connection in reader.connections}
        self.message_counts: Counter[str] = Counter()
        for connection in reader.connections:
            self.message_counts[connection.topic] += connection.msgcount

    def list_topics(self, *message_types: str) -> list[str]:
        """Return the non-empty topics of `message_types`."""
        return sorted(
            topic
            for topic, message_type in self._types.items()
            if message_type in message_types and self.message_counts[topic]
        )

    def read_messages(self, topic: str | None) -> Generator[tuple[float, Message], None, None]:
        """Yield each message with its stamp in seconds, or else with the time of recording."""
        connections = [entry for entry in self._reader.connections if entry.topic == topic]
        if not connections:  # An empty filter would select every topic.
            return
        is_ros1 = isinstance(self._reader, rosbag1.Reader)
        store = load_typestore(is_ros1)
        deserialise = store.deserialize_ros1 if is_ros1 else store.deserialize_cdr
        for connection, recorded_ns, data in self._reader.messages(connections):
            message = deserialise(data, connection.msgtype)
            stamp_ns = get_stamp_ns(message) if hasattr(message, "header") else 0
            yield (stamp_ns or recorded_ns) / 10**9, message

    def read_first_message(self, topic: str) -> Message:
        with closing(self.read_messages(topic)) as messages:
            return next(messages)[1]


@contextmanager
def open_bag(path: Path) -> Generator[Bag, None, None]:
    is_ros1 = False
    if path.is_file():
        with path.open("rb") as file:
            is_ros1 = file.read(7) == b"#ROSBAG"
    if not is_ros1:
        _check_ros2_path(path)
    with rosbag1.Reader(path) if is_ros1 else rosbag2.Reader(path) as reader:
        yield Bag(reader)


def _check_ros2_path(path: Path) -> None:
    """rosbags selects by suffix, and passes the path to SQLite as an unescaped URI."""
    if path.is_file() and path.suffix not in (".db3", ".mcap"):
        raise InputError("rename it to end in .db3 or .mcap, in lower case")
    for file in [path, *path.glob("*.db3")]:
        if file.suffix == ".db3" and (match := re.search(r"[#?]|%[\da-fA-F]{2}", str(file))):
            raise InputError(f"a .db3 cannot be read from a path with {match[0]!r} in it")
