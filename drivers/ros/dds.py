"""A DDS participant that follows the naming and QoS conventions of ROS 2."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from xml.sax.saxutils import quoteattr

from cyclonedds.builtin import BuiltinDataReader, BuiltinTopicDcpsPublication
from cyclonedds.core import (
    DDSException,
    InstanceState,
    ReadCondition,
    SampleState,
    ViewState,
    WaitSet,
)
from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.pub import DataWriter
from cyclonedds.qos import Policy, Qos
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic
from cyclonedds.util import duration

from ..errors import InputError, UnavailableError
from .dds_types import SerialisedSample, build_topic_type, to_message_type
from .messages import Message, load_typestore

MAX_DOMAIN_ID = 232
"""The highest domain whose UDP ports fit in 16 bits."""
_TOPIC_PREFIX = "rt"
_SENSOR_DATA_DEPTH = 5
_DEFAULT_DEPTH = 10
_LATCHED_DEPTH = 100
"""Each static broadcaster contributes one message to /tf_static."""
_ANY_SAMPLE = SampleState.Any | ViewState.Any | InstanceState.Any
_RELIABLE = Policy.Reliability.Reliable(duration(milliseconds=100))
_CDR = Policy.DataRepresentation(use_cdrv0_representation=True)
# An image is hundreds of datagrams, and best-effort delivery loses it if one is dropped. ROS 2
# matches types by name, so the XTypes information of Fast DDS (vendor 1.15) is not compared.
_BASE_CONFIG = (
    '<Internal><SocketReceiveBufferSize max="16MB"/></Internal>'
    "<Compatibility><IgnoreTypeInformation>1.15</IgnoreTypeInformation></Compatibility>"
)


@dataclass(frozen=True)
class Publication:
    message_type: str
    is_latched: bool
    """Whether its publisher delivers past messages to a new subscriber."""


class Subscription:
    def __init__(self, reader: Any, waitset: WaitSet, message_type: str) -> None:
        self._reader, self._waitset, self._message_type = reader, waitset, message_type
        self._condition = ReadCondition(reader, _ANY_SAMPLE)
        waitset.attach(self._condition)

    def take_messages(self) -> list[Message]:
        """Return the messages received since the last call, oldest first."""
        samples = self._reader.take(_LATCHED_DEPTH)
        return [
            load_typestore().deserialize_cdr(sample.cdr, self._message_type)
            for sample in samples
            if isinstance(sample, SerialisedSample)  # Others report a publisher's removal.
        ]

    def close(self) -> None:
        self._waitset.detach(self._condition)
        _delete_entities(self._condition, self._reader)


class Publisher:
    def __init__(self, writer: Any, message_type: str) -> None:
        self._writer, self._message_type = writer, message_type

    @property
    def has_subscribers(self) -> bool:
        return self._writer.get_publication_matched_status().current_count > 0

    def publish(self, message: Message) -> None:
        cdr = bytes(load_typestore().serialize_cdr(message, self._message_type))
        self._writer.write(build_topic_type(self._message_type)(cdr))

    def close(self) -> None:
        _delete_entities(self._writer)


class Participant:
    """Joins `domain_id`, by default `ROS_DOMAIN_ID`. A process may have one per domain."""

    def __init__(self, domain_id: int | None = None) -> None:
        self.domain_id = _read_domain_id(os.environ) if domain_id is None else domain_id
        try:
            self._domain = Domain(self.domain_id, build_config(os.environ))
            self._participant = DomainParticipant(self.domain_id)
        except (DDSException, UnicodeEncodeError) as error:
            raise UnavailableError(
                f"cannot join ROS 2 domain {self.domain_id}: check CYCLONEDDS_URI, "
                f"ROS_AUTOMATIC_DISCOVERY_RANGE and the network interfaces ({error})"
            ) from None
        self._waitset = WaitSet(self._participant)
        self._discovery = BuiltinDataReader(self._participant, BuiltinTopicDcpsPublication)
        self._topics: dict[tuple[str, str], Any] = {}
        self._publications: dict[str, Publication] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Leave the domain, which closes all publishers and subscriptions."""
        _delete_entities(self._waitset, self._participant, self._domain)

    def list_publications(self) -> Mapping[str, Publication]:
        """Return every ROS topic that has been published since joining, by name."""
        while endpoints := self._discovery.take(_LATCHED_DEPTH):
            for endpoint in endpoints:
                if (endpoint.topic_name or "").startswith(f"{_TOPIC_PREFIX}/"):
                    self._publications[endpoint.topic_name.removeprefix(_TOPIC_PREFIX)] = (
                        Publication(
                            to_message_type(endpoint.type_name),
                            Policy.Durability.TransientLocal in endpoint.qos,
                        )
                    )
        return self._publications

    def create_subscription(
        self, topic: str, publication: Publication, is_reliable: bool = False
    ) -> Subscription:
        """Subscribe with the sensor-data QoS profile, or as a latched topic requires."""
        if publication.is_latched:
            history = Policy.History.KeepLast(_LATCHED_DEPTH)
            qos = Qos(_CDR, _RELIABLE, Policy.Durability.TransientLocal, history)
        else:
            reliability = _RELIABLE if is_reliable else Policy.Reliability.BestEffort
            qos = Qos(_CDR, reliability, Policy.History.KeepLast(_SENSOR_DATA_DEPTH))
        message_type = publication.message_type
        qos += _build_type_hash_qos(message_type)
        reader = DataReader(self._participant, self._get_topic(topic, message_type), qos)
        return Subscription(reader, self._waitset, message_type)

    def create_publisher(self, topic: str, message_type: str) -> Publisher:
        """Publish with ROS 2's default QoS profile: reliable, volatile, the last 10 messages."""
        qos = Qos(_CDR, _RELIABLE, Policy.History.KeepLast(_DEFAULT_DEPTH))
        qos += _build_type_hash_qos(message_type)
        writer = DataWriter(self._participant, self._get_topic(topic, message_type), qos)
        return Publisher(writer, message_type)

    def wait_for_messages(self, timeout_s: float) -> None:
        self._waitset.wait(duration(seconds=timeout_s))

    def _get_topic(self, topic: str, message_type: str) -> Any:
        if (topic, message_type) not in self._topics:
            self._topics[topic, message_type] = Topic(
                self._participant, _TOPIC_PREFIX + topic, build_topic_type(message_type)
            )
        return self._topics[topic, message_type]


def build_config(environment: Mapping[str, str]) -> str:
    """Translate the discovery variables of ROS 2 to a Cyclone DDS configuration."""
    discovery_range = environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE") or "SUBNET"
    peers = re.findall(r"[^;\s]+", environment.get("ROS_STATIC_PEERS", ""))
    if environment.get("ROS_LOCALHOST_ONLY") == "1":
        discovery_range, peers = "LOCALHOST", []
    if discovery_range not in ("SUBNET", "SYSTEM_DEFAULT", "LOCALHOST"):
        raise InputError(
            f"ROS_AUTOMATIC_DISCOVERY_RANGE is {discovery_range!r}; "
            "expected SUBNET, LOCALHOST or SYSTEM_DEFAULT"
        )
    config = _BASE_CONFIG
    if discovery_range == "LOCALHOST":
        loopback = (
            "" if peers else '<Interfaces><NetworkInterface address="127.0.0.1"/></Interfaces>'
        )
        config += f"<General>{loopback}<AllowMulticast>false</AllowMulticast></General>"
        peers.append("127.0.0.1")
    if peers:
        elements = "".join(f"<Peer address={quoteattr(peer)}/>" for peer in peers)
        config += (
            f"<Discovery><ParticipantIndex>auto</ParticipantIndex><Peers>{elements}</Peers>"
            "</Discovery>"
        )
    own_config = f"<CycloneDDS><Domain>{config}</Domain></CycloneDDS>"
    return ",".join(filter(None, [own_config, environment.get("CYCLONEDDS_URI")]))


def _read_domain_id(environment: Mapping[str, str]) -> int:
    text = environment.get("ROS_DOMAIN_ID") or "0"
    if not (text.isdecimal() and int(text) <= MAX_DOMAIN_ID):
        raise InputError(f"ROS_DOMAIN_ID is {text!r}; expected 0 to {MAX_DOMAIN_ID}")
    return int(text)


def _build_type_hash_qos(message_type: str) -> Qos:
    """Return the REP 2011 type hash, which nodes since Iron expect in an endpoint's user data."""
    return Qos(Policy.Userdata(f"typehash={load_typestore().hash_rihs01(message_type)};".encode()))


def _delete_entities(*entities: Any) -> None:
    for entity in entities:
        entity.__del__()  # The binding has no other way to delete an entity deterministically.
