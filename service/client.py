"""A Python client for a running service. docs/reference/python.md has examples."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
import numpy as np

from ..drivers import Frame, message
from ..drivers.errors import InputError, NotFoundError, TooLargeError, UnavailableError
from ..models.scene.geometry import Pose
from .cameras.schemas import Cameras, CameraStatus, EventOut, Events, ResultOut, ZoneOut
from .history_schemas import HistoryEntryOut, HistoryOut, ReversalOut
from .schemas import Classification, Detection, PoseOut

log = logging.getLogger(__name__)

_ERRORS_BY_STATUS = {404: NotFoundError, 413: TooLargeError}
_RETRY_INTERVAL_S = 0.25
_LONG_POLL_TIMEOUT_S = 5
"""How long the service may hold a request for a result or for events."""
_REBUILD_TIMEOUT = httpx.Timeout(None, connect=3)
"""For requests whose duration grows with the size of the model."""
_RETRYABLE_STATUSES = (408, 429, 502, 503, 504)


class ServiceError(RuntimeError):
    """The service failed on a valid request. Its log has the cause."""


class Client:
    """Safe to share between threads. A refused request raises InputError or a subclass, and a
    fault in the service raises ServiceError.

    While the service is unreachable, loading or busy, a call is tried again for `patience_s`
    before it raises UnavailableError; `results` and `events` try for ever.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        token: str | None = None,
        patience_s: float = 10,
        **http_options: Any,
    ) -> None:
        """`token` defaults to RANGESIGHT_TOKEN. `http_options`, such as `verify`, go to httpx."""
        if not url.lower().startswith(("http://", "https://")):
            raise InputError(f"the URL must be like http://10.0.0.5:8000, not {url!r}")
        token = token or os.environ.get("RANGESIGHT_TOKEN")
        if token and not (token.isascii() and token.isprintable()):
            raise InputError("the token must be printable ASCII")
        self._retry_timeout_s = patience_s
        # A camera's frames should not go through a proxy that the environment sets for the web.
        options = {"timeout": httpx.Timeout(30, connect=3), "trust_env": False, **http_options}
        self._http = httpx.Client(base_url=url, **options)
        if token:
            self._http.headers["Authorization"] = f"Bearer {token.strip()}"

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def classify(
        self,
        frame: Frame,
        explain: bool = False,
        masks: bool = False,
        pose: bool = False,
        camera_pose: Pose | None = None,
        strictness: float | None = None,
    ) -> Classification:
        """Name one object: the frame's mask, the object in its box, or its most salient one."""
        response = self._post_frame(
            "/v1/classify",
            frame,
            explain=explain,
            masks=masks,
            pose=pose,
            camera_pose=_encode_pose(camera_pose),
            strictness=strictness,
        )
        return Classification.model_validate(response)

    def detect(
        self,
        frame: Frame,
        explain: bool = False,
        masks: bool = False,
        pose: bool = False,
        camera_pose: Pose | None = None,
        strictness: float | None = None,
    ) -> Detection:
        """Find and name every object."""
        response = self._post_frame(
            "/v1/detect",
            frame,
            explain=explain,
            masks=masks,
            pose=pose,
            camera_pose=_encode_pose(camera_pose),
            strictness=strictness,
        )
        return Detection.model_validate(response)

    def teach(self, label: str, frame: Frame, group: str | None = None) -> int:
        """Teach one view, and return its example's id. It is stored and counts on return."""
        return self._post_frame(
            f"/v1/classes/{_quote_segment(label)}/examples", frame, group=group
        )["id"]

    def teach_mesh(
        self, label: str, path: str | os.PathLike[str], units: str | None = None
    ) -> None:
        """Teach from a CAD file. `units` is m, cm, mm or in; only glTF may omit it."""
        query = _drop_none(format=Path(path).suffix[1:].lower(), mesh_units=units)
        route = f"/v1/classes/{_quote_segment(label)}/mesh"
        self._request_with_retry(
            "PUT", route, params=query, content=Path(path).read_bytes(), timeout=120
        )

    def teach_grasp(
        self, label: str, grasp: Pose, object_pose: Pose | PoseOut | None = None
    ) -> None:
        """Teach the tool's pose in the object's axes.

        With `object_pose`, such as a result's `pose`, `grasp` is in that result's `reference`.
        """
        body = _encode_transform(grasp)
        if object_pose is not None:
            body["object_pose"] = _encode_transform(object_pose)
        self._request_with_retry("PUT", f"/v1/classes/{_quote_segment(label)}/grasp", json=body)

    def teach_track(self, camera: str, track: int, label: str, seconds: float = 4) -> list[int]:
        """Gather views of an object that a camera follows, and return their examples' ids."""
        path = f"/v1/cameras/{_quote_segment(camera)}/tracks/{track:d}/teach"
        body = {"label": label, "seconds": seconds}
        return self._request("POST", path, json=body, timeout=seconds + 30)["example_ids"]

    def forget(self, label: str, example_id: int | None = None) -> None:
        """Forget one example, or without an id the whole class."""
        example = "" if example_id is None else f"/examples/{example_id:d}"
        self._request("DELETE", f"/v1/classes/{_quote_segment(label)}{example}")

    def classes(self) -> dict[str, int]:
        """Return each class's number of examples."""
        classes = self._request_with_retry("GET", "/v1/classes")["classes"]
        return {row["label"]: row["examples"] for row in classes}

    def list_changes(self) -> list[HistoryEntryOut]:
        """Return the model's history, the latest change first."""
        response = self._request_with_retry("GET", "/v1/model/history")
        return HistoryOut.model_validate(response).changes

    def undo(self, change_id: int | None = None) -> HistoryEntryOut:
        """Revert a change, by default the latest. It is never retried: that could revert two."""
        return self._reverse_change("undo", change_id)

    def redo(self, change_id: int | None = None) -> HistoryEntryOut:
        """Reapply an undone change, by default the one undone last."""
        return self._reverse_change("redo", change_id)

    def purge_history(self) -> int:
        """Erase the history and every forgotten example. Return the number of changes erased."""
        return self._request("DELETE", "/v1/model/history", timeout=_REBUILD_TIMEOUT)["purged"]

    def upload_model(self, path: str | os.PathLike[str]) -> int | None:
        """Replace the served model with a model file. Return the change's id, for `undo`."""
        with Path(path).open("rb") as file:
            response = self._request(
                "PUT", "/v1/model/file", content=file, timeout=_REBUILD_TIMEOUT
            )
        return response["change_id"]

    def cameras(self) -> list[CameraStatus]:
        return Cameras.model_validate(self._request_with_retry("GET", "/v1/cameras")).cameras

    def result(
        self,
        camera: str,
        after: float | None = None,
        timeout_s: float = 5,
        masks: bool = False,
        pose: bool = False,
    ) -> ResultOut:
        """Wait for a result captured after a Unix time on the service's clock, by default now.

        A robot is waiting, so a camera or service that is down raises at once.
        """
        query = _drop_none(after=after, timeout_s=timeout_s, masks=masks, pose=pose)
        path = f"/v1/cameras/{_quote_segment(camera)}/result"
        return ResultOut.model_validate(
            self._request("GET", path, params=query, timeout=timeout_s + 3)
        )

    def results(self, camera: str, masks: bool = False, pose: bool = False) -> Iterator[ResultOut]:
        """Yield the newest result each time one is asked for: a slow reader skips, never lags."""
        after, waiter = None, _RetryWaiter(camera)
        while True:
            try:
                result = self.result(camera, after, _LONG_POLL_TIMEOUT_S, masks, pose)
            except UnavailableError as error:
                after = None  # The service's clock may have been set back meanwhile.
                waiter.wait(error)
            else:
                after, waiter = result.time_s, _RetryWaiter(camera)
                yield result

    def get_totals(self, camera: str) -> dict[str, ZoneOut]:
        """Return the counts of each of a camera's zones."""
        zones = self._request_with_retry("GET", f"/v1/cameras/{_quote_segment(camera)}/totals")
        return {name: ZoneOut.model_validate(zone) for name, zone in zones.items()}

    def events(
        self, camera: str, after: int | None = None, on_gap: Callable[[], None] | None = None
    ) -> Iterator[EventOut]:
        """Yield each event once, in order: those after a number, or else from this call on.

        Where the service has lost some, `on_gap` is called, or else a warning is logged.
        """
        path = f"/v1/cameras/{_quote_segment(camera)}"
        start: int = self._request_with_retry("GET", path)["last_event"] if after is None else after

        def poll_events(last: int) -> Iterator[EventOut]:
            waiter = _RetryWaiter(camera)
            while True:
                query = {"after": last, "wait_s": _LONG_POLL_TIMEOUT_S}
                try:
                    page = Events.model_validate(
                        self._request("GET", f"{path}/events", params=query)
                    )
                except UnavailableError as error:
                    waiter.wait(error)
                    continue
                if page.gap and on_gap:
                    on_gap()
                elif page.gap:
                    log.warning("camera %s: some events after number %d are lost", camera, last)
                last, waiter = page.last_event, _RetryWaiter(camera)
                yield from page.events

        return poll_events(start)

    def _reverse_change(self, route: str, change_id: int | None) -> HistoryEntryOut:
        query = _drop_none(change_id=change_id)
        response = self._request(
            "POST", f"/v1/model/{route}", params=query, timeout=_REBUILD_TIMEOUT
        )
        return ReversalOut.model_validate(response).change

    def _post_frame(self, path: str, frame: Frame, **query: Any) -> Any:
        # Repeating one is safe: teaching the same content twice changes nothing.
        headers = {"Content-Type": "application/octet-stream"}
        body = message.encode(frame)
        return self._request_with_retry(
            "POST", path, content=body, headers=headers, params=_drop_none(**query)
        )

    def _request_with_retry(self, method: str, path: str, **options: Any) -> Any:
        deadline = time.monotonic() + self._retry_timeout_s
        while time.monotonic() < deadline:
            try:
                return self._request(method, path, **options)
            except UnavailableError:
                time.sleep(_RETRY_INTERVAL_S)
        return self._request(method, path, **options)

    def _request(self, method: str, path: str, **options: Any) -> Any:
        try:
            response = self._http.request(method, path, **options)
        except httpx.TransportError as error:
            raise UnavailableError(f"no response from the service: {error}") from error
        status = response.status_code
        is_json = "json" in response.headers.get("content-type", "")
        if is_json and response.is_success:
            return response.json()
        detail = response.json().get("detail") if is_json else None
        detail = detail or f"expected a Rangesight response, got status {status} without JSON"
        if status in _RETRYABLE_STATUSES:
            raise UnavailableError(detail)
        if response.is_server_error:
            raise ServiceError(f"the service failed with status {status}: {detail}")
        raise _ERRORS_BY_STATUS.get(status, InputError)(detail)


class _RetryWaiter:
    """Sleeps between retries, and logs each new cause once."""

    def __init__(self, camera: str) -> None:
        self._camera, self._reported_message = camera, ""

    def wait(self, error: UnavailableError) -> None:
        if str(error) != self._reported_message:
            self._reported_message = str(error)
            log.warning("waiting for camera %s: %s", self._camera, error)
        time.sleep(_RETRY_INTERVAL_S)


def _quote_segment(name: str) -> str:
    if name in ("", ".", ".."):
        raise InputError(f"{name!r} cannot be a name")
    return quote(name, safe="")


def _encode_pose(pose: Pose | None) -> str | None:
    return pose and json.dumps(pose.fields())


def _encode_transform(pose: Pose | PoseOut) -> dict[str, Any]:
    return {key: np.asarray(getattr(pose, key)).tolist() for key in ("rotation", "translation_m")}


def _drop_none(**query: Any) -> dict[str, Any]:
    return {key: value for key, value in query.items() if value is not None}
