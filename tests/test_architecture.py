"""Imports go one way: between the three packages, and between the subpackages of each."""

import ast
import subprocess
import sys
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("drivers", "models", "service")
# Packages whose members are layered one by one, rather than as a whole.
CONTAINERS = {("models", "scene"), ("service", "integrations")}


@cache
def list_imports(package):
    """Return each module's name with each name that it imports, as tuples of their parts."""
    imports = []
    for path in sorted((ROOT / package).rglob("*.py")):
        module = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imports += [(module, tuple(alias.name.split("."))) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                parent = ".".join(["rangesight", *module[:-1]])
                source = resolve_name("." * node.level + (node.module or ""), parent).split(".")
                imports += [(module, (*source, alias.name)) for alias in node.names]
    return imports


def get_layer(module):
    return module[: 3 if module[:2] in CONTAINERS else 2]


def list_loaded_modules(code):
    command = [sys.executable, "-X", "importtime", "-c", code]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}


@pytest.mark.parametrize("index", range(len(PACKAGES)), ids=PACKAGES)
def test_package_imports_only_itself_and_lower_packages(index):
    imported = {name[1] for _, name in list_imports(PACKAGES[index]) if name[0] == "rangesight"}
    assert imported == set(PACKAGES[: index + 1])


@pytest.mark.parametrize("package", PACKAGES)
def test_subpackage_imports_have_no_cycle(package):
    dependencies = defaultdict(set)
    for module, name in list_imports(package):
        if name[:2] == ("rangesight", package) and get_layer(module) != get_layer(name[1:]):
            dependencies[get_layer(module)].add(get_layer(name[1:]))
    assert len(list(TopologicalSorter(dependencies).static_order())) > 5


def test_models_import_no_camera_or_file_format():
    imported = {name[2] for _, name in list_imports("models") if name[1:2] == ("drivers",)}
    assert "Frame" in imported
    assert not imported & {"live", "formats", "ros"}


def test_only_the_api_imports_the_web_framework():
    importers = {
        module[1] for module, name in list_imports("service") if name[0] in ("fastapi", "starlette")
    }
    assert importers == {"api"}


@pytest.mark.parametrize("package", PACKAGES)
def test_package_imports_neither_pickle_nor_torch(package):
    imported = {name[0] for _, name in list_imports(package)}
    assert not imported & {"pickle", "torch", "multiprocessing"}


@pytest.mark.parametrize("package", ["drivers", "models"])
def test_every_exported_name_resolves(package):
    module = import_module(f"rangesight.{package}")
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_command_line_help_loads_no_heavy_library():
    loaded = list_loaded_modules("import rangesight.service.cli as cli; cli.main(['--help'])")
    assert "typer" in loaded
    assert not loaded & {"numpy", "cv2", "numba", "onnxruntime", "scipy"}
    assert not loaded & {"fastapi", "pydantic", "rich"}


def test_client_loads_neither_numba_nor_onnx_runtime():
    loaded = list_loaded_modules("import rangesight.service.client")
    assert "httpx" in loaded
    assert not loaded & {"numba", "onnxruntime", "fastapi"}
