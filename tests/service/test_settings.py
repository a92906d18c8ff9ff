"""The TOML file, the environment and flags; and the log's lines."""

import json
import logging
from pathlib import Path

import pytest

from rangesight.drivers import InputError
from rangesight.service.runtime.logs import LogFormatter, RateLimitFilter
from rangesight.service.settings import load_settings

FILE = """
model = "models/bench.rsm"
port = 9000

[limits]
queue = 5
requests = 7

[cameras.left]
source = "takes"
pose = "left.json"
zones."Ablage ü" = { min_m = [0, 0, 0], max_m = [1, 1, 1] }

[cameras.right]
source = "realsense:123"
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "takes").mkdir()
    (tmp_path / "site.toml").write_text(FILE, "utf-8")
    return tmp_path / "site.toml"


def test_paths_are_relative_to_the_file_and_device_sources_are_unchanged(file):
    settings = load_settings(file)
    assert settings.model == file.parent / "models/bench.rsm"
    assert settings.cameras["left"].source == str(file.parent / "takes")
    assert settings.cameras["left"].pose == file.parent / "left.json"
    assert settings.cameras["right"].source == "realsense:123"
    assert settings.host == "127.0.0.1"


def test_flags_override_the_environment_which_overrides_the_file(file, monkeypatch):
    monkeypatch.setenv("RANGESIGHT_PORT", "9001")
    monkeypatch.setenv("RANGESIGHT_LIMITS__QUEUE", "6")
    monkeypatch.setenv("RANGESIGHT_CAMERAS__LEFT__SOURCE", "sim")
    monkeypatch.setenv("RANGESIGHT_ALLOWED_HOSTS", "a.lan, B.lan")
    monkeypatch.setenv("RANGESIGHT_TOKEN", "")
    settings = load_settings(file, port=None)
    assert (settings.port, settings.limits.queue, settings.limits.requests) == (9001, 6, 7)
    assert settings.cameras["left"].source == "sim"
    assert list(settings.cameras["left"].zones) == ["Ablage ü"]
    assert (settings.allowed_hosts, settings.token) == (("a.lan", "b.lan"), None)
    flagged = load_settings(file, port=0, model=Path("other"))
    assert (flagged.port, flagged.model) == (0, Path("other"))


def test_numeric_secret_stays_text(file, monkeypatch):
    for name, value in {"HOST": "broker", "USERNAME": "007", "PASSWORD": "1234"}.items():
        monkeypatch.setenv(f"RANGESIGHT_MQTT__{name}", value)
    settings = load_settings(file)
    assert (settings.mqtt.username, settings.secrets) == ("007", ["1234"])


def test_file_with_bom_and_crlf_gives_the_same_settings(file):
    clean = load_settings(file)
    file.write_text(FILE, "utf-8-sig", newline="\r\n")
    assert load_settings(file) == clean
    file.write_text(FILE, "utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        load_settings(file)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("prot = 1", "prot: there is no such key"),
        ("_env_file = 'x'", "_env_file: there is no such key"),
        ("port = 'http'", "port: .*integer"),
        ("port = ", "line 2"),
        ("limits.queu = 1", "limits.queu: there is no such key"),
        ("limits.request_mb = 999", "limits: buffered_mb must be at least"),
        ("cameras.a.fx = 1", "cameras.a.source: .*required"),
        ("cameras.'a/b'.source = 'sim'", "cameras.a/b: a camera's name"),
        ("mqtt = {host = 'h', topic = 'a/#'}", "mqtt.topic: .*wildcards"),
        ("tls.certfile = 'absent.pem'", "tls.certfile: .*file"),
        ("allowed_origins = ['*']", "allowed_origins.0: "),
        ("host = '0.0.0.0'", "host: .*RANGESIGHT_TOKEN"),
        ("host = 'localhost.example'", "host: .*RANGESIGHT_TOKEN"),
        ("read_token = 'hush'", "read_token: "),
        ("token = 'hush'\nread_token = 'hush'", "read_token: "),
        ("token = 'hush hush'", "token: .*no spaces"),
    ],
)
def test_error_names_the_key_and_no_secret(file, text, line):
    file.write_text(f"model = 'm'\n{text}\n")
    with pytest.raises(InputError, match=line) as error:
        load_settings(file)
    assert "hush" not in str(error.value)
    assert "\n" not in str(error.value)


def test_error_names_the_origin_of_the_value(file, monkeypatch):
    monkeypatch.setenv("RANGESIGHT_LIMITS__QUEUE", "many")
    with pytest.raises(InputError, match=r"^RANGESIGHT_LIMITS__QUEUE: limits.queue: "):
        load_settings(file)
    monkeypatch.setenv("RANGESIGHT_LIMITS__QUEUE", "1")
    file.write_text(FILE.replace("requests = 7", "requests = 0"), "utf-8")
    with pytest.raises(InputError, match=r"site.toml: limits.requests: "):
        load_settings(file)


def test_any_host_is_accepted_with_a_token(file, monkeypatch):
    monkeypatch.setenv("RANGESIGHT_TOKEN", "hush")
    settings = load_settings(file, host="0.0.0.0")
    assert settings.secrets == ["hush"]
    assert "hush" not in repr(settings)


def make_record(message="camera down", **fields):
    return logging.makeLogRecord({"msg": message, "levelname": "WARNING", **fields})


def test_repeated_log_records_are_suppressed_and_counted():
    limiter = RateLimitFilter()
    records = (make_record(created=second, camera="a") for second in range(50))
    assert sum(map(limiter.filter, records)) == 10
    assert limiter.filter(make_record(created=50, camera="b"))
    later = make_record(created=61, camera="a")
    assert limiter.filter(later)
    assert json.loads(LogFormatter(as_json=True).format(later))["suppressed"] == 40


@pytest.mark.parametrize("as_json", [True, False])
def test_log_record_is_one_line_without_secrets(as_json):
    line = LogFormatter(as_json, ['s"e/c']).format(
        make_record('a\nb\x1b s"e/c', url="?token=s%22e%2Fc")
    )
    assert line.isprintable()
    assert line.count("***") == 2
