"""The tasks file: what each run does, where it starts, and how it is judged."""

import shlex
import sys
import tomllib
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from ...store.config.settings import Label
from ...store.config.sources import read_config_text
from ...store.errors import UserError
from .arms import BUILT_IN, Arm

EXAMPLE = Path(__file__).parent / "data" / "tasks.toml"
EXAMPLE_COMMANDS = {
    "claude": "claude -p {prompt} --permission-mode=acceptEdits '--allowedTools=Bash(python3 *)'",
    "codex": "codex exec --sandbox workspace-write {prompt}",
}
MAX_RUNS = 1000
_MAX_FILE_BYTES = 1 << 20
_PROMPT = "{prompt}"
_SHELL_OPERATORS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}


def _split(command: object) -> object:
    """No shell starts the agent, since thinwire has to see which client it is."""
    if not isinstance(command, str):
        return command
    words = shlex.split(command.replace("\\\n", " "))
    if found := _SHELL_OPERATORS.intersection(words):
        raise ValueError(f'no shell runs it, so "{min(found)}" has no effect; use a script')
    return words


def _passable(word: str) -> str:
    if "\0" in word:
        raise ValueError("a program cannot be given a NUL character")
    return word


def _new_names(arms: dict[str, Arm]) -> dict[str, Arm]:
    if taken := arms.keys() & BUILT_IN:
        raise ValueError(f"{min(taken)} is built in, so give your arm another name")
    return arms


_Word = Annotated[str, AfterValidator(_passable)]
_Words = Annotated[tuple[_Word, ...], Field(min_length=1)]
_Line = Annotated[_Word, Field(pattern=r"\S")]
Step = str | tuple[str, ...]  # a line for the shell, or a program and its arguments


class _Shared(BaseModel, frozen=True, extra="forbid"):
    """What a task states, or takes from the top of the file."""

    command: Annotated[_Words, BeforeValidator(_split)] | None = None
    prompt: _Word | None = None
    folder: _Word | None = None
    commit: _Line | None = None
    setup: _Line | _Words | None = None
    check: _Line | _Words | None = None
    check_files: _Word | None = None
    check_commit: _Line | None = None
    timeout_seconds: float = Field(default=900, gt=0, le=7 * 86400)


class _WrittenTask(_Shared, frozen=True):
    name: _Line = Field(max_length=80)


class _WrittenFile(_Shared, frozen=True):
    tasks: list[_WrittenTask] = Field(min_length=1)
    arms: Annotated[dict[Label, Arm], AfterValidator(_new_names)] = {}
    runs: int = Field(default=3, ge=1, le=MAX_RUNS)
    budget_usd: float = Field(default=10, gt=0)


@dataclass(frozen=True, slots=True)
class Task:
    name: str
    command: tuple[str, ...]
    folder: Path
    commit: str | None  # None starts from the folder as it is
    setup: Step | None
    check: Step
    check_files: Path | None
    timeout_seconds: float
    check_commit: str | None = None  # whose tests replace the copy's, just before the check


@dataclass(frozen=True, slots=True)
class TaskSet:
    path: Path
    tasks: tuple[Task, ...]
    arms: dict[str, Arm]
    runs: int
    budget_usd: float


def read_tasks(path: Path, command: str | None = None) -> TaskSet:
    """`command` takes the place of every task's own."""
    written = _read(path)
    try:
        chosen = _Shared.model_validate({"command": command}).command
    except ValidationError as error:
        raise UserError(f"--command: {_message(error.errors()[0]['msg'])}") from None
    tasks: dict[str, Task] = {}
    for own in written.tasks:
        stated = own.model_dump(exclude_unset=True) | ({"command": chosen} if chosen else {})
        try:
            if own.name in tasks:
                raise ValueError("another task has this name")
            tasks[own.name] = _task(own.name, written.model_copy(update=stated), path.resolve())
        except ValueError as error:
            raise UserError(f'{path}, task "{own.name}": {error}') from None
    return TaskSet(
        path.resolve(), tuple(tasks.values()), written.arms, written.runs, written.budget_usd
    )


def _read(path: Path) -> _WrittenFile:
    if not path.is_file():
        raise UserError(f"cannot read {path}: there is no such file")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise UserError(f"{path} is too large for a tasks file, which may have 1 MB")
    try:
        return _WrittenFile.model_validate(tomllib.loads(read_config_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from error
    except ValidationError as error:
        raise UserError(f"{path}: {_explain(error)}") from None


def _explain(error: ValidationError) -> str:
    """A misspelt key comes first, since it also makes the right one go missing."""
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    steps = problem["loc"][: 3 if problem["loc"][0] in ("tasks", "arms") else 1]
    where = ", ".join(f"number {step + 1}" if isinstance(step, int) else step for step in steps)
    if problem["type"] == "extra_forbidden":
        if steps[-1] in _WrittenFile.model_fields:
            return f"{where}: it belongs at the top of the file, before any heading"
        keys = [*_WrittenFile.model_fields, *_WrittenTask.model_fields, *Arm.model_fields]
        close = get_close_matches(str(steps[-1]), set(keys) - {steps[-1]}, n=1)
        return f"{where}: unknown key" + (f'. Did you mean "{close[0]}"?' if close else "")
    if problem["type"] == "string_pattern_mismatch":
        is_name = problem["loc"][-1] == "[key]"
        return f"{where}: " + ("use letters, digits and _ . - only" if is_name else "it is empty")
    if steps == ("tasks",):
        return "list each task under a heading [[tasks]]"
    return f"{where}: {_message(problem['msg'])}"


def _message(text: str) -> str:
    return text.removeprefix("Value error, ")


def _task(name: str, stated: _Shared, path: Path) -> Task:
    if stated.command is None:
        raise ValueError('it needs a command, such as "claude -p {prompt}"')
    if stated.check is None:
        raise ValueError("it needs a check, whose exit status says whether it was solved")
    if stated.folder is None and stated.commit is None:
        raise ValueError("it needs a folder or a commit to start from")
    if stated.check_commit and stated.commit is None:
        raise ValueError("check_commit needs a commit to start from")
    if any(_PROMPT in word for word in stated.command) != (stated.prompt is not None):
        raise ValueError(f"a prompt and {_PROMPT} in the command go together, and one is missing")

    def fill(word: str) -> str:
        word = word.replace("{python}", sys.executable).replace("{here}", str(path.parent))
        return word.replace(_PROMPT, stated.prompt or "")

    def step(written: Step) -> Step:
        if isinstance(written, tuple):
            return tuple(map(fill, written))
        if found := [name for name in ("{python}", "{here}", _PROMPT) if name in written]:
            raise ValueError(f"{found[0]} is not filled in for a shell; write a list of words")
        return written

    def folder(key: str, written: str) -> Path:
        if not (found := (path.parent / Path(written).expanduser()).resolve()).is_dir():
            raise ValueError(f"its {key} {found} is not a folder")
        return found

    return Task(
        name,
        tuple(map(fill, stated.command)),
        folder("folder", stated.folder or "."),
        stated.commit,
        step(stated.setup) if stated.setup else None,
        step(stated.check),
        folder("check_files", stated.check_files) if stated.check_files else None,
        stated.timeout_seconds,
        stated.check_commit,
    )
