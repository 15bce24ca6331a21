"""What a tool call is for, judged from its name and arguments."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property


class Role(StrEnum):
    READ = "read"
    SEARCH = "search"
    SHELL = "shell"
    WEB = "web"
    EDIT = "edit"
    REPORT = "report"  # a sub-agent's answer, a loaded skill, or the user's own reply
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

# A program counts where it starts a pipeline: `pytest | head` prints a log, not a file.
_STARTS = r"(?:^|[;\n(\"'`]|(?<!\|)&|\|\||\\n|\b(?:do|then|xargs|rtk)\b|-exec|-l?c)[ \t]{0,16}"
# Or where another runs it, as `sudo`, `ssh` and `docker exec` do, if its name is no plain word.
_IS_RUN = r"(?:(?<=[^|&\s] )|bin/)(?:cat|sed|nl|(?:head|tail)(?= -))"
_PRINTS_FILE = re.compile(
    rf"(?:{_STARTS}(?:cat|bat|sed|head|tail|nl|awk|less|more|read|type|Get-Content)|{_IS_RUN})"
    r"[ \t](?![ \t]{0,4}(?:<<|>))"
    r"(?![^\n;&|]{0,200}\.(?:log|out|output)\b(?![/(-]|\.[A-Za-z]))"
)
_PRINTS_DIFF = re.compile(
    r"\b(?:git|gh|hg|jj|svn)\b[^\n;&|]{0,200}\s(?:diff|show|blame|cat-file|-p|--patch)\b"
    rf"|{_STARTS}diff\s"
)
_LISTS = re.compile(r"\b(?:[ef]?grep|rg|ag|find|fd|ls|tree)\b(?!/|\.(?!exe))|--name-only")
_ASKS_FOR_COLOUR = re.compile(r"--color\b|\bcolor(?:\.\w{1,20})?=|\bcolordiff\b")
_NUMBERS_LINES = re.compile(r"\bnl\b|\bcat -[a-z]{0,4}n|\bNR\b")
_SOUNDS_LIKE_SOURCE = re.compile(r"read|view|file|content|diff|patch|source|snippet|symbol")


def role_of(tool: str) -> Role:
    return _ROLES.get(tool.lower(), Role.OTHER)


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
        if role is Role.EDIT and self.arguments.get("command") == "view":
            return Role.READ
        return role

    @cached_property
    def command(self) -> str:
        """The command line or script of a shell call."""
        if self.role is not Role.SHELL:
            return ""
        values = (self.arguments.get(key) for key in ("command", "cmd", "commands", "input"))
        value = next(filter(None, values), "")
        text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        return text[:_COMMAND_LENGTH]

    @cached_property
    def path(self) -> str:
        values = (self.arguments.get(key) for key in ("file_path", "filePath", "path"))
        return next((value for value in values if isinstance(value, str)), "")

    @cached_property
    def prints_source(self) -> bool:
        """Whether the output may hold a file's text, which an agent quotes in its edits."""
        if self.role is Role.SHELL:
            return bool(_PRINTS_FILE.search(self.command) or _PRINTS_DIFF.search(self.command))
        if self.role is Role.OTHER:
            return bool(_SOUNDS_LIKE_SOURCE.search(self.name.lower()))
        return self.role in (Role.READ, Role.EDIT)

    @cached_property
    def lists_paths(self) -> bool:
        return self.role is Role.SEARCH or bool(_LISTS.search(self.command))

    @cached_property
    def asks_for_colour(self) -> bool:
        return bool(_ASKS_FOR_COLOUR.search(self.command))

    @cached_property
    def may_number_lines(self) -> bool:
        """False where numbers that open a line must be the file's own text."""
        if self.role is Role.SHELL and self.prints_source:
            return bool(_NUMBERS_LINES.search(self.command))
        return True

    @cached_property
    def texts(self) -> tuple[str, ...]:
        return tuple(value for value in self.arguments.values() if isinstance(value, str))

    @cached_property
    def purpose(self) -> tuple[str, str]:
        """Equal for two calls that ask for the same thing."""
        return self.name, self.command or repr(sorted(self.arguments.items()))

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
