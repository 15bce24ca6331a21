"""Draft a tasks file from a repository's commits that changed both code and tests."""

import json
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...store.errors import UserError
from .attempt import CANNOT_RUN, Halt, Steps
from .conduct import halting_on_signals
from .copies import git, refuse_editable_install
from .hidden_tests import decides_check, is_named_as_test, is_test
from .tasks import Step, read_tasks
from .workspace import Workspace, open_workspace

RECENT_COMMITS = 200
_TESTS = "{tests}"
_PROSE = (".md", ".rst")
_MAX_MESSAGE = 20_000  # characters, since the prompt has to fit in a command line
_PLAIN_WORDS = re.compile(r"[\w./{}-]+( [\w./{}:=,@+-]+)*")

Keys = dict[str, Step | None]


@dataclass(frozen=True, slots=True)
class Draft:
    folder: Path  # in the user's repository, which is only read
    test_command: str
    setup: str | None
    agent: str | None

    async def write(self, path: Path, wanted: int, say: Callable[[str], None]) -> int:
        """Returns the number of tasks. After an interruption, those found so far are written."""
        if path.exists() or not path.parent.is_dir():
            raise UserError(f"cannot draft {path}: name a new file in a folder that exists")
        if not self.test_command.strip():
            raise UserError(f'--draft needs your test command, such as "pytest {_TESTS}"')
        top = _toml({"command": self._command, "folder": str(self.folder), "setup": self.setup})
        kept: list[str] = []
        halt = Halt()
        with open_workspace() as workspace, halting_on_signals(halt):
            for subject, keys in self._candidates():
                table = f"\n[[tasks]]\n{_toml(keys)}"
                flaw = await _flaw(top + table, workspace, halt)
                if halt.reason:
                    break
                say(f"{keys['name']} {subject[:60]}: {f'left out, as {flaw}' if flaw else 'kept'}")
                kept += [] if flaw else [table]
                if len(kept) == wanted:
                    break
        if not kept:
            raise UserError(
                f"no task was drafted. It takes one of the last {RECENT_COMMITS} commits that"
                " changed both code and tests, with a check that fails before it and passes after."
                " Tests run in a fresh copy, so install what they need with --setup."
            )
        try:
            path.write_text(top + "".join(kept), encoding="utf-8")
        except OSError as error:
            raise UserError(f"cannot write {path}: {error.strerror}") from error
        return len(kept)

    @property
    def _command(self) -> str:
        allowed = shlex.quote(f"--allowedTools=Bash({self.test_command.split()[0]} *)")
        return self.agent or f"claude -p {{prompt}} --permission-mode=acceptEdits {allowed}"

    def _candidates(self) -> Iterator[tuple[str, Keys]]:
        """Each commit's subject and task, the newest first."""
        recent = ("--min-parents=1", "--max-parents=1", f"--max-count={RECENT_COMMITS}")
        for line in git(self.folder, "rev-list", "--parents", *recent, "HEAD", "--").splitlines():
            commit, parent = line.split()
            changed = self._changed(commit)
            tests = [path for path in self._changed(commit, "--diff-filter=d") if is_test(path)]
            if not tests or all(decides_check(path) or path.suffix in _PROSE for path in changed):
                continue
            show = ("show", "--no-patch", "--no-show-signature", "--encoding=UTF-8", "--format=%B")
            message = git(self.folder, *show, commit, "--").strip()
            if 0 < len(message) <= _MAX_MESSAGE:
                keys: Keys = {
                    "name": commit[:10],
                    "commit": parent,
                    # The opening also keeps a message that starts with "-" from being an option.
                    "prompt": f"Make the change that this commit message describes.\n\n{message}",
                    "check": self._check(list(filter(is_named_as_test, tests)) or tests),
                    "check_commit": commit,
                }
                yield message.splitlines()[0], keys

    def _changed(self, commit: str, *options: str) -> list[Path]:
        listing = ("diff-tree", "-r", "-z", "--name-only", "--no-commit-id", "--relative")
        names = git(self.folder, *listing, *options, commit, "--").split("\0")
        return [Path(name) for name in names if name]

    def _check(self, tests: list[Path]) -> Step:
        """Paths are always arguments, so no shell reads them as code."""
        line = self.test_command.strip()
        if _TESTS not in line:
            return line
        paths = [f"./{path.as_posix()}" for path in tests]
        if _PLAIN_WORDS.fullmatch(line) and _TESTS in (words := line.split()):
            return tuple(part for word in words for part in (paths if word == _TESTS else [word]))
        return ("sh", "-c", re.sub(r"""(["']?)\{tests}\1""", '"$@"', line), "sh", *paths)


async def _flaw(text: str, workspace: Workspace, halt: Halt) -> str | None:
    """Why the one task in this file would not do. It is read and checked as a trial would."""
    path = workspace.folder / "draft.toml"
    try:
        path.write_text(text, encoding="utf-8")
    except UnicodeEncodeError:
        return "its message or a path is not UTF-8"
    (task,) = read_tasks(path).tasks
    refuse_editable_install(task)
    try:
        for when, commit in (("after", task.check_commit), ("before", task.commit)):
            async with workspace.copy_of(task, commit=commit) as copy:
                steps = Steps(task, workspace, workspace.folder, halt)
                await steps.set_up(copy)
                status = await steps.check(copy)
            if status is None:
                return f"its check timed out {when} the change"
            if when == "after" and status:
                verb = "cannot run" if status in CANNOT_RUN else "fails after the change"
                return f"its check {verb}: {steps.last_line('check.log')}"
    except UserError as error:  # an old commit may lack the folder, or need another setup
        return str(error).partition("\nIts output is in")[0]
    return None if status else "its check passes before the change"


def _toml(keys: Keys) -> str:
    """JSON's strings and lists are TOML's too, but for one character."""
    lines = (f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in keys.items() if v)
    return "".join(lines).replace("\x7f", "\\u007f")
