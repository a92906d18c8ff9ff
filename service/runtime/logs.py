"""Logging as text or JSON, rate-limited and with secrets redacted."""

import json
import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from time import monotonic
from urllib.parse import quote

from ..settings import LogSettings

log = logging.getLogger(__name__)

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_MAX_RECORDS_PER_PERIOD = 10
_RATE_LIMIT_PERIOD_S = 60
_PROGRESS_INTERVAL_S = 3


@dataclass
class _Window:
    start_s: float
    record_count: int = 0


class RateLimitFilter(logging.Filter):
    """Passes a limited number of records per period for each call site, camera and HTTP status.

    The first record of the next period carries the count of suppressed records.
    """

    def __init__(self) -> None:
        self._windows: dict[tuple[object, ...], _Window] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        fields = vars(record)
        key = (record.pathname, record.lineno, fields.get("camera"), fields.get("status"))
        window = self._windows.setdefault(key, _Window(record.created))
        if not 0 <= record.created - window.start_s < _RATE_LIMIT_PERIOD_S:
            if window.record_count > _MAX_RECORDS_PER_PERIOD:
                fields["suppressed"] = window.record_count - _MAX_RECORDS_PER_PERIOD
            window = self._windows[key] = _Window(record.created)
        window.record_count += 1
        return window.record_count <= _MAX_RECORDS_PER_PERIOD


class LogFormatter(logging.Formatter):
    """One line a record, as JSON or text, with whatever was passed in `extra`."""

    def __init__(self, as_json: bool, secrets: Sequence[str] = ()) -> None:
        super().__init__()
        self.as_json = as_json
        encodings = {form for secret in secrets for form in (secret, quote(secret, safe=""))}
        self.secrets = sorted(encodings, key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        message = self._redact_secrets(record.getMessage().strip())
        extra = {
            key: value
            if isinstance(value, int | float | None)
            else self._redact_secrets(str(value))
            for key, value in vars(record).items()
            if key not in _STANDARD_FIELDS
        }
        trace = (
            self._redact_secrets(self.formatException(record.exc_info)) if record.exc_info else ""
        )
        level = record.levelname.lower()
        if self.as_json:
            head = {"time": time.isoformat(timespec="milliseconds"), "level": level}
            tail = {"traceback": trace} if trace else {}
            return json.dumps(head | {"logger": record.name, "message": message} | extra | tail)
        line = " ".join([message, *(f"{key}={value}" for key, value in extra.items())])
        # A label or a path must not inject a log line or terminal escape sequences.
        line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
        return f"{time.astimezone():%H:%M:%S} {level}: {line}\n{trace}".rstrip()

    def _redact_secrets(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


class ProgressLog:
    """A progress callback that logs the percentage every few seconds."""

    def __init__(self) -> None:
        self._next_log_s = monotonic() + _PROGRESS_INTERVAL_S

    def __call__(self, task: str, done: int, total: int) -> None:
        if done < total and monotonic() > self._next_log_s:
            self._next_log_s = monotonic() + _PROGRESS_INTERVAL_S
            log.info("%s: %d%%", task, 100 * done // total)


def configure_logging(settings: LogSettings, secrets: Sequence[str]) -> None:
    """Send all logs to standard error. Other libraries log only warnings and errors."""
    as_json = settings.format == "json" or (settings.format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormatter(as_json, secrets))
    handler.addFilter(RateLimitFilter())
    level = logging.getLevelNamesMapping()[settings.level.upper()]
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("rangesight").setLevel(level)
    # It logs each malformed form, which the response already reports.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    logging.captureWarnings(True)
