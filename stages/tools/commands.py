"""Where the text that a command line prints comes from: a file, or the program itself.

There are too many ways to print a file to list them. So a command counts as a program's own
report only if every program in it is known to give one. An unknown program that is handed a
file's name may print that file.
"""

import json
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple


class Origin(IntEnum):
    """In rising order of care. A command with several parts has the highest of theirs."""

    REPORT = 0  # a program's own words: a build, a listing, an answer from a service
    UNKNOWN = 1  # only the text itself can show that it is no file's
    MATCHES = 2  # single lines of files, as a search prints them
    FILE = 3


class Step(NamedTuple):
    """One program of a command line."""

    program: str  # in lower case, without its folder
    words: list[str]  # without their quotes
    is_piped: bool
    reads_input: bool  # as in `< notes.txt`


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READERS = _names(
    "cat bat batcat tac nl head tail sed awk gawk less more type read get-content gc zcat bzcat"
    " xzcat diff colordiff wdiff dwdiff difft delta jq yq dd base64 xxd strings iconv gunzip"
)
_GREPS = _names("grep egrep fgrep rg ag ack findstr")
_ONLY_NAMES = re.compile(r"--files(?:-with-matches)?|-[a-zA-Z]{0,4}l[a-zA-Z]{0,4}")
_LISTERS = _names("find fd ls tree du dir get-childitem gci locate")
_FILTERS = _names("cat head tail sed awk jq sort uniq wc cut tr column nl less more select-object")
# These are given the names of files, and don't print them.
_WORKERS = _LISTERS | _names(
    "make ninja cmake ctest gcc g++ clang cc rustc cargo go javac mvn mvnw gradle gradlew dotnet"
    " npm pnpm yarn bun tsc eslint biome jest vitest mocha playwright pytest unittest tox mypy"
    " ruff pylint pip uv mise just rake rspec phpunit golangci-lint wc stat cd pwd"
    " mkdir rm mv touch chmod sleep export set true false test [ [[ which date for done fi }"
)
_TEST_RUNNERS = _names(
    "pytest unittest tox nox jest vitest mocha ava bats ctest prove rspec phpunit"
)
_TEST_TASK = re.compile(r"(?:--)?(?:next)?tests?(?::.*)?")
_BUILDERS = _names("make ninja cmake cargo go mvn mvnw gradle gradlew dotnet just rake")
_TASK_RUNNERS = _BUILDERS | _names("npm pnpm yarn bun node deno playwright meson swift mix mise")
_SELECTORS = _GREPS | _names("awk gawk sed jq select-string sls")
_CLIENTS = _names("gh glab curl kubectl docker aws az gcloud terraform journalctl")
_INTERPRETERS = re.compile(r"python[\d.]*|py|node|deno|bun|tsx|ruby|perl|php|lua|rscript")
_SHELLS = _names("sh bash zsh dash fish pwsh powershell cmd")
_SHELL_OPTION = re.compile(r"-\w+|/[cC]")
_LAUNCHERS = _names("uv poetry pipenv pdm")
_RUNS_ANOTHER = re.compile(r"-{0,2}exec(?:dir)?|dlx|(?:show|print|dump|get|expand)(?:[:_-].*)?")
_SCRIPT = re.compile(r".*\.(?:py|[cm]?[jt]sx?|rb|pl|php|lua|r|go|sh|ps1)", re.IGNORECASE)
_VARIABLE = re.compile(r"\$\{?\w+\}?")
_KNOWN_SCRIPT = re.compile(r"\b(?:build|test|lint|check|typecheck|fmt|format)\b(?![./])")
_INLINE_CODE = re.compile(r"-\w{0,3}[ceEpr]|--eval|eval|-|<<")
_WRAPPER = re.compile(
    r"\w+=.*|-.*|\d+[smh]?|[{!]|sudo|env|time|timeout|nice|nohup|command|exec|xargs|rtk|npx|bunx"
    r"|uvx|if|then|elif|else|while|until|do",
    re.DOTALL,
)
_GIT_PRINTS_FILES = re.compile(
    r"diff\S*|\S+-diff|show|blame|annotate|cat|cat-file|archive|format-patch|config|-[pu]|-[LU].*"
    r"|--patch\S*|--(?:word-diff|color-words)\S*"
)
_GIT_REPORTS = _names(
    "status log branch tag remote add commit push pull fetch clone checkout switch restore merge"
    " rebase reset stash worktree rev-parse rev-list merge-base ls-files ls-tree ls-remote rm mv"
)
_ASKS_FOR_JSON = re.compile(r"--json\b|--(?:format|output)[= ]json\b|-o[= ]?json\b")
_ASKS_FOR_CONTENT = re.compile(
    r"\b(?:raw|contents?|blobs?|gists?|readme|diff|cp|exec|file)\b", re.I
)
_OPENS_FILES = re.compile(r"open|read|load|file|path|content|source|arg[vf]|stdin", re.IGNORECASE)
_QUERY = re.compile(r" (?:--jq|-q|--query|--template|--format)[= ]")
_OPERAND = re.compile(r"(?!\.\w)[\w~./\\:-]{1,400}\.[^\W\d]\w{0,15}")
_SUBSTITUTION = re.compile(r"(?:\$\(|`(?=\w+ ))(.*)", re.DOTALL)
_HOST = re.compile(r"\w{1,16}://[^/\s]*|@[\w.-]+")
_FILE_NAME = re.compile(r"\.[^\W\d]\w{0,15}(?![\w/\\(-])|[a-z]file\b")
_HEREDOC = re.compile(r"<<-?[ \t]?(['\"]?)(\w+)\1([^\n]*)\n.*?(?:\n\s{0,16}\2\b|\Z)", re.DOTALL)
_QUOTED = r"""'[^']*+'?|"(?:\\.|[^"\\])*+"?"""
_TOKEN = re.compile(
    r"(?P<skipped>\\\n|\d?>&\d|2>>?[ \t]?[^\s;&|)]+|#[^\n]*)|(?P<sign>\|\||\|&|<<+|>>|[;&|\n()`<>])"
    rf"""|(?:{_QUOTED}|\\.|[^\s;&|()`<>'"])++""",
    re.DOTALL,
)
_SCRIPTED_TOOL = re.compile(r"\btools\.(\w+)\(")
_SCRIPTED_COMMAND = re.compile(r"""\bcmd"?: ?("(?:\\.|[^"\\])*+")""")
_MAX_NESTING = 3
_MAX_STEPS = 200
_UNREADABLE = Step("cat", [], False, False)  # stands for what may be anything


def steps_of(command: str, nesting: int = 0) -> list[Step]:
    """Those that print. A command in quotes, for another shell to run, is taken apart too."""
    if not nesting and (tools := _SCRIPTED_TOOL.findall(command)):
        return _scripted_steps(command, tools)
    if nesting > _MAX_NESTING:
        return [_UNREADABLE]
    steps: list[Step] = []
    for words, is_piped, reads_input in _split(_HEREDOC.sub(r"<< \2\3", command)):
        if len(steps) > _MAX_STEPS:
            return [_UNREADABLE]
        step = _step(words, is_piped, reads_input)
        if step.program in _SHELLS and step.words and _SHELL_OPTION.fullmatch(step.words[0]):
            steps += steps_of(" ".join(step.words[1:]), nesting + 1)
            continue
        steps.append(step)
        for word in words:
            if inner := _SUBSTITUTION.search(word):
                steps += steps_of(inner[1], nesting + 1)
    return steps


def origin_of(command: str, steps: list[Step]) -> Origin:
    if any(map(_runs_inline_code, steps)) and _OPENS_FILES.search(command):
        return Origin.FILE
    return max(map(_origin, steps), default=Origin.UNKNOWN)


def searches(step: Step) -> bool:
    """Whether it prints the lines of files that match a pattern."""
    if step.program in _GREPS:
        return not step.is_piped and not lists_paths(step)
    is_git_grep = step.program == "git" and "grep" in step.words
    is_run_by_find = step.program in _LISTERS and not _GREPS.isdisjoint(step.words)
    return is_git_grep or is_run_by_find or step.program in ("select-string", "sls")


def lists_paths(step: Step) -> bool:
    if step.program in _GREPS:
        return any(map(_ONLY_NAMES.fullmatch, step.words))
    return step.program in _LISTERS or not {"ls-files", "--name-only"}.isdisjoint(step.words)


def runs_tests(step: Step) -> bool:
    is_task = step.program in _TASK_RUNNERS and any(map(_TEST_TASK.fullmatch, step.words[:3]))
    return is_task or step.program in _TEST_RUNNERS


def builds(step: Step) -> bool:
    return step.program in _BUILDERS


def selects_lines(step: Step) -> bool:
    return step.is_piped and step.program in _SELECTORS


def names_file(text: str) -> bool:
    return _FILE_NAME.search(_HOST.sub("", text)) is not None


def _origin(step: Step) -> Origin:
    program, words = step.program, step.words
    if step.reads_input:
        return Origin.FILE
    if searches(step):
        return Origin.MATCHES
    if program in _GREPS or program == "tee" or (program == "cat" and words[:1] == ["<<"]):
        return Origin.REPORT
    if step.is_piped and program in _FILTERS:
        return Origin.FILE if any(map(_OPERAND.fullmatch, words)) else Origin.REPORT
    if program in ("echo", "printf"):
        return Origin.UNKNOWN if any(map(_VARIABLE.fullmatch, words)) else Origin.REPORT
    if program in ("git", "hg", "jj", "svn"):
        return _origin_in_version_control(words)
    # Another program may run the reader, as `ssh`, `docker exec` and `find -exec` do.
    if any(_program(word.partition(" ")[0]) in _READERS for word in (program, *words)):
        return Origin.FILE
    if program in _WORKERS and not _runs_any_program(step):
        return Origin.REPORT
    if _is_handed_a_file(step):
        return Origin.FILE
    is_client = program in _CLIENTS and (program == "gh" or "run" not in words)
    return Origin.REPORT if is_client or _ASKS_FOR_JSON.search(" ".join(words)) else Origin.UNKNOWN


def _origin_in_version_control(words: list[str]) -> Origin:
    lists_changes = not {"--stat", "--name-only", "--name-status"}.isdisjoint(words)
    for word in filter(_GIT_PRINTS_FILES.fullmatch, words):
        if not (lists_changes and word in ("diff", "show")) and "push" not in words:
            return Origin.FILE
    return Origin.REPORT if lists_changes or _GIT_REPORTS.intersection(words) else Origin.UNKNOWN


def _is_handed_a_file(step: Step) -> bool:
    """Other than the script that it runs."""
    program, words = step.program, step.words
    if _runs_inline_code(step):
        return any(map(_OPERAND.fullmatch, words))
    if _INTERPRETERS.fullmatch(program) or program in _SHELLS or program in _WORKERS:
        script = next(filter(_SCRIPT.fullmatch, words), None)
        words = [word for word in words if word is not script]
    # A client's query names fields, such as `.items`, that would pass for files.
    text = _QUERY.split(" ".join(words))[0] if program in _CLIENTS else " ".join(words)
    return names_file(text) or bool(_ASKS_FOR_CONTENT.search(text) or _OPENS_FILES.search(program))


def _runs_any_program(step: Step) -> bool:
    """As `go run`, `npm exec` and `make show` may. A script for builds or tests is known."""
    if "run" in step.words[:2]:
        return not _KNOWN_SCRIPT.search(" ".join(step.words[:4]))
    if _INTERPRETERS.fullmatch(step.program) and step.words[:1] != ["test"]:
        return _runs_inline_code(step) or any(map(_SCRIPT.fullmatch, step.words))
    return any(map(_RUNS_ANOTHER.fullmatch, step.words))


def _runs_inline_code(step: Step) -> bool:
    is_interpreter = _INTERPRETERS.fullmatch(step.program) and not step.is_piped
    return bool(is_interpreter and any(map(_INLINE_CODE.fullmatch, step.words[:3])))


def _split(command: str) -> Iterator[tuple[list[str], bool, bool]]:
    """The words of each program whose output is shown, and how it gets its input."""
    words: list[str] = []
    is_piped = reads_input = is_diverted = False
    previous = ""
    for token in _TOKEN.finditer(command + "\n"):
        text = token[0]
        if token["skipped"]:
            continue
        if previous in (">", ">>") and not token["sign"]:
            is_diverted = text == "/dev/null" or not text.startswith(("/dev/", "/proc/"))
        elif not token["sign"] or text.startswith("<<"):
            words.append(text[1:-1] if len(text) > 1 and text[0] == text[-1] in "'\"" else text)
        elif text in ("<", ">", ">>"):
            reads_input |= text == "<"
        elif words or text != "\n":
            if words and not is_diverted:
                yield words, is_piped, reads_input
            words, is_piped, reads_input, is_diverted = [], text in ("|", "|&"), False, False
        previous = text
    if words:  # a quote was never closed, so it may hide anything
        yield ["cat"], False, False


def _step(words: list[str], is_piped: bool, reads_input: bool) -> Step:
    start = 0
    while start < len(words):
        program, following = _program(words[start]), words[start + 1 : start + 2]
        if (program in _LAUNCHERS and following == ["run"]) or (
            _INTERPRETERS.fullmatch(program) and following == ["-m"]
        ):
            start += 2
        elif _WRAPPER.fullmatch(words[start]):
            start += 1
        else:
            return Step(program, words[start + 1 :], is_piped and "xargs" not in words, reads_input)
    return Step("true", [], is_piped, reads_input)


def _program(word: str) -> str:
    return word.replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")


def _scripted_steps(script: str, tools: list[str]) -> list[Step]:
    """Codex's `exec` takes JavaScript, which calls the shell and other tools."""
    try:
        commands = [json.loads(text) for text in _SCRIPTED_COMMAND.findall(script)]
    except ValueError:
        commands = []
    if len(commands) != tools.count("exec_command"):
        return [_UNREADABLE]
    others = [Step(tool, [script], False, False) for tool in tools if tool != "exec_command"]
    return [step for command in commands for step in steps_of(command, 1)] + others
