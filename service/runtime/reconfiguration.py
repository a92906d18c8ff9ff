"""Apply the settings' cameras and outputs, at start-up and while the service runs."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from ...drivers.errors import InputError, UnavailableError
from ..cameras.attachments import read_attachments, write_attachments
from ..cameras.config import CameraConfig
from ..cameras.manager import CameraChanges, CameraManager
from ..cameras.settings import CameraSettings
from ..settings import Settings

log = logging.getLogger(__name__)

OutputFactory = Callable[[Settings, CameraManager], AbstractContextManager[object]]
"""Validates an output's settings and returns it. The output publishes only once it is entered."""

_CAMERA_KEYS = ("cameras", "max_range_m", "history")


@dataclass(frozen=True)
class SettingsChanges:
    """Settings keys, such as `cameras.bench` or `mqtt`, by the effect of a reload."""

    added: list[str]
    changed: list[str]
    removed: list[str]
    restart_required: list[str]


class Reconfigurator:
    """Keeps the cameras and outputs equal to the settings. Thread-safe.

    `output_factories` is by settings key. An output runs while its key's value is not None.
    """

    def __init__(
        self,
        settings: Settings,
        cameras: CameraManager,
        output_factories: Mapping[str, OutputFactory],
    ) -> None:
        self.settings = settings
        self._cameras = cameras
        self._output_factories = output_factories
        self._outputs: dict[str, ExitStack] = {}
        self._attachments = read_attachments(settings.state_directory)
        self._is_closed = False
        self._lock = threading.Lock()

    def close(self) -> None:
        """Stop the cameras before the outputs, which then publish the final `left` events."""
        with self._lock, ExitStack() as steps:
            self._is_closed = True
            steps.callback(self._cameras.close)
            for output in self._outputs.values():
                steps.callback(output.close)
            self._cameras.stop()

    def apply_settings(self, settings: Settings) -> SettingsChanges:
        """Apply the reloadable keys. If one is invalid, raise InputError and change nothing."""
        with self._lock:
            previous = self.settings
            reloadable = {
                key: getattr(settings, key) for key in (*_CAMERA_KEYS, *self._output_factories)
            }
            effective = previous.model_copy(update=reloadable)
            differing = [key for key, value in settings if value != getattr(previous, key)]
            new_outputs = {
                key: make_output(effective, self._cameras)
                for key, make_output in self._output_factories.items()
                if reloadable[key] is not None and (key in differing or key not in self._outputs)
            }
            cameras = self._configure_cameras(effective, self._attachments)
            self.settings = effective
            changes = SettingsChanges(
                added=[f"cameras.{name}" for name in cameras.added],
                changed=[f"cameras.{name}" for name in cameras.changed],
                removed=[f"cameras.{name}" for name in cameras.removed],
                restart_required=[key for key in differing if key not in reloadable],
            )
            for key in reloadable:
                if key in differing and key != "cameras":
                    if key in self._output_factories and reloadable[key] is None:
                        changes.removed.append(key)
                    elif key in new_outputs and key not in self._outputs:
                        changes.added.append(key)
                    else:
                        changes.changed.append(key)
                    self._outputs.pop(key, ExitStack()).close()
            for key, output in new_outputs.items():
                stack = ExitStack()
                stack.enter_context(output)
                self._outputs[key] = stack
            return changes

    def attach_camera(self, name: str, source: str) -> None:
        """Add a camera that survives restarts. The caller must have validated `source`."""
        with self._lock:
            for camera in self._cameras:
                if name == camera.name or source == camera.settings.source:
                    raise InputError(
                        f"camera {camera.name} already exists, with source {camera.settings.source}"
                    )
            self._set_attachments(self._attachments | {name: source})

    def detach_camera(self, name: str) -> None:
        """Remove a camera that `attach_camera` added. Its state file stays."""
        with self._lock:
            if not self._cameras[name].config.is_detachable:
                raise InputError(f"camera {name} is in the settings: remove it there, and reload")
            self._set_attachments({key: v for key, v in self._attachments.items() if key != name})

    def _set_attachments(self, attachments: dict[str, str]) -> None:
        # The other cameras keep their loaded configuration, even if their files have changed.
        configs = {
            camera.name: camera.config
            for camera in self._cameras
            if not camera.config.is_detachable
        }
        write_attachments(self.settings.state_directory, attachments)
        try:
            self._configure_cameras(self.settings, attachments, configs)
        except InputError:
            write_attachments(self.settings.state_directory, self._attachments)
            raise
        self._attachments = attachments

    def _configure_cameras(
        self,
        settings: Settings,
        attachments: dict[str, str],
        loaded_configs: Mapping[str, CameraConfig] | None = None,
    ) -> CameraChanges:
        if self._is_closed:
            raise UnavailableError("the service is stopping")

        def load_config(name: str, camera: CameraSettings) -> CameraConfig:
            max_range_m = camera.max_range_m or settings.max_range_m
            camera = camera.model_copy(update={"max_range_m": max_range_m})
            return CameraConfig.load(name, camera, is_detachable=name not in settings.cameras)

        configs = {
            name: (loaded_configs or {}).get(name) or load_config(name, camera)
            for name, camera in settings.cameras.items()
        }
        for name, source in attachments.items():
            if any(
                name.casefold() == other_name.casefold() or source == other.source
                for other_name, other in settings.cameras.items()
            ):
                log.info("the settings take precedence over the attached camera %s", name)
            else:
                configs[name] = load_config(name, CameraSettings(source=source))
        return self._cameras.configure(configs, settings.history)
