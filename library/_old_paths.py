"""Keep the modules and names of earlier releases importable, by the table in `_moves`."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from ._moves import MODULES, NAMES

_PREFIX = "thinwire."
_CHANGED = {_PREFIX + path.partition(":")[0] for path in (*MODULES, *NAMES)}


class _OldPaths:
    """Finds each module that has moved, or that has lost a name, and gives it a `__getattr__`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _CHANGED:
            return None
        spec = PathFinder.find_spec(name, path)
        # A folder with no source in it is what an upgrade leaves of a package that has moved.
        if spec and spec.origin:
            spec.loader = _Surviving(name, spec.origin)
            return spec
        is_package = any(other.startswith(f"{name}.") for other in _CHANGED)
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_moved, module)


class _Surviving(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = partial(_moved, module)


def _moved(module: ModuleType, name: str) -> object:
    old = module.__name__.removeprefix(_PREFIX)
    if new := NAMES.get(f"{old}:{name}"):
        path, _, name = new.partition(":")
        return getattr(import_module(_PREFIX + path), name)
    if old in MODULES and name == "__all__":
        renamed = (key.partition(":")[2] for key in NAMES if key.startswith(f"{old}:"))
        kept = vars(import_module(_PREFIX + MODULES[old]))
        return [each for each in (*kept, *renamed) if not each.startswith("_")]
    # Python asks a package for a submodule before it imports it, and is to be told no.
    is_submodule = PathFinder.find_spec(name, vars(module).get("__path__", []))
    if old in MODULES and not is_submodule and not name.startswith("__"):
        return getattr(import_module(_PREFIX + MODULES[old]), name)
    raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")


def install() -> None:
    sys.meta_path.insert(0, _OldPaths())
