"""Give the programs that an agent runs the user's own variables, and not thinwire's.

A client hands them its whole environment, with the gateway's URL. One that calls a model would then
send its own key there, and not to the host that it chose. Codex takes a policy made of
`own_values`, Gemini CLI and opencode load a script, and Claude Code sources shell files.
"""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from .contract import Wiring
from .launch import without_proxy
from .nesting import RUN_VARIABLE

OWN_VARIABLES = "THINWIRE_OWN_VARIABLES"
PRELOAD = Path(__file__).with_name("data") / "own_variables.cjs"
ENV_FILE = "CLAUDE_ENV_FILE"  # its text goes before each command of the Bash tool
PREFIX = "CLAUDE_CODE_SHELL_PREFIX"  # it is run with each command, hook and MCP server as $1


def own_values(env: Mapping[str, str], changed: Iterable[str]) -> dict[str, str | None]:
    """The user's values of these variables, and of those that every run sets. None if unset."""
    proxies = (name for name, value in without_proxy(env).items() if env.get(name) != value)
    return {name: env.get(name) for name in (*changed, *proxies, RUN_VARIABLE)}


def for_client_only(env: Mapping[str, str], changes: Mapping[str, str]) -> dict[str, str]:
    """Adds the user's values for `PRELOAD`, which one of `changes` must make the client load."""
    return {**changes, OWN_VARIABLES: json.dumps(own_values(env, [*changes, OWN_VARIABLES]))}


def restoring_scripts(
    wiring: Wiring, given: Mapping[str, str], own: Mapping[str, str], may_prefix: bool
) -> tuple[dict[str, str], dict[Path, str]]:
    """The variables to add to those `given` to Claude Code, and the files that they name."""
    folder, origin = wiring.scratch, wiring.origin
    script, env_file, prefix = folder / "own.sh", folder / "env.sh", folder / "prefix"
    added = {ENV_FILE: str(env_file)}
    # These lines end up on a command line, so they only name the files that hold values.
    sourced = (script, bash_script := folder / "own-bash.sh", own.get(ENV_FILE))
    files = {env_file: "".join(_source(path) for path in sourced if path)}
    if may_prefix and (bash := _bash_for(prefix, own)):
        added[PREFIX] = str(prefix)
        # Only the Bash tool's commands are written for the user's shell. They end by saving `pwd`.
        files[prefix] = (
            f"#!{bash} -p\n{_source(script)}"
            'case $1 in *"pwd -P >|"*) exec "$SHELL" -c "$1";; esac\nexec /bin/sh -c "$1"\n'
        )
    changed = {name: text for name, text in {**given, **added}.items() if own.get(name) != text}
    lines = {name: _restore(name, text, own.get(name), origin) for name, text in changed.items()}
    # The prefix runs thinwire's status line and MCP server too, whose URL no project may choose.
    files[bash_script] = lines.pop("THINWIRE_URL", "")
    files[script] = "".join(lines.values())
    return added, files


def _source(path: Path | str) -> str:
    quoted = shlex.quote(Path(path).absolute().as_posix())
    return f"if [ -r {quoted} ]; then . {quoted}; fi\n"


def _restore(name: str, given: str, own: str | None, origin: str) -> str:
    """A value that an MCP server's entry or a hook has set since then stays."""
    pattern = shlex.quote(given)
    if origin and given.startswith(origin):  # whose port can change
        pattern = f"{shlex.quote(origin.rstrip('0123456789'))}*{shlex.quote(given[len(origin) :])}"
    action = f"unset {name}" if own is None else f"export {name}={shlex.quote(own)}"
    return f'case "${{{name}-}}" in {pattern}) {action};; esac\n'


def _bash_for(prefix: Path, env: Mapping[str, str]) -> str | None:
    """None where the prefix could not be run. Claude Code takes ` -` in it for a flag."""
    if sys.platform == "win32" or " -" in str(prefix):
        return None
    existing = next(filter(os.path.exists, prefix.parents))
    if os.statvfs(existing).f_flag & getattr(os, "ST_NOEXEC", 0):
        return None
    return shutil.which("bash", path=os.defpath)  # unlike dash, it passes every variable on
