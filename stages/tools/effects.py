"""What a call does to the world: whether it only reads, and which file or job it is about.

Each answer needs positive evidence. A command that can't be taken apart may do anything.
"""

import json
import re
import shlex
from functools import lru_cache

from .calls import Call, Role

Command = tuple[str, ...]

_PRINTERS = {"cat", "head", "tail", "nl", "sed"}
_READERS = _PRINTERS | {
    "basename", "cd", "cut", "df", "diff", "dirname", "du", "echo", "egrep", "fgrep", "file",
    "find", "grep", "jq", "ls", "printf", "pwd", "realpath", "rg", "sort", "stat", "tr", "tree",
    "true", "wc", "which",
}  # fmt: skip
_GIT_READERS = {"blame", "diff", "grep", "log", "ls-files", "rev-parse", "show", "status"}
# Options with which one of those programs writes a file, or runs another.
_WRITES = re.compile(r"--output|--pre\b|--compress|-delete|-exec|-ok|-fprint|-fls|-O")
_OUTPUT_FLAG = re.compile(r"-[a-zA-Z]*o")
_SED_PRINTS = re.compile(r"(?:(?:\d+|\$)(?:,(?:\d+|\$))?p;? ?)+")
_SEPARATORS = {";", "&&", "||", "|"}
_DISCARDS = re.compile(r" [12]?> ?(?:/dev/null|&[12])(?=[\s;|&]|$)")
_SHELL_WRAPPER = re.compile(r"(?:/\S*/)?(?:ba|z)?sh -l?c ")
_FIRST_WORD = re.compile(r"([\w./-]+) ")
_SCRIPTED_CALL = re.compile(r"\btools\b(?:\.(\w+))?")
_SCRIPTED_COMMAND = re.compile(r'\bcmd"?\s*:\s*("(?:[^"\\]|\\.)*")\s*[,}]')
_FOLDER_ARGUMENTS = ("workdir", "cwd", "dir_path", "directory")
_WHOLE_FILE_ARGUMENTS = ("content", "file_text")
_COMMIT_MESSAGE = re.compile(r"(?<=git commit) -a?m .*", re.DOTALL)
_PREPARES = re.compile(r"(?:sleep|git add|clear)\b")
_TRIMS_OUTPUT = re.compile(r"(?: 2>&1)?(?: \| (?:head|tail)[ \w-]{0,12})?$")
_MAX_LENGTH = 4000


def only_reads(call: Call) -> bool:
    """Whether making the call changes nothing, so that it is safe to make again."""
    if call.role is not Role.SHELL:
        return call.role in (Role.READ, Role.SEARCH)
    commands = _commands(call.command)
    return bool(commands) and all(map(_is_reader, commands))


def file_printed(call: Call) -> str | None:
    """The one file that the call prints, whole or in part."""
    if call.role is not Role.SHELL:
        return call.path if call.role is Role.READ and call.path else None
    line = call.command
    # Most lines are ruled out by their first word, and taking one apart is slow.
    is_wrapped = "await tools" in line or _SHELL_WRAPPER.match(line)
    if (first := _FIRST_WORD.match(line)) and first[1] not in _PRINTERS and not is_wrapped:
        return None
    commands = _commands(line)
    if not all(command[0] in _PRINTERS and _is_reader(command) for command in commands):
        return None
    operands = (word for command in commands for word in command[1:] if not word.startswith("-"))
    files = {word for word in operands if not (word.isdigit() or _SED_PRINTS.fullmatch(word))}
    return files.pop() if len(files) == 1 else None


def text_written(call: Call) -> str | None:
    """The whole text of the file that the call creates."""
    texts = (call.arguments.get(name) for name in _WHOLE_FILE_ARGUMENTS)
    text = next((text for text in texts if isinstance(text, str)), None)
    return text if call.role is Role.EDIT and call.path else None


def job_of(call: Call) -> tuple[str, ...]:
    """Equal for two calls that run the same thing.

    Steps that prepare a command, a filter on its output and a commit's message don't count.
    """
    if call.role is not Role.SHELL or call.prints_source:
        return call.purpose
    return _job(call.command) or call.purpose


def has_job(call: Call, job: tuple[str, ...]) -> bool:
    """Most calls are told apart by their text, without taking their command apart."""
    is_alike = call.name == job[0] and call.purpose == job
    return (is_alike or (not job[0] and job[-1] in call.command)) and job_of(call) == job


def working_folder(call: Call) -> str:
    """Where the call says that it runs, if it does."""
    return next((str(call.arguments[n]) for n in _FOLDER_ARGUMENTS if call.arguments.get(n)), "")


@lru_cache(maxsize=1024)
def _job(line: str) -> tuple[str, ...]:
    line = _COMMIT_MESSAGE.sub("", line).strip()
    if len(line) > _MAX_LENGTH or set(line) & set("\n'\"`$("):
        return ()
    *before, last = re.split(" *(?:&&|;) *", line)
    kept = [step for step in before if not _PREPARES.match(step)]
    return ("", *kept, _TRIMS_OUTPUT.sub("", last))


def _is_reader(command: Command) -> bool:
    program, *words = command
    if any(map(_WRITES.match, words)):
        return False
    if program == "git":
        return bool(words) and words[0] in _GIT_READERS
    if program == "sed":
        flags = [word for word in words if word.startswith("-")]
        return flags == ["-n"] == words[:1] and bool(_SED_PRINTS.fullmatch("".join(words[1:2])))
    if program in ("sort", "tree") and any(map(_OUTPUT_FLAG.match, words)):
        return False
    return program in _READERS


@lru_cache(maxsize=1024)
def _commands(line: str) -> tuple[Command, ...]:
    """The simple commands of a command line, or of a script that only runs such lines."""
    if len(line) > _MAX_LENGTH:
        return ()
    tools = _SCRIPTED_CALL.findall(line) if "await tools" in line else []
    try:
        lines = (
            [json.loads(found) for found in _SCRIPTED_COMMAND.findall(line)] if tools else [line]
        )
        if tools and tools != ["exec_command"] * len(lines):
            return ()
        return tuple(command for each in lines for command in _split(each))
    except ValueError:
        return ()


def _split(line: str) -> list[Command]:
    """Raises `ValueError` at a redirection, a substitution or an open quote."""
    if wrapper := _SHELL_WRAPPER.match(line):
        line = line[wrapper.end() :]
        line = "".join(shlex.split(line)) if line[:1] in "'\"" else line
    if "$(" in line or "`" in line:
        raise ValueError(line)
    lexer = shlex.shlex(
        _DISCARDS.sub("", line).replace("\n", " ; "), posix=True, punctuation_chars=True
    )
    lexer.whitespace_split, lexer.commenters = True, ""
    commands: list[list[str]] = [[]]
    for word in lexer:
        if word in _SEPARATORS:
            commands.append([])
        elif word and set(word) <= set(lexer.punctuation_chars):
            raise ValueError(word)
        else:
            commands[-1].append(word)
    return [tuple(command) for command in commands if command]
