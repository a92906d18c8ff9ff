"""Change the cameras and outputs without a restart."""

from fastapi import APIRouter
from pydantic import ConfigDict

from ...drivers.errors import InputError
from ...drivers.live import discover_cameras, split_spec
from ..cameras.manager import CameraManager
from ..cameras.schemas import CameraStatus
from ..cameras.settings import CameraName
from ..schemas import BaseSchema, Problem
from .dependencies import ContextDep

router = APIRouter(prefix="/v1", tags=["Configuration"])


class ReloadOut(BaseSchema):
    """Settings keys, such as `cameras.bench` or `mqtt`."""

    added: list[str]
    changed: list[str]
    removed: list[str]
    restart_required: list[str]
    """Keys that differ, but take effect only at the next start."""


class DeviceOut(BaseSchema):
    source: str
    description: str
    camera: str | None
    """The name of the camera that uses it."""


class DevicesOut(BaseSchema):
    devices: list[DeviceOut]
    problems: list[str]
    """Why a device that is plugged in cannot be listed or opened."""


class AttachRequest(BaseSchema):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: CameraName
    source: str
    """One that `GET /v1/devices` lists."""


@router.post(
    "/settings/reload", responses={422: {"model": Problem, "description": "Invalid file."}}
)
async def reload_settings(context: ContextDep) -> ReloadOut:
    """Apply the settings file's cameras and outputs. An invalid file changes nothing."""
    return ReloadOut.model_validate(await context.configure(context.reload_settings))


@router.get("/devices")
async def list_devices(context: ContextDep) -> DevicesOut:
    """The cameras that are plugged into the service's machine."""
    return await context.configure(_discover_devices, context.cameras)


@router.post("/cameras", status_code=201)
async def attach_camera(request: AttachRequest, context: ContextDep) -> CameraStatus:
    """Attach a listed device as a camera, also after a restart."""
    # Only discovered sources pass, so that no request can name a path or a network address.
    devices = {device.source: device for device in (await list_devices(context)).devices}
    if (device := devices.get(request.source)) is None:
        sources = ", ".join(devices) or "none"
        raise InputError(f"source is not a device that is plugged in (devices: {sources})")
    if device.camera:
        raise InputError(f"{device.source} is already attached as camera {device.camera}")
    await context.configure(context.reconfigurator.attach_camera, request.name, device.source)
    return context.cameras[request.name].get_status()


@router.delete("/cameras/{name}", status_code=204)
async def detach_camera(name: str, context: ContextDep) -> None:
    """Detach a camera that was attached through the API. Its zones and events stay stored."""
    await context.configure(context.reconfigurator.detach_camera, name)


def _discover_devices(cameras: CameraManager) -> DevicesOut:
    names_by_source = {}
    for camera in cameras:
        kind, address = split_spec(camera.settings.source)
        names_by_source[f"{kind}:{address.partition('?')[0]}".removesuffix(":")] = camera.name
    reports = discover_cameras()
    devices = [
        DeviceOut(
            source=device.source,
            description=device.model,
            # A source that names only the driver opens its first device.
            camera=names_by_source.get(device.source)
            or (names_by_source.get(report.device) if index == 0 else None),
        )
        for report in reports
        for index, device in enumerate(report.cameras)
    ]
    problems = [
        f"{report.title}: {problem}"
        for report in reports
        if report.on_usb or report.cameras
        for problem in report.problems
    ]
    return DevicesOut(devices=devices, problems=problems)
