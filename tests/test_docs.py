"""The manual's links resolve, its task pages give the output that they show, and its examples run.

The Python examples of a reference page share their variables. They get the files and values of
`example_variables`, and the test's service in place of port 8000. A loop that prints is left after
three iterations, since many are endless.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from server_fixtures import create_taught_model, run_cli, serve
from task_pages import matches_output, run_task_page

from rangesight.drivers import sim
from rangesight.drivers.formats.rangesight import Writer
from rangesight.models.scene.geometry import Pose

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```py(?:thon)?\n(.*?)^```", re.MULTILINE | re.DOTALL)
TASK_PAGES = ["first-result", "teach", "pick", "belt", "replay", "deploy"]
REFERENCE_PAGES = sorted((ROOT / "docs/reference").glob("*.md"))


@pytest.mark.parametrize("name", TASK_PAGES)
def test_task_page_gives_its_documented_output(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    assert run_task_page((ROOT / f"docs/{name}.md").read_text("utf-8")) >= 3


@pytest.mark.parametrize(
    ("actual", "is_match"),
    [
        ("2 objects\nshoe\ncup (99%)  at 0.104 m\n", True),
        ("3 objects\ncup (95%) at 0.100 m", False),
        ("2 objects\npot (95%) at 0.100 m", False),
        ("2 objects\ncup (60%) at 0.100 m", False),
        ("2 objects\ncup (95%) at -0.100 m", False),
        ("2 objects\ncup (95%) at 0.100 m\nerror", False),
    ],
)
def test_matches_output_tolerates_only_small_measurement_errors(actual, is_match):
    assert matches_output("2 objects\n...\ncup (95%) at 0.100 m\n", actual) == is_match


class PrintLoopLimiter(ast.NodeTransformer):
    def visit_For(self, loop):
        self.generic_visit(loop)
        if any(ast.unparse(line).startswith("print(") for line in loop.body):
            loop.iter = ast.Call(ast.Name("_first", ast.Load()), [loop.iter, ast.Constant(3)], [])
        return loop


def run_python_examples(text, name, address, variables):
    variables = {"__name__": "__main__", "_first": islice, **variables}
    for block in BLOCK.finditer(text):
        code = re.sub(r"(localhost|127\.0\.0\.1):8000", address, block[1])
        code = code.replace("Client()", f"Client('http://{address}')")
        tree = ast.parse("\n" * text.count("\n", 0, block.start(1)) + code, name)
        tree = ast.fix_missing_locations(PrintLoopLimiter().visit(tree))
        exec(compile(tree, name, "exec"), variables)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Its camera `bench` loops a session in which a cup comes and goes."""
    directory, cup = tmp_path_factory.mktemp("docs"), sim.Placed(sim.instance("cup"))
    with (directory / "shift.rsr").open("wb") as file:
        recording = Writer(file)
        for frame, _ in sim.film(lambda time_s: [cup] * (time_s < 0.6), 1.8, fps=10):
            recording.write(frame)
    with serve(create_taught_model(directory), cameras={"bench": {"source": file.name}}) as server:
        yield server


@pytest.fixture
def example_variables(service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_taught_model(tmp_path).rename("parts.rsm")
    shutil.copy(service.context.cameras["bench"].settings.source, "shift.rsr")
    Pose(np.eye(3), np.zeros(3)).save(Path("pose.json"))
    camera = sim.SimCamera(image="colour")
    frame = sim.render([sim.Placed(sim.instance("cup", 5))], camera).frame
    return {
        "model": service.context.model,
        "frame": frame,
        "depth_m": frame.depth_m,
        "depth": np.rint(frame.depth_m * 1000).astype(np.uint16),
        "rgb": frame.image,
        "frames_of_the_empty_cell": [sim.render([], camera).frame],
    }


@pytest.mark.parametrize(
    "page",
    [page for page in REFERENCE_PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_reference_page_examples_run(page, service, example_variables, capsys):
    text = page.read_text("utf-8")
    run_python_examples(text, str(page), service.url.removeprefix("http://"), example_variables)
    printed = capsys.readouterr().out
    assert printed or not any("print(" in code for code in BLOCK.findall(text))
    if page.name == "python.md":
        assert re.match(r"mug\n(mug|cup) .*\nblue mug\nblue mug \(", printed)


def test_code_after_an_endless_loop_is_still_checked():
    text = "```python\nimport itertools\nfor n in itertools.count():\n    print(n)\nn.gone\n```"
    with pytest.raises(AttributeError, match="gone"):
        run_python_examples(text, "page.md", "", {})


def test_examples_pass_outside_the_repository(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "--basetemp=scratch"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


def list_anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_and_anchors_resolve():
    broken_links = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {link}")
    assert broken_links == []


def test_command_line_loads_the_documented_channel_from_an_entry_point(tmp_path):
    text = (ROOT / "docs/reference/extending.md").read_text("utf-8")
    project = tomllib.loads(re.search(r"```toml\n(.*?)```", text, re.DOTALL)[1])["project"]
    [(group, entry_points)] = project["entry-points"].items()
    [(name, module)] = entry_points.items()
    files = {
        f"{module.replace('.', '/')}.py": BLOCK.search(text)[1].partition("with Model.open")[0],
        "acme-1.dist-info/METADATA": "Name: acme\nVersion: 1\n",
        "acme-1.dist-info/entry_points.txt": f"[{group}]\n{name} = {module}\n",
    }
    for path, content in files.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(content)
    run_cli("simulate", tmp_path / "views", "--kinds", "cup,shoe", "--views", 1, "--masks")
    command = [sys.executable, "-m", "rangesight.service.cli", "teach", "parts.rsm", "views"]
    process = subprocess.run(
        [*command, "--channels", "rings"], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "Taught 6 examples" in process.stdout
