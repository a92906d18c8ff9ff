"""Frames from ROS 1 bags, ROS 2 bags and MCAP files."""

from collections.abc import Generator
from pathlib import Path

from ..frame import Frame
from ..ros.bag import Bag, open_bag
from ..ros.frame_converter import FrameConverter
from ..ros.messages import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, POINT_CLOUD, TF_MESSAGE
from ..ros.transforms import TransformTree
from ..source_types import Source, SourceOptions
from ..time_sync import pair_by_timestamp
from . import realsense


def open_recording(path: Path, options: SourceOptions) -> Source:
    with open_bag(path) as bag:
        if realsense.is_realsense_bag(bag.message_counts):
            return realsense.open_realsense_bag(path, bag.message_counts)
        topics = bag.list_topics(CAMERA_INFO, IMAGE, COMPRESSED_IMAGE, POINT_CLOUD)
        samples = {topic: bag.read_first_message(topic) for topic in topics}
        converter = FrameConverter(samples, _read_static_transforms(bag), options)
        frame_count = bag.message_counts[converter.depth_topic]

    def read_frames() -> Generator[Frame, None, None]:
        # One reader per topic, because a reader caches only one decompressed chunk.
        with open_bag(path) as depth_bag, open_bag(path) as image_bag:
            for time_s, depth, image in pair_by_timestamp(
                depth_bag.read_messages(converter.depth_topic),
                image_bag.read_messages(converter.image_topic),
            ):
                yield converter.convert_messages(depth, image, time_s)

    return Source("ros", read_frames, frame_count)


def _read_static_transforms(bag: Bag) -> TransformTree:
    transforms = TransformTree()
    for topic in bag.list_topics(TF_MESSAGE):
        if topic.endswith("tf_static"):
            for _, message in bag.read_messages(topic):
                transforms.add_message(message)
    return transforms
