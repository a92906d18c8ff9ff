"""The channels: descriptors of an object, in one module per family."""

import re
from collections.abc import Iterable

from ...drivers import InputError
from . import colour, gift_variants, pretrained, relief, shape_context, sift, size, whole_crop
from .channel import Channel, Codebook, Sight

__all__ = [
    "CHANNELS",
    "SETS",
    "Channel",
    "Codebook",
    "Sight",
    "register_channel",
    "resolve_channels",
]

_FAMILIES = (
    pretrained,
    relief,
    colour,
    size,
    sift,
    shape_context,
    gift_variants,
    whole_crop,
)
CHANNELS = {channel.name: channel for family in _FAMILIES for channel in family.CHANNELS}

SETS = {
    "default": (
        "network",
        "network-upright",
        "network-context",
        "network-depth",
        "relief",
        "colour",
        "size",
        "height",
    ),
    "geometry": ("relief", "size"),
    "paper": ("sift-ii", "sift-dd", "shape-context", "gift-sw"),
}


def register_channel(channel: Channel) -> None:
    """Make `channel` available by its name to every model, command and lab run in this process.

    Raises `InputError` if the name is malformed or belongs to another channel or a set.
    """
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", channel.name):
        raise InputError(
            f"channel.name is {channel.name!r}; expected lower-case letters, digits or _.-"
        )
    if channel.name in SETS or CHANNELS.setdefault(channel.name, channel) != channel:
        raise InputError(f"channel.name {channel.name!r} is already registered")


def resolve_channels(names: str | Iterable[str]) -> tuple[Channel, ...]:
    """Return the channels that names of channels and sets stand for, each once."""
    parts = names.split(",") if isinstance(names, str) else names
    cleaned = filter(None, (name.strip().lower() for name in parts))
    expanded = dict.fromkeys(part for name in cleaned for part in SETS.get(name, (name,)))
    return tuple(map(_get_channel, expanded or [""]))


def _get_channel(name: str) -> Channel:
    if "+" in name:
        return whole_crop.concatenate_channels(
            [_get_channel(part.strip()) for part in name.split("+")]
        )
    if name not in CHANNELS:
        raise InputError(
            f"there is no channel {name!r}: choose from {', '.join([*SETS, *CHANNELS])}"
        )
    return CHANNELS[name]
