"""What the package imports is what it declares, with a bound that CI can install."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
EXTRAS = [
    line
    for name, lines in PROJECT["project"]["optional-dependencies"].items()
    for line in lines
    if name != "dev"
]
REQUIREMENTS = list(map(Requirement, PROJECT["project"]["dependencies"] + EXTRAS))
OF_LATER_PYTHONS = {"compression"}


def imported():
    for folder in PROJECT["tool"]["setuptools"]["package-dir"].values():
        root = Path(__file__).parent.parent / folder
        for path in (p for p in root.rglob("*.py") if "data" not in p.relative_to(root).parts):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module


def test_everything_that_is_imported_is_declared():
    declared = {canonicalize_name(requirement.name) for requirement in REQUIREMENTS}
    # A backport is not installed where Python has the module itself.
    owners = {"backports": ["backports.zstd"]} | packages_distributions()
    packages = {name.partition(".")[0] for name in imported()}
    foreign = packages - sys.stdlib_module_names - OF_LATER_PYTHONS - {"thinwire"}
    assert "aiohttp" in foreign
    assert {p for p in foreign if declared.isdisjoint(map(canonicalize_name, owners[p]))} == set()


def test_every_dependency_has_a_lower_bound():
    assert [r.name for r in REQUIREMENTS if ">=" not in str(r.specifier)] == []
