"""What a tool call is for, judged from its name and arguments."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase

from ..lazy import cached_property
from .commands import (
    Origin,
    Step,
    builds,
    lists_paths,
    names_file,
    origin_of,
    runs_tests,
    searches,
    selects_lines,
    steps_of,
)


class Role(StrEnum):
    READ = "read"
    SEARCH = "search"
    SHELL = "shell"
    WEB = "web"
    EDIT = "edit"
    REPORT = "report"  # a sub-agent's answer, a loaded skill, or the user's own reply
    PASTED = "pasted"  # no tool: the user handed over some program's output
    OTHER = "other"


_NAMES = {
    Role.READ: "read read_file read_many_files view view_file open_file notebookread",
    Role.SEARCH: (
        "grep glob ls list list_dir list_directory list_files grep_search grep_files find_file"
        " file_search search_dir search_file search_files search_file_content"
    ),
    Role.SHELL: (
        "bash bashoutput powershell shell shell_command local_shell exec exec_command write_stdin"
        " run_shell_command run_command run_terminal_cmd execute_bash execute_command terminal"
    ),
    Role.WEB: "webfetch web_fetch fetch websearch web_search google_web_search",
    Role.EDIT: (
        "edit multiedit notebookedit write write_file edit_file create_file replace patch"
        " apply_patch str_replace_editor str_replace_based_edit_tool"
    ),
    Role.REPORT: (
        "task taskoutput agent spawn_agent wait_agent skill activate_skill toolsearch tool_search"
        " askuserquestion ask_user question request_user_input enterplanmode exitplanmode"
    ),
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_SUBJECTS = ("command", "cmd", "pattern", "file_path", "filePath", "path", "url", "query")
_RANGES = ("offset", "limit", "view_range", "start_line", "end_line")
_LABEL_LENGTH = 80
_COMMAND_LENGTH = 20_000

_COMMAND_KEY = re.compile(r"(?:shell_?|bash_?)?(?:commands?|cmd)(?:_?line)?|script", re.IGNORECASE)
_PATH_KEY = re.compile(r"path|file", re.IGNORECASE)
# Arguments that say why or how a command runs, and not what it does.
_EXPLAINS = re.compile(r"descr|explan|justif|reason|timeout", re.IGNORECASE)
_INCIDENTAL_KEY = re.compile(rf"{_EXPLAINS.pattern}|cwd|dir(?:ectory)?$", re.IGNORECASE)
_NUMBERS_LINES = re.compile(r"\bnl\b|\bcat -[a-z]{0,4}n|\bNR\b")
_SOUNDS_LIKE_SOURCE = re.compile(
    r"read|view|file|content|diff|patch|source|snippet|symbol|blob|raw|download|code|script|python"
)
_ARGUMENTS_READ = 200


def role_of(tool: str) -> Role:
    return _ROLES.get(tool.lower(), Role.OTHER)


def holds_command(argument: str) -> bool:
    return _COMMAND_KEY.fullmatch(argument) is not None


@dataclass(frozen=True, slots=True)
class OwnTools:
    """The names, or shell-style patterns, under which a user has declared an agent's tools."""

    shell: frozenset[str] = frozenset()
    read: frozenset[str] = frozenset()

    def role_of(self, tool: str) -> Role | None:
        for role, patterns in ((Role.SHELL, self.shell), (Role.READ, self.read)):
            if any(fnmatchcase(tool, pattern) for pattern in patterns):
                return role
        return None


@dataclass(frozen=True, eq=False)
class Call:
    """A tool call. Free-form input, such as a script or a patch, is the argument `input`."""

    id: str
    name: str
    arguments: Mapping[str, object] = field(default_factory=dict)
    declared: Role | None = None  # by the user's settings

    @cached_property
    def role(self) -> Role:
        role = self.declared or role_of(self.name)
        if role in (Role.EDIT, Role.OTHER) and self.arguments.get("command") == "view":
            return Role.READ
        if role is Role.OTHER and _strings(self._values(holds_command)):
            return Role.SHELL
        return role

    @cached_property
    def command(self) -> str:
        """The command line or script of a shell call."""
        if self.role is not Role.SHELL:
            return ""
        words = _strings(self._values(holds_command)) or _strings([self.arguments.get("input")])
        if words:
            words += _strings([self.arguments.get("args")])
        elif self.declared:
            words = _strings(self._values(lambda key: not _INCIDENTAL_KEY.search(key)))
        return ("\n" if "commands" in self.arguments else " ").join(words)[:_COMMAND_LENGTH]

    @cached_property
    def path(self) -> str:
        values = [self.arguments.get(key) for key in ("file_path", "filePath", "path")]
        if self.declared is Role.READ:
            values += [
                *self._values(_PATH_KEY.search),
                *filter(names_file, self.texts),
                *self.texts,
            ]
        return next((value for value in values if isinstance(value, str)), "")

    @cached_property
    def origin(self) -> Origin:
        """Where the output's text comes from, as far as the call can tell."""
        match self.role:
            case Role.SHELL:
                line = self._typed
                return origin_of(line, self._steps) if len(line) < _COMMAND_LENGTH else Origin.FILE
            case Role.SEARCH:
                return Origin.MATCHES if self.searches else Origin.REPORT
            case Role.PASTED:
                return Origin.REPORT
            case Role.READ | Role.EDIT:
                return Origin.FILE
        asks_for_file = (
            _SOUNDS_LIKE_SOURCE.search(self.name.lower())
            or any(self._values(_PATH_KEY.search))
            or any(names_file(text[: _LABEL_LENGTH * 4]) for text in _strings([self.arguments]))
        )
        return Origin.FILE if asks_for_file and self.role is Role.OTHER else Origin.UNKNOWN

    @property
    def prints_source(self) -> bool:
        """Whether the output may hold a file's text, which an agent quotes in its edits."""
        return self.origin is Origin.FILE

    @property
    def is_left_alone(self) -> bool:
        """Whether the output is a file's text or someone's writing, which no fold may alter."""
        return self.prints_source or self.role in (Role.REPORT, Role.WEB)

    @property
    def answers_in_json(self) -> bool:
        """Whether JSON in the output is data that was made for this call, and not a file."""
        if self.role is Role.OTHER:
            return not self.prints_source
        return self.origin is Origin.REPORT

    @cached_property
    def searches(self) -> bool:
        """Whether the output holds lines that were found in files."""
        if self.role is Role.SEARCH:
            wants_lines = self.arguments.get("output_mode") != "files_with_matches"
            return wants_lines and ("grep" in self.name.lower() or "search" in self.name.lower())
        return any(map(searches, self._steps))

    @cached_property
    def lists_paths(self) -> bool:
        return self.role is Role.SEARCH or any(map(lists_paths, self._steps))

    @cached_property
    def runs_tests(self) -> bool:
        return any(map(runs_tests, self._steps))

    @cached_property
    def builds(self) -> bool:
        return any(map(builds, self._steps))

    @cached_property
    def selects_lines(self) -> bool:
        """Whether a filter chose the lines of the output, which makes each of them the answer."""
        return any(map(selects_lines, self._steps))

    @cached_property
    def takes_an_end(self) -> bool:
        return any(step.program in ("head", "tail") for step in self._steps)

    @cached_property
    def may_number_lines(self) -> bool:
        """False where numbers that open a line may be the file's own text."""
        if self.role is Role.OTHER and self.name:
            return "read" in self.name.lower() or "view" in self.name.lower()
        return self.role is not Role.SHELL or bool(_NUMBERS_LINES.search(self.command))

    @cached_property
    def texts(self) -> tuple[str, ...]:
        return tuple(value for value in self.arguments.values() if isinstance(value, str))

    @cached_property
    def purpose(self) -> tuple[str, str]:
        """Equal for two calls that ask for the same thing."""
        if self.command and role_of(self.name) is Role.SHELL:
            return self.name, self.command
        # Of an unfamiliar shell, another argument may say on which machine the command runs.
        items = self.arguments.items()
        asked = (item for item in items if not (self.command and _EXPLAINS.search(item[0])))
        return self.name, repr(sorted(asked))

    @cached_property
    def label(self) -> str:
        """The call as a reader would point at it, such as `Read src/app.py`."""
        if self.command:
            words = self.command
        else:
            keys = (key for key in _SUBJECTS if isinstance(self.arguments.get(key), str))
            subject = " ".join(str(self.arguments[key]) for key in keys)
            ranges = (f"{key}={self.arguments[key]}" for key in _RANGES if key in self.arguments)
            others = (f"{key}={value}" for key, value in self.arguments.items())
            details = " ".join([subject, *ranges] if subject else others)
            words = f"{self.name} {details}"
        words = " ".join(words[:_COMMAND_LENGTH].split())
        if len(words) <= _LABEL_LENGTH:
            return words
        half = _LABEL_LENGTH // 2
        return f"{words[:half]}…{words[-half:]}"

    @property
    def _typed(self) -> str:
        """The command, or what the call types into a shell that is already open."""
        keys = _strings([self.arguments.get("chars")]) if self.role is Role.SHELL else []
        return self.command or "".join(keys)[:_COMMAND_LENGTH]

    @cached_property
    def _steps(self) -> list[Step]:
        return steps_of(self._typed)

    def _values(self, chosen: Callable[[str], object]) -> list[object]:
        return [value for key, value in self.arguments.items() if chosen(key)]


def _strings(values: Iterable[object]) -> list[str]:
    """The texts among these values, and in their lists and objects, in order."""
    found: list[str] = []
    waiting = list(values)[::-1]
    while waiting and len(found) < _ARGUMENTS_READ:
        value = waiting.pop()
        if isinstance(value, Mapping):
            waiting += reversed(list(value.values()))
        elif isinstance(value, list):
            waiting += reversed(value)
        elif isinstance(value, str) and value:
            found.append(value)
    return found
