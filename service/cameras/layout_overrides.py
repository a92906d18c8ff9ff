"""Merge the layout in the settings with the changes made through the API, zone by zone."""

import logging

from pydantic import BaseModel, TypeAdapter

from ...models.scene.geometry import Volume
from .settings import Layout

log = logging.getLogger(__name__)

_WORKING_VOLUME = ""
"""The key of the working volume. No zone has an empty name."""


class Override(BaseModel):
    """One zone, or the working volume, as it was last set through the API."""

    volume: Volume | None
    """None if it was removed."""
    configured: Volume | None
    """Its value in the settings at that time."""
    reference: str | None
    """The axes of `volume`; None in a file that did not record them."""


Overrides = dict[str, Override]
OVERRIDES_ADAPTER = TypeAdapter(Overrides)


def apply_overrides(
    camera: str, configured: Layout, overrides: Overrides, reference: str
) -> Layout:
    """Return the effective layout. An override that does not apply stays stored, and is logged.

    The settings take precedence only for a zone that was itself edited there after its override.
    """
    volumes = _flatten_layout(configured)
    for name, override in overrides.items():
        if override.reference not in (None, reference):
            cause = f"it is in the axes {override.reference!r}, not {reference!r}"
        elif volumes.get(name) not in (None, override.configured, override.volume):
            cause = "the settings have changed it since"
        else:
            volumes[name] = override.volume
            continue
        subject = f"zone {name!r}" if name else "the working volume"
        log.warning("camera %s: %s as set through the API is not used: %s", camera, subject, cause)
    zones = {name: volume for name, volume in volumes.items() if name and volume}
    # The two sources together may exceed the limit of one request.
    return Layout.model_construct(volume=volumes[_WORKING_VOLUME], zones=zones)


def update_overrides(
    overrides: Overrides, configured: Layout, previous: Layout, layout: Layout, reference: str
) -> Overrides:
    """Return `overrides` after the API has replaced the effective layout `previous` by `layout`."""
    configured_volumes, previous_volumes, volumes = map(
        _flatten_layout, (configured, previous, layout)
    )
    updated = dict(overrides)
    for name in volumes | previous_volumes:
        volume, configured_volume = volumes.get(name), configured_volumes.get(name)
        if volume == previous_volumes.get(name):
            continue
        if volume == configured_volume:
            updated.pop(name, None)
        else:
            updated[name] = Override(
                volume=volume, configured=configured_volume, reference=reference
            )
    return updated


def _flatten_layout(layout: Layout) -> dict[str, Volume | None]:
    return {_WORKING_VOLUME: layout.volume, **layout.zones}
