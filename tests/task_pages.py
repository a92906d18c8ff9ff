"""Run a task page of the manual from top to bottom, and compare the outputs that it shows.

| Fenced block | Action |
| --- | --- |
| after "Save this as `NAME`:" | it is written to NAME |
| `sh` | each line is run, unless an HTML comment precedes the block |
| `text` | it is compared with the output of the `sh` block before it |

`rangesight` and `python SCRIPT` run in this process, to avoid the cost of imports, and `serve` runs
in a thread on a free port. Everything else runs in Bash.
"""

import io
import os
import re
import runpy
import shlex
import subprocess
import threading
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from server_fixtures import TIMEOUT_S

from rangesight.service.api.server import Server
from rangesight.service.cli import main
from rangesight.service.context import AppContext

DOCUMENTED_URL = "http://127.0.0.1:8000"
_BLOCK = re.compile(
    r"(?:Save\sthis\sas\s`(?P<path>[^`]+)`:\n\n|(?P<comment><!--[^\n]*-->\n))?"
    r"^```(?P<language>\w+)\n(?P<text>.*?)^```",
    re.MULTILINE | re.DOTALL,
)
_IN_PROCESS_COMMAND = re.compile(r"(rangesight [^|]+|python \w+\.py)(.*)")
_MEASUREMENT = r"-?\d+\.\d+(?!\.\d)|\d+(?=%)"
_TOLERANCE_IN_LAST_DIGIT = 10
"""Processors differ in arithmetic: `0.100` accepts 0.090 to 0.110, and `95%` accepts 85 to 105."""
_MIN_TOLERANCE = 0.002
"""For positions that are printed with more digits than the depth noise justifies."""


def matches_output(expected, actual):
    """Compare text, ignoring whitespace. `...` matches anything; measurements are approximate."""
    parts = re.split(rf"(\.\.\.|{_MEASUREMENT})", expected.replace(DOCUMENTED_URL, "URL"))
    pattern, measurements = "", []
    for index, part in enumerate(parts):
        if index % 2 == 0:
            pattern += r"\s*".join(map(re.escape, ["", *part.split(), ""]))
        elif part == "...":
            pattern += ".*?"
        else:
            pattern += r"(-?[\d.]+)"
            measurements.append(part)
    match = re.fullmatch(pattern, actual.replace(DOCUMENTED_URL, "URL"), re.DOTALL)
    return bool(match) and all(
        abs(float(value) - float(measurement)) <= _compute_tolerance(measurement)
        for measurement, value in zip(measurements, match.groups(), strict=True)
    )


def _compute_tolerance(measurement):
    decimal_count = len(measurement.partition(".")[2])
    return max(_TOLERANCE_IN_LAST_DIGIT * 10**-decimal_count, _MIN_TOLERANCE)


def run_task_page(text):
    """Run the page in the working directory. Return the number of outputs that were compared."""
    compared_count, output = 0, ""
    with ExitStack() as cleanup:
        terminal = _Terminal(cleanup)
        for block in _BLOCK.finditer(text):
            if block["path"]:
                Path(block["path"]).write_text(terminal.replace_url(block["text"]))
            elif block["language"] == "text":
                assert matches_output(block["text"], output), (
                    f"expected:\n{block['text']}\nactual:\n{output}"
                )
                compared_count += 1
            elif not block["comment"]:
                assert block["language"] == "sh", f"this block is never used:\n{block['text']}"
                commands = block["text"].replace("\\\n", "").splitlines()
                output = "".join(map(terminal.run_command, commands))
    return compared_count


class _Terminal:
    def __init__(self, cleanup):
        self.url, self._cleanup = DOCUMENTED_URL, cleanup
        cleanup.enter_context(patch.dict(os.environ, RANGESIGHT_PORT="0", no_proxy="127.0.0.1"))
        cleanup.enter_context(
            patch("rangesight.service.api.server.run_service", self._start_service)
        )

    def replace_url(self, text):
        """Return `text` with the address of the page's own service."""
        assert self.url != DOCUMENTED_URL or self.url not in text, "no service was started"
        return text.replace(DOCUMENTED_URL, self.url)

    def run_command(self, command):
        """Return standard output and standard error together. A non-zero exit status fails."""
        script, piped_text = self.replace_url(command), ""
        if match := _IN_PROCESS_COMMAND.fullmatch(script):
            piped_text, exit_status = _run_in_process(shlex.split(match[1], comments=True))
            script = f"(cat; exit {exit_status}) {match[2]}"
        elif export := re.match(r"export (\w+)=", script):
            os.environ[export[1]] = _run_bash(f"{script}; printenv {export[1]}").strip()
            return ""
        return _run_bash(script, piped_text).replace(self.url, DOCUMENTED_URL)

    def _start_service(self, settings, read_settings):
        context = AppContext(settings, read_settings=read_settings)
        server = Server(context)
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        self._cleanup.callback(thread.join, TIMEOUT_S)
        self._cleanup.callback(server.stop)
        context.loaded.result(TIMEOUT_S)
        self.url = server.url
        print(f"Rangesight is ready at {server.url}")


def _run_in_process(arguments):
    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        try:
            if arguments[0] == "python":
                runpy.run_path(arguments[1], run_name="__main__")
            else:
                main(arguments[1:])
        except SystemExit as exit_:
            if isinstance(exit_.code, str):
                return f"{output.getvalue()}{exit_.code}\n", 1
            return output.getvalue(), exit_.code or 0
    return output.getvalue(), 0


def _run_bash(script, piped_text=""):
    process = subprocess.run(
        ["bash", "-o", "pipefail", "-c", script],
        input=piped_text,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT_S,
    )
    assert process.returncode == 0, f"{script}\n{process.stdout}"
    return process.stdout
