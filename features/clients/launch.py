"""Turn a client and a wiring into a command that is ready to run."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ...store.config.home import open_private
from ...store.config.saved_lever import SavedLever
from ...store.errors import UserError
from .contract import Client, Wiring
from .levers import is_among

# The line of a shim from npm, pnpm or Yarn that starts a file, by its path from the shim's folder.
_SHIM_TARGET = re.compile(r'"%(?:dp0%|~dp0)\\([^"%]+)"\s+%\*')
_PLAIN_WORD = re.compile(r"[\w .:/\\@+=,~-]*")  # cmd.exe gives none of these a meaning
_ANSWER_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Launch:
    command: tuple[str, ...]
    env: dict[str, str]  # the whole environment
    files: Mapping[Path, str]

    def write_files(self) -> None:
        """Raises `OSError`."""
        for path, text in self.files.items():
            with os.fdopen(open_private(path, os.O_WRONLY | os.O_TRUNC), "wb") as file:
                file.write(text.encode(errors="surrogateescape"))
            if text.startswith("#!"):
                path.chmod(0o700)


def with_levers(client: Client, levers: Collection[SavedLever]) -> Client:
    """Those that are valid for this run's model, which another lever may have chosen."""
    levers = [lever for lever in levers if _holds(lever, client)]
    plain = _given(client, [lever for lever in levers if not lever.models])
    if not (client.levers and any(lever.models for lever in levers)):
        return plain
    model = plain.first_setting(client.levers.model_settings)
    return _given(client, [lever for lever in levers if is_among(model, lever.models)])


def _given(client: Client, levers: Sequence[SavedLever]) -> Client:
    """The user's own flags come later and their own variables stay, so both win."""
    given, flags = client.invocation, [word for lever in levers for word in lever.args]
    args = client.args_after(flags) if flags and client.takes_flags else given.args
    env = {name: value for lever in levers for name, value in lever.env.items()}
    kept = {name: value for name, value in env.items() if not client.has_setting(name)}
    return type(client)(replace(given, args=args, env=env | dict(given.env), lever_variables=kept))


def _holds(lever: SavedLever, client: Client) -> bool:
    return not lever.is_withdrawn and not any(map(client.has_setting, lever.unless))


def says(client: Client, *args: str) -> str:
    """What the client prints when it is run with these arguments. Empty if it does not answer."""
    env = client.invocation.env
    command = command_line((*client.invocation.program, *args), env)
    try:
        return subprocess.run(
            command, env=env, input=b"", capture_output=True, timeout=_ANSWER_SECONDS
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired):
        return ""


def prepare(client: Client, wiring: Wiring) -> Launch:
    """Writes nothing."""
    program, env = client.invocation.program, client.invocation.env
    changes = client.connect(wiring)
    command = command_line((*program, *changes.args), env)
    return Launch(command, {**env, **without_proxy(env), **changes.env}, changes.files)


@contextmanager
def pointed_at(client: Client, base_url: str) -> Iterator[Launch]:
    """A launch that sends all of the client's traffic to one server, given without `/v1`."""
    urls = {endpoint.key: base_url + endpoint.suffix for endpoint in client.endpoints()}
    with tempfile.TemporaryDirectory(prefix="thinwire-", ignore_cleanup_errors=True) as scratch:
        launch = prepare(client, Wiring(urls, Path(scratch)))
        try:
            launch.write_files()
        except OSError as error:
            raise UserError(f"cannot write to {scratch}: {error.strerror}") from error
        yield launch


def command_line(words: Sequence[str], env: Mapping[str, str]) -> tuple[str, ...]:
    """The command with its program's whole path, ready to start without a shell."""
    program = require_program(words[0], env)
    if sys.platform == "win32" and program.lower().endswith((".cmd", ".bat")):
        return without_cmd(Path(program), words[1:], env)
    return (program, *words[1:])


def without_cmd(script: Path, args: Sequence[str], env: Mapping[str, str]) -> tuple[str, ...]:
    """Windows runs a batch file by cmd.exe, which would take `&` in a prompt for a command."""
    text = script.read_text(encoding="utf-8", errors="replace")
    if found := _SHIM_TARGET.search(text):
        target = script.parent.joinpath(*found[1].split("\\"))
        if target.suffix.lower() == ".exe":
            return (str(target), *args)
        if "node.exe" in text:
            beside = script.with_name("node.exe")
            node = str(beside) if beside.is_file() else require_program("node", env)
            return (node, str(target), *args)
    if all(map(_PLAIN_WORD.fullmatch, args)):
        return (str(script), *args)
    raise UserError(
        f'cannot run "{script}" with these arguments: cmd.exe could take them for commands.'
        " Name the program that this batch file starts."
    )


def require_program(name: str, env: Mapping[str, str]) -> str:
    if found := find_program(name, env):
        return found
    if Path(name).name == name:
        raise UserError(f'command not found: "{name}". Install it, or give its whole path.')
    cause = "it is not an executable file" if os.path.lexists(name) else "there is no such file"
    raise UserError(f'cannot run "{name}": {cause}')


def find_program(name: str, env: Mapping[str, str]) -> str | None:
    if sys.platform == "win32":
        # `which` looks in the working directory first, where a repository could have put it.
        folders = filter(None, os.get_exec_path(env)) if Path(name).name == name else [""]
        endings = [""] * bool(Path(name).suffix) + env.get("PATHEXT", ".EXE;.CMD").split(";")
        paths = (Path(folder, name + ending) for folder in folders for ending in endings)
        return next((str(path.absolute()) for path in paths if path.is_file()), None)
    return shutil.which(name, path=env.get("PATH"))


LOOPBACK = "127.0.0.1"


def without_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """Programs differ in which spelling they read, so both are set."""
    changed = {}
    for name, other in (("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")):
        hosts = env.get(name) or env.get(other, "")
        is_covered = hosts == "*" or LOOPBACK in hosts.split(",")
        changed[name] = hosts if is_covered else f"{hosts},{LOOPBACK}".lstrip(",")
    return changed
