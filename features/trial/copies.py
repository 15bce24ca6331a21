"""Fresh copies of a task's starting point. Nothing in one leads back to the user's checkout."""

import os
import shutil
import subprocess
from pathlib import Path

from ...gateway.errors import UserError
from .tasks import Task

# Set under a git hook, these would point every git command at the user's own repository.
_GIT_PLACES = (
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY",
)  # fmt: skip
_GIT_OPTIONS = (
    f"core.hooksPath={os.devnull}", "commit.gpgSign=false", "maintenance.auto=false",
    "core.fsmonitor=false", "user.name=thinwire", "user.email=trial@thinwire.invalid",
)  # fmt: skip


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _GIT_PLACES}


def resolve_commit(task: Task) -> str:
    try:
        name = f"{task.commit}^{{commit}}"
        return _git(task.folder, "rev-parse", "--verify", "--end-of-options", name)
    except UserError as error:
        raise UserError(
            f'task "{task.name}": cannot find the commit "{task.commit}" in {task.folder}: {error}'
        ) from error


def take_snapshot(task: Task, target: Path) -> Path:
    """Makes `target` a repository with one commit. Returns the task's folder, relative to it."""
    if task.commit is None:
        copy_files(task.folder, target)
        if shutil.which("git"):  # Codex asks for a repository, and agents lean on `git diff`
            _git(target, "init", "--quiet")
            _git(target, "add", "--all")
            _git(target, "commit", "--quiet", "--allow-empty", "--message=Start")
        return Path()
    # A clone would bring a remote to push to, and the later commits that hold the solution.
    source = _git(task.folder, "rev-parse", "--path-format=absolute", "--git-common-dir")
    target.mkdir()
    _git(target, "init", "--quiet")
    _git(target, "fetch", "--quiet", "--depth=1", "--no-write-fetch-head", source, task.commit)
    _git(target, "checkout", "--quiet", "-B", "main", task.commit)
    within = Path(_git(task.folder, "rev-parse", "--show-prefix"))
    if not (target / within).is_dir():
        raise UserError(f'task "{task.name}": its commit has no folder {within}')
    return within


def copy_files(source: Path, target: Path, with_git: bool = False) -> None:
    """Replaces what `target` has under the same names, and never writes through a link."""
    try:
        _copy(source, target, source.resolve(), target, with_git)
    except OSError as error:
        raise UserError(f"cannot copy {error.filename or source}: {error.strerror}") from error


def _copy(source: Path, target: Path, old_root: Path, new_root: Path, with_git: bool) -> None:
    is_folder = source.is_dir() and not source.is_symlink()
    if target.is_symlink() or target.is_file():
        target.unlink()
    elif target.is_dir() and not is_folder:
        shutil.rmtree(target)
    if source.is_symlink():
        end, link = Path(os.path.realpath(source)), source.readlink()
        if end.is_relative_to(old_root):
            link = Path(os.path.relpath(new_root / end.relative_to(old_root), target.parent))
        target.symlink_to(link)
    elif is_folder:
        target.mkdir(exist_ok=True)
        for child in list(source.iterdir()):
            is_own_copy = new_root.parent.is_relative_to(child)
            if (with_git or child.name != ".git") and not is_own_copy:
                _copy(child, target / child.name, old_root, new_root, with_git)
    elif source.is_file():  # a socket or a pipe can't be copied
        shutil.copy2(source, target)


def _git(folder: Path, *words: str) -> str:
    options = (word for option in _GIT_OPTIONS for word in ("-c", option))
    try:
        done = subprocess.run(
            ["git", *options, "-C", folder, *words],
            env=environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise UserError(f"cannot run git: {error.strerror}") from error
    if done.returncode:
        raise UserError(f"git {words[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).rstrip("\r\n")
