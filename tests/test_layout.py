"""Imports point down the list of folders, and the lowest two do no I/O of their own."""

import ast
import tomllib
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ["cli", "features", "corpus", "gateway", "store", "pipeline", "stages"]

# All that `pipeline/` and `stages/` may import. A module that is named whole only computes.
COMPUTES = """
    abc array base64 binascii bisect collections contextlib copy dataclasses datetime decimal
    difflib enum fnmatch functools gzip hashlib heapq hmac itertools json keyword math
    operator posixpath re secrets shlex statistics string struct sys threading typing unicodedata
    uuid weakref zlib backports brotli compression genai_prices pydantic pydantic_core regex
    tiktoken os.path.commonprefix pathlib.PurePosixPath pathlib.PureWindowsPath
    urllib.parse
"""
EXCEPTIONS = {
    ("pipeline/tokens.py", "importlib.resources"),  # the bundled vocabulary
    ("pipeline/engine.py", "time"),  # a stopwatch, for the trace
    ("pipeline/rewrite/stage_log.py", "time"),
}


def sources(folder):
    paths = (path.relative_to(ROOT) for path in (ROOT / folder).rglob("*.py"))
    return [path for path in paths if "data" not in path.parts]


def nodes(path):
    return ast.walk(ast.parse((ROOT / path).read_bytes()))


def imported(path, at_top=False):
    """The full name of everything that a file imports, or only of what it needs to load."""
    package = ".".join(("thinwire", *path.parent.parts))
    for node in next(nodes(path)).body if at_top else nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def is_within(name, modules):
    return any(f"{name}.".startswith(f"{module}.") for module in modules)


@pytest.mark.parametrize("folder", FOLDERS[1:])
def test_imports_point_down(folder):
    above = [f"thinwire.{name}" for name in FOLDERS[: FOLDERS.index(folder)]]
    found = [(p, name) for p in sources(folder) for name in imported(p) if is_within(name, above)]
    assert found == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_imports_point_one_way_inside(folder):
    """Among each package's members. Only files that lie side by side may defer an import."""
    modules = {("thinwire", *path.with_suffix("").parts): path for path in sources(folder)}
    uses = defaultdict(set)
    for own, path in modules.items():
        needed = set(imported(path, at_top=True))
        for name in imported(path):
            parts = tuple(name.split("."))
            known = (parts, (*parts, "__init__"), parts[:-1], (*parts[:-1], "__init__"))
            other = next((module for module in known if module in modules), own)
            if other != own and (name in needed or other[:-1] != own[:-1]):
                depth = next(n for n in range(1, 9) if own[:n] != other[:n])
                uses[own[:depth]].add(other[:depth])
    TopologicalSorter(uses).prepare()  # raises, and names the cycle


@pytest.mark.parametrize("folder", ["pipeline", "stages"])
def test_no_input_or_output(folder):
    allowed = [*COMPUTES.split(), "thinwire.pipeline", "thinwire.stages"]
    for path in sources(folder):
        unknown = {(path.as_posix(), n) for n in imported(path) if not is_within(n, allowed)}
        assert unknown - EXCEPTIONS == set()
        called = (node.func for node in nodes(path) if isinstance(node, ast.Call))
        names = {function.id for function in called if isinstance(function, ast.Name)}
        assert not names & {"open", "print", "input", "__import__"}, path


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.parts) for folder in FOLDERS for path in sources(folder)}
    assert {f"thinwire.{name}" for name in found} | {"thinwire"} == set(listed)
