"""CSV downloads in which a spreadsheet shows users' text as text."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta, timezone

from starlette.responses import StreamingResponse

_ROWS_PER_CHUNK = 1000
_INTERPRETED_TEXT = re.compile(
    r"\s*(?:[=+\-@'].*|(?=.*\d)[\d\s.,:/%()$e+-]+|true|false)", re.IGNORECASE | re.DOTALL
)
"""Formulas, and what would be converted to a number, a date or a boolean."""


class CsvResponse(StreamingResponse):
    """UTF-8 with a byte order mark, without which Excel assumes a legacy encoding."""

    media_type = "text/csv"

    def __init__(
        self,
        filename: str,
        header: Sequence[str],
        rows: Iterable[Sequence[object]],
        status_code: int = 200,
    ) -> None:
        """`rows` is consumed on a worker thread. Pass users' text through `escape_text_cell`."""
        headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
        super().__init__(_encode_rows(itertools.chain([header], rows)), status_code, headers)


def escape_text_cell(text: str | None) -> str | None:
    """Prefix an apostrophe to text that a spreadsheet would evaluate or convert."""
    return f"'{text}" if text and _INTERPRETED_TEXT.fullmatch(text) else text


def format_time_cell(time_s: float, utc_offset_s: float) -> str:
    """Return a Unix time in ISO 8601, to the second."""
    zone = timezone(timedelta(seconds=utc_offset_s))
    return datetime.fromtimestamp(time_s, zone).isoformat(timespec="seconds")


def _encode_rows(rows: Iterator[Sequence[object]]) -> Iterator[str]:
    yield "\N{BYTE ORDER MARK}"
    while chunk := list(itertools.islice(rows, _ROWS_PER_CHUNK)):
        buffer = io.StringIO()
        csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC).writerows(chunk)
        yield buffer.getvalue()
