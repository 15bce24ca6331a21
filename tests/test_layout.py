"""Imports point down the list of folders, and the pure ones import nothing that does I/O."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ["cli", "gateway", "corpus", "pipeline", "stages"]
WORLD = {"aiohttp", "asyncio", "redis", "shutil", "socket", "sqlite3", "subprocess", "tempfile"}


def sources(folder):
    return [
        path for path in (ROOT / folder).rglob("*.py") if "data" not in path.relative_to(ROOT).parts
    ]


def imported(path):
    """The top-level packages, and the folders of ours, that a file imports."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level in (
            0,
            len(path.relative_to(ROOT).parts),
        ):
            yield (node.module or "").partition(".")[0]


@pytest.mark.parametrize("folder", FOLDERS[1:])
def test_imports_point_down(folder):
    banned = set(FOLDERS[: FOLDERS.index(folder)]) | (WORLD if folder in FOLDERS[-2:] else set())
    assert [(p.name, name) for p in sources(folder) for name in imported(p) if name in banned] == []


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(p.parent.relative_to(ROOT).parts) for f in FOLDERS for p in sources(f)}
    assert {f"thinwire.{name}" for name in found} | {"thinwire"} == set(listed)
