"""Find the variables that a program may load from a `.env` file.

Loaders leave a variable alone that is set already, so one that `exec` sets would hide the
program's own. Only the names are returned: a file in the working directory chooses no upstream.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from .contract import Invocation
from .settings_files import parse_dotenv, parse_table

_MAX_BYTES = 1 << 20
_LOADED = re.compile(r"(?!.*(?:example|sample|template))(?:\.env(?:[._-].+)?|.+\.env)", re.I)
_ENV_FLAG = re.compile(r"--(?:dot)?env[\w-]*")


def dotenv_variables(invocation: Invocation) -> dict[str, Path]:
    """Each that has a value there and none in the environment, with the first file that sets it."""
    found: dict[str, Path] = {}
    for path in dict.fromkeys(_files(invocation)):
        with suppress(OSError, ValueError):
            if path.is_file():  # a pipe would block
                with path.open("rb") as file:
                    text = file.read(_MAX_BYTES).decode("utf-8-sig", errors="replace")
                table = parse_table(text, path, parse_dotenv)
                found = {name.upper(): path for name, value in table.items() if value} | found
    is_set = {name.upper() for name, value in invocation.env.items() if value}
    return {name: path for name, path in found.items() if name not in is_set}


def _files(invocation: Invocation) -> Iterator[Path]:
    """Loaders look beside the program or in the working directory, and upwards from there."""
    cwd = invocation.cwd
    words = [part for word in invocation.program + invocation.args for part in word.split("=", 1)]
    yield from (cwd / word for flag, word in pairwise(words) if _ENV_FLAG.fullmatch(flag))
    named = (Path(os.path.normpath(cwd / word)) for word in words if os.path.lexists(cwd / word))
    folders = [folder for start in (cwd, *named) for folder in (start, *start.parents)]
    if cwd != invocation.home:  # such as config/ or server/, but no other repository
        folders += (path for path in _entries(cwd) if not os.path.lexists(path / ".git"))
    for folder in dict.fromkeys(folders):
        yield from _entries(folder, _LOADED)


def _entries(folder: Path, pattern: re.Pattern[str] | None = None) -> list[Path]:
    with suppress(OSError):
        names = sorted(os.listdir(folder))  # noqa: PTH208 - most never become a path
        return [folder / name for name in names if pattern is None or pattern.fullmatch(name)]
    return []
