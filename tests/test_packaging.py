"""An editable install finds files that a wheel would leave out, so check the wheel's lists."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
FILES = {
    path
    for top in ("drivers", "models", "service")
    for path in (ROOT / top).rglob("*")
    if path.is_file() and path.parent.name != "__pycache__" and not path.name.startswith(".")
}


def get_package_directory(package):
    return ROOT.joinpath(*package.split(".")[1:])


def test_every_package_is_listed():
    listed = {get_package_directory(package) for package in SETUPTOOLS["packages"]}
    assert listed == {ROOT} | {path.parent for path in FILES if path.suffix == ".py"}


def test_every_data_file_is_listed():
    listed = {
        path
        for package, patterns in SETUPTOOLS["package-data"].items()
        for pattern in patterns
        for path in get_package_directory(package).glob(pattern)
    }
    assert {path for path in FILES if path.suffix != ".py"} - listed == set()
