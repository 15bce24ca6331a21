"""Fresh copies of a task's starting point. Nothing in one leads back to the user's checkout."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...store.errors import UserError
from .tasks import Task

# Set under a git hook, these would point every git command at the user's own repository.
_GIT_PLACES = (
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY",
)  # fmt: skip
_GIT_OPTIONS = (
    f"core.hooksPath={os.devnull}", "commit.gpgSign=false", "maintenance.auto=false",
    "core.fsmonitor=false", "user.name=thinwire", "user.email=trial@thinwire.invalid",
)  # fmt: skip

# The files of a Python environment that hold absolute paths: editable installs, and its programs.
_INSTALLS = [
    f"{packages}/site-packages/{name}"
    for packages in ("lib/*", "Lib")
    for name in ("*.pth", "*.egg-link", "__editable__*.py", "_editable_*.py")
]
_PROGRAMS = ["bin/*", "Scripts/*"]

_MAX_LINKED_BYTES = 1 << 30
_BYTES_PER_FILE = 4096  # so that very many small files count too


class Snapshot(NamedTuple):
    root: Path  # a repository with one commit
    within: Path  # the task's folder in it
    outward: dict[Path, Path]  # links that led out, and what was copied in their place

    @property
    def folder(self) -> Path:
        return self.root / self.within


def environment() -> dict[str, str]:
    return {k: value for k, value in os.environ.items() if k not in (*_GIT_PLACES, "OLDPWD")}


def refuse_editable_install(task: Task) -> None:
    """Tests would import the user's checkout, so no change by the agent would count."""
    checkout = Path(
        git(task.folder, "rev-parse", "--show-toplevel") if task.commit else task.folder
    )
    steps = (step for step in (task.command, task.setup, task.check) if step)
    words = (word for step in steps for word in (step.split() if isinstance(step, str) else step))
    programs = filter(None, (*map(shutil.which, ("python", "python3")), *words))
    for prefix in {Path(word).parent.parent for word in programs if shutil.which(word)}:
        for path in _matching(prefix, _INSTALLS) if prefix.is_absolute() else ():
            if _mention_of(checkout).search(path.read_bytes()):
                raise UserError(
                    f"the Python environment {prefix} has an editable install of {checkout}, so"
                    " runs would use your checkout and not their copy. Deactivate it, and name"
                    " one in the copy, as in .venv/bin/pytest. The setup can make it."
                )


def _matching(prefix: Path, patterns: list[str]) -> list[Path]:
    found = (path for pattern in patterns for path in prefix.glob(pattern))
    return [path for path in found if path.is_file() and not path.is_symlink()]


def _mention_of(folder: Path) -> re.Pattern[bytes]:
    return re.compile(re.escape(os.fsencode(folder)) + rb"(?![\w.-])")


def resolve_commit(task: Task, commit: str) -> str:
    try:
        name = f"{commit}^{{commit}}"
        return git(task.folder, "rev-parse", "--verify", "--end-of-options", name)
    except UserError as error:
        raise UserError(
            f'task "{task.name}": cannot find the commit "{commit}" in {task.folder}: {error}'
        ) from error


def take_snapshot(task: Task, target: Path) -> Snapshot:
    """Makes `target` a repository with one commit."""
    if task.commit is None:
        outward = copy_files(task.folder, target)
        if shutil.which("git"):  # Codex asks for a repository, and agents lean on `git diff`
            git(target, "init", "--quiet")
            git(target, "add", "--all")
            git(target, "commit", "--quiet", "--allow-empty", "--message=Start")
        return Snapshot(target, Path(), outward)
    # A clone would bring a remote to push to, and the later commits that hold the solution.
    source = git(task.folder, "rev-parse", "--path-format=absolute", "--git-common-dir")
    target.mkdir()
    git(target, "init", "--quiet")
    git(target, "fetch", "--quiet", "--depth=1", "--no-write-fetch-head", source, task.commit)
    git(target, "checkout", "--quiet", "-B", "main", task.commit)
    within = Path(git(task.folder, "rev-parse", "--show-prefix"))
    if not (target / within).is_dir():
        raise UserError(f'task "{task.name}": its commit has no folder {within}')
    checkout = Path(git(task.folder, "rev-parse", "--show-toplevel")).resolve()
    return Snapshot(target, within, _contain_links(target, checkout))


def copy_files(source: Path, target: Path, with_git: bool = False) -> dict[Path, Path]:
    """Replaces what `target` has under the same names, and never writes through a link.

    A link out of `source` becomes a copy of what it leads to. Returns those links and their ends.
    A virtual environment is pointed at the copy.
    """
    copier = _Copier(target, {source.resolve(): target}, with_git)
    copier.run(source, target)
    for prefix in copier.environments:
        for path in _matching(prefix, _INSTALLS + _PROGRAMS):
            if b"\0" not in (text := path.read_bytes()):
                moved = os.fsencode(target).join(_mention_of(source.resolve()).split(text))
                if moved != text:
                    path.chmod(path.stat().st_mode | 0o200)
                    path.write_bytes(moved)
    return copier.outward


def _contain_links(repository: Path, checkout: Path) -> dict[Path, Path]:
    """The same for the links of a commit, which mean what they would mean in the checkout."""
    copier, is_changed = _Copier(repository, {checkout: repository}), False
    for entry in git(repository, "ls-files", "--stage", "-z").split("\0"):
        name = entry.partition("\t")[2]
        if entry.startswith("120000") and (link := repository / name).is_symlink():
            end = Path(os.path.normpath((checkout / name).parent / link.readlink()))
            if link.readlink().is_absolute() or not end.is_relative_to(checkout):
                link.unlink()
                copier.run(checkout / name, link, end=Path(os.path.realpath(end)))
                is_changed = True
    if is_changed:  # or `git checkout` would bring the links back
        git(repository, "add", "--all")
        git(repository, "commit", "--quiet", "--amend", "--allow-empty", "--no-edit")
    return copier.outward


@dataclass(slots=True)
class _Copier:
    root: Path  # of the copy
    places: dict[Path, Path]  # where each folder or file that links may point into is copied to
    with_git: bool = False  # a `.git` file points at a repository elsewhere
    outward: dict[Path, Path] = field(default_factory=dict)
    environments: list[Path] = field(default_factory=list)  # the virtual ones, in the copy
    linked_bytes: int = 0

    def run(self, source: Path, target: Path, end: Path | None = None) -> None:
        """With `end`, `source` is taken for a link to that."""
        try:
            if end:
                self._link(source, end, target)
            else:
                self._copy(source, target)
        except OSError as error:
            raise UserError(f"cannot copy {error.filename or source}: {error.strerror}") from error

    def _copy(self, source: Path, target: Path, link: Path | None = None) -> None:
        """`link` is the outward link through which `source` was reached."""
        is_folder = source.is_dir() and not source.is_symlink()
        if target.is_symlink() or target.is_file():
            target.unlink()
        elif target.is_dir() and not is_folder:
            shutil.rmtree(target)
        if link:
            self._count(link, source)
        if source.is_symlink():
            self._link(source, Path(os.path.realpath(source)), target)
        elif is_folder:
            target.mkdir(exist_ok=True)
            for child in list(source.iterdir()):
                is_own_copy = self.root.parent.is_relative_to(child)
                if (self.with_git or child.name != ".git") and not is_own_copy:
                    self._copy(child, target / child.name, link)
        elif source.is_file():  # a socket or a pipe can't be copied
            shutil.copy2(source, target)
            if source.name == "pyvenv.cfg":
                self.environments.append(target.parent)

    def _link(self, link: Path, end: Path, target: Path) -> None:
        if known := next((old for old in self.places if end.is_relative_to(old)), None):
            inside = self.places[known] / end.relative_to(known)
            target.symlink_to(os.path.relpath(inside, target.parent))
        elif end == Path(os.devnull) or _is_interpreter(link):
            target.symlink_to(end)
        else:
            self.outward[link], self.places[end] = end, target
            self._copy(end, target, link)

    def _count(self, link: Path, source: Path) -> None:
        self.linked_bytes += _BYTES_PER_FILE + (source.lstat().st_size if source.is_file() else 0)
        if self.linked_bytes > _MAX_LINKED_BYTES:
            raise UserError(
                f"the link {link} leads out of the task's folder, to more than"
                f" {_MAX_LINKED_BYTES >> 30} GB, which is too much to copy for each run."
                " Remove it. If runs may share what it leads to, make it in the task's setup."
            )


def _is_interpreter(link: Path) -> bool:
    """That of a virtual environment, which finds its library by where the link leads."""
    return link.name.startswith(("python", "pypy")) and (link.parents[1] / "pyvenv.cfg").exists()


def git(folder: Path, *words: str) -> str:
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
