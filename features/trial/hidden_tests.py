"""A later commit's tests as a task's check. They are on disk only once the agent has ended."""

import os
import re
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath

from .copies import copy_files, git, take_snapshot
from .tasks import Task

_TEST_NAME = re.compile(r"(^|[._-])(tests?|specs?)[._-]|[a-z0-9](Tests?|Spec)\.")
_TEST_FOLDER = re.compile(r"(?i)(.*[._-])?(tests?|specs?)|__(tests|mocks|snapshots)__|testdata")
_RUNNER_SETTINGS = re.compile(
    r"conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|setup\.cfg|pyproject\.toml|noxfile\.py"
    r"|package\.json|(jest|vite|vitest|playwright)\.config\..*|\.mocharc.*|\.rspec|phpunit\.xml.*"
    r"|Cargo\.toml|pom\.xml|build\.gradle.*|(GNUm|M|m)akefile|Rakefile|[Jj]ustfile"
)


def is_named_as_test(path: PurePath) -> bool:
    return bool(_TEST_NAME.search(path.name))


def is_test(path: PurePath) -> bool:
    return is_named_as_test(path) or any(map(_TEST_FOLDER.fullmatch, path.parent.parts))


def decides_check(path: PurePath) -> bool:
    """Whether a file is a test, or says how tests are run."""
    return is_test(path) or bool(_RUNNER_SETTINGS.fullmatch(path.name))


def untracked(root: Path) -> set[Path]:
    """After the setup, this is what it made, such as node_modules."""
    names = git(root, "ls-files", "--others", "--directory", "-z").split("\0")
    return {root / name for name in names if name}


def put_tests(task: Task, root: Path, spared: Collection[Path]) -> None:
    """Makes the tests in a copy those of `check_commit`, whatever the agent changed or added."""
    with tempfile.TemporaryDirectory(dir=root.parent, ignore_cleanup_errors=True) as place:
        later = take_snapshot(replace(task, commit=task.check_commit), Path(place, "later")).root
        scripts = _scripts(task)
        for path in _files(later, ()):
            if not (decides_check(path) or path in scripts):
                (later / path).unlink()
        for folder, _, _ in os.walk(later, topdown=False):  # new folders are the agent's to make
            with suppress(OSError):
                Path(folder).rmdir()
        for path in filter(decides_check, _files(root, spared)):
            (root / path).unlink()
        copy_files(later, root)


def _scripts(task: Task) -> set[Path]:
    """The check's own program, such as ./check.sh, and what it hands to a shell."""
    line = task.check if isinstance(task.check, str) else " ".join(task.check)
    within = git(task.folder, "rev-parse", "--show-prefix")
    found = re.findall(r"(?:^|[;&|]|\b(?:ba)?sh(?: -c)? )\s*(?!(?:ba)?sh )([\w./-]+)", line)
    return {Path(within, name) for name in found}


def _files(root: Path, spared: Collection[Path]) -> list[Path]:
    """Links count as files, and are not followed."""
    found: list[Path] = []
    folders = [root]
    while folders:
        for path in folders.pop().iterdir():
            if path.name != ".git" and path not in spared:
                (folders if path.is_dir() and not path.is_symlink() else found).append(path)
    return [path.relative_to(root) for path in found]
