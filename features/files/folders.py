"""List the files of a folder that git would not ignore."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

_REPOSITORY_DATA = (".git", ".hg", ".svn", ".jj")


class Rules(NamedTuple):
    base: Path
    spec: GitIgnoreSpec

    @classmethod
    def parse(cls, base: Path, lines: Sequence[str]) -> "Rules":
        valid = []
        for line in lines:
            with suppress(ValueError):  # git skips a bad pattern too
                GitIgnoreSpec.from_lines([line])
                valid.append(line)
        return cls(base, GitIgnoreSpec.from_lines(valid))

    def matches(self, path: Path, is_folder: bool = False) -> bool | None:
        """None if no pattern speaks of the path."""
        return self.spec.check_file(
            path.relative_to(self.base).as_posix() + "/" * is_folder
        ).include


def walk(folder: Path, excluded: Sequence[str] = ()) -> Iterator[Path | OSError]:
    """`folder` is absolute. Links are listed and not followed. The order is the same anywhere."""
    exclusions = Rules.parse(folder, excluded)
    waiting = [(folder, _rules_above(folder))]
    while waiting:
        current, rules = waiting.pop()
        rules = [*rules, *_read(current, ".git/info/exclude"), *_read(current, ".gitignore")]
        try:
            with os.scandir(current) as listing:
                found = sorted((e.name, e.is_dir(follow_symlinks=False)) for e in listing)
        except OSError as error:
            yield error
            continue
        inner = []
        for name, is_folder in found:
            path = current / name
            if name in _REPOSITORY_DATA or _is_ignored(path, is_folder, [*rules, exclusions]):
                continue
            if is_folder:
                inner.append((path, rules))
            else:
                yield path
        waiting += reversed(inner)


def _is_ignored(path: Path, is_folder: bool, rules: list[Rules]) -> bool:
    verdicts = (each.matches(path, is_folder) for each in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _rules_above(folder: Path) -> list[Rules]:
    """Up to the repository's root. A folder that they ignore was asked for in spite of them."""
    rules: list[Rules] = []
    inner = folder
    while not os.path.lexists(inner / ".git"):
        if inner == inner.parent:
            return []
        inner = inner.parent
        rules = [*_read(inner, ".git/info/exclude"), *_read(inner, ".gitignore"), *rules]
    return [] if _is_ignored(folder, True, rules) else rules


def _read(base: Path, name: str) -> list[Rules]:
    try:
        data = (base / name).read_bytes()
    except OSError:
        return []
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return [Rules.parse(base, data.decode(encoding, errors="replace").splitlines())]
