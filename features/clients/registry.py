"""Tell which client a command starts. A new client is one new file and one line here."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

from ...store.errors import UserError
from .claude import Claude
from .codex import Codex
from .contract import Client, Invocation
from .gemini import Gemini
from .opencode import Opencode
from .sdk import SdkProgram

CLIENTS: tuple[type[Client], ...] = (Claude, Codex, Gemini, Opencode)

_RUNNERS = ("npx", "bunx", "pnpx", "node", "bun")


def client_for(
    command: Sequence[str],
    env: Mapping[str, str] = os.environ,
    cwd: Path | None = None,
    kind: type[Client] | None = None,
) -> Client:
    recognised, length = _recognise(command)
    program, args = tuple(command[:length]), tuple(command[length:])
    try:
        cwd = cwd or Path.cwd()
    except OSError as error:
        raise UserError(f"cannot use the working directory: {error.strerror}") from error
    return (kind or recognised)(Invocation(program, args, env, cwd))


def _recognise(command: Sequence[str]) -> tuple[type[Client], int]:
    """The client, and how many words start it."""
    at = 0
    if _stem(command[0]) in _RUNNERS:
        at = next((n for n, word in enumerate(command) if n and not word.startswith("-")), 0)
    word = command[at]
    for kind in CLIENTS:
        is_package = at and (word == kind.package or word.startswith(f"{kind.package}@"))
        is_script = at and word.replace("\\", "/").endswith("claude-code/cli.js") and kind is Claude
        if _stem(word) == kind.name or is_package or is_script:
            return kind, at + 1
    return SdkProgram, 1


def _stem(word: str) -> str:
    """A Windows path splits at either kind of slash."""
    path = PureWindowsPath(word.lower())
    return path.stem if path.suffix in (".exe", ".cmd", ".bat", ".js") else path.name
