"""The service's settings: one TOML file, overridden by the environment, then by flags."""

import os
import re
import tomllib
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    PositiveInt,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    SettingsConfigDict,
    SettingsError,
)

from ..drivers import InputError
from ..drivers.frame import MAX_PIXELS
from ..models.parallelism import get_core_count
from .cameras.settings import CameraName, CameraSettings, HistorySettings
from .schemas import format_validation_error

MB = 1024 * 1024
ENV_PREFIX = "RANGESIGHT_"

_PATH_KEYS = {"model", "state_dir", "certfile", "keyfile", "ca_certs", "pose"}


@lru_cache(maxsize=8)  # Every request checks its Host header.
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def get_secret_value(secret: SecretStr | None) -> str:
    return secret.get_secret_value() if secret else ""


def _require_pattern(pattern: str, expected: str) -> AfterValidator:
    def validate_text(value: str | SecretStr) -> str | SecretStr:
        text = value.get_secret_value() if isinstance(value, SecretStr) else value
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {expected}")
        return value

    return AfterValidator(validate_text)


def _split_commas(value: object) -> object:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


_Commas = BeforeValidator(_split_commas)
_Lower = AfterValidator(str.lower)
_Token = Annotated[
    SecretStr, _require_pattern(r"[!-~]+", "ASCII letters, digits and signs, no spaces")
]
_Host = Annotated[
    str, _Lower, _require_pattern(r"[\w.-]+|[\da-f]*:[\da-f]*:[\da-f:.]*", "a bare name")
]
_Origin = Annotated[
    str, _Lower, _require_pattern(r"https?://[^/*\s]+", "like https://example.org:8443")
]
_Topic = Annotated[
    str, _require_pattern(r"[^+#$/\x00]+(/[^+#/\x00]+)*", "a topic without wildcards")
]
_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _SettingsTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class LimitSettings(_SettingsTable):
    request_mb: PositiveInt = 32
    pixels: Annotated[int, Field(gt=0, le=MAX_PIXELS)] = 3840 * 2160
    buffered_mb: PositiveInt = 256
    requests: PositiveInt = 256
    websockets: PositiveInt = 64
    queue: Annotated[int, Field(ge=0)] = 64
    upload_s: _Seconds = 60

    @model_validator(mode="after")
    def _validate_buffer_size(self) -> Self:
        if self.buffered_mb < self.request_mb:
            raise ValueError("buffered_mb must be at least request_mb")
        return self


class TlsSettings(_SettingsTable):
    """uvicorn's `ssl_` options. With `ca_certs`, clients must present a certificate too."""

    certfile: FilePath
    keyfile: FilePath | None = None
    keyfile_password: SecretStr | None = None
    ca_certs: FilePath | None = None


class LogSettings(_SettingsTable):
    level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(lambda v: str(v).lower())
    ] = "info"
    format: Literal["auto", "text", "json"] = "auto"


class MqttSettings(_SettingsTable):
    host: Annotated[str, Field(min_length=1)]
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    client_id: Annotated[str, Field(min_length=1)] | None = None
    username: str | None = None
    password: SecretStr | None = None
    tls: bool = False
    ca_certs: FilePath | None = None
    topic: _Topic = "rangesight"
    discovery: bool = True
    discovery_topic: _Topic = "homeassistant"

    @model_validator(mode="after")
    def _validate_dependent_keys(self) -> Self:
        if self.password and not self.username:
            raise ValueError("password needs a username")
        if self.ca_certs and not self.tls:
            raise ValueError("ca_certs needs tls = true")
        return self


class Ros2Settings(_SettingsTable):
    namespace: Annotated[
        str,
        _require_pattern(
            r"/?[A-Za-z](_?[A-Za-z0-9]|/[A-Za-z])*", "a ROS name, such as cell_1/vision"
        ),
    ] = "rangesight"
    domain: Annotated[int, Field(ge=0, le=232)] | None = None
    pose: bool = True


class ClusterSettings(_SettingsTable):
    address: Annotated[str, _require_pattern(r"[\w.-]+:\d{1,5}", "the Ray head's HOST:PORT")]
    replicas: PositiveInt = 2
    name: Annotated[str, _require_pattern(r"[\w-]+", "letters, digits, - and _")] = "rangesight"


class Settings(BaseSettings):
    """docs/reference/operations.md explains each key."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    model: Path
    channels: str | None = None
    fusion: str | None = None
    max_range_m: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    state_dir: Path | None = None
    workers: Annotated[int, Field(ge=1, le=256)] = min(get_core_count(), 8)

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    token: _Token | None = None
    read_token: _Token | None = None
    allowed_hosts: Annotated[tuple[_Host, ...], NoDecode, _Commas] = ()
    allowed_origins: Annotated[tuple[_Origin, ...], NoDecode, _Commas] = ()

    tls: TlsSettings | None = None
    limits: LimitSettings = LimitSettings()
    log: LogSettings = LogSettings()
    mqtt: MqttSettings | None = None
    ros2: Ros2Settings | None = None
    cluster: ClusterSettings | None = None
    history: HistorySettings = HistorySettings()
    cameras: dict[CameraName, CameraSettings] = {}

    @model_validator(mode="after")
    def _validate_tokens(self) -> Self:
        if self.token is None and not is_loopback(self.host):
            raise ValueError(f"host: {self.host} is not loopback, so set {ENV_PREFIX}TOKEN")
        if self.read_token is not None and self.token in (None, self.read_token):
            raise ValueError("read_token: it requires a `token` with a different value")
        return self

    @property
    def state_directory(self) -> Path:
        return self.state_dir or Path(f"{self.model}.state")

    @property
    def secrets(self) -> list[str]:
        secrets = (
            self.token,
            self.read_token,
            self.tls and self.tls.keyfile_password,
            self.mqtt and self.mqtt.password,
        )
        return [get_secret_value(secret) for secret in secrets if secret]


def load_settings(file: Path | None = None, **flags: Any) -> Settings:
    """Merge the file, the environment and the flags that are not None, in rising precedence."""
    try:
        environment = EnvSettingsSource(Settings)()
    except SettingsError as error:
        raise InputError(f"in the environment: {error}") from None
    file_values = _read_toml(file) if file else {}
    if unknown := file_values.keys() - Settings.model_fields.keys():
        raise InputError(f"{file}: {min(unknown)}: there is no such key")
    merged = _merge_tables(_merge_tables(file_values, environment), flags)
    if "model" not in merged:
        raise InputError("name the model file: give MODEL, or `model` in a --config file")
    try:
        return Settings(**merged)
    except ValidationError as error:
        problem = error.errors()[0]
    key = problem["loc"]
    variable = ENV_PREFIX + "__".join(map(str, key[: _count_set_levels(environment, key)])).upper()
    layers = [("", flags), (f"{variable}: ", environment), (f"{file}: ", file_values)]
    origin, _ = max(layers, key=lambda layer: _count_set_levels(layer[1], key))
    raise InputError(origin + format_validation_error(problem))


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return _resolve_paths(tomllib.loads(file.read_text("utf-8-sig")), file.parent)
    except UnicodeDecodeError:
        raise InputError(f"{file}: TOML must be saved as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file}: not valid TOML: {error}") from None


def _resolve_paths(table: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Resolve relative paths against `directory`; a `source` only if that path exists."""

    def resolve_value(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return _resolve_paths(value, directory)
        if isinstance(value, str) and value and key in (*_PATH_KEYS, "source"):
            path = directory / os.path.expanduser(value)  # noqa: PTH111 (Path's raises on ~nobody)
            if key != "source" or os.path.exists(path):  # noqa: PTH110 (and on a long name)
                return str(path)
        return value

    return {key: resolve_value(key, value) for key, value in table.items()}


def _merge_tables(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _merge_tables(merged[key], value)
        elif value is not None:
            merged[key] = value
    return merged


def _count_set_levels(layer: Any, key: tuple[int | str, ...]) -> int:
    """Return how many parts of a nested key a layer sets."""
    if key and isinstance(layer, dict) and layer.get(key[0]) is not None:
        return 1 + _count_set_levels(layer[key[0]], key[1:])
    return 0
