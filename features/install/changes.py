"""Work out which profiles `install` and `uninstall` would change. Nothing here writes."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...store.errors import UserError
from .profile import Change, Profile
from .shells import CAN_START, NAMES, RUNNER, SHELLS, Shell

_ANY_CLIENT = "|".join(NAMES)
# A function of that name, or an alias that does not begin with the client's own name.
_OWN_DEFINITION = re.compile(
    rf"^[ \t]*(?:function[ \t]+({_ANY_CLIENT})(?![\w-])|({_ANY_CLIENT})[ \t]*\(\)"
    rf"|alias[ \t]+({_ANY_CLIENT})(?: |=(?![\"']?\3\b)))",
    re.M,
)


def chosen_shells(names: Collection[str] = ()) -> list[Shell]:
    """Those that are named, or else each one that is installed."""
    shells = [kind() for kind in SHELLS]
    return [shell for shell in shells if (shell.name in names if names else shell.program)]


def to_install(shells: Sequence[Shell]) -> list[Change]:
    """One for each profile, needed or not."""
    changes = [
        Profile.read(path).with_block(shell, sys.executable)
        for shell, path in _each_once(shells, lambda shell: shell.profiles())
    ]
    return _checked(changes)


def to_uninstall(shells: Sequence[Shell]) -> list[Change]:
    return _checked([profile.without_block(shell) for shell, profile in installed(shells)])


def installed(shells: Sequence[Shell]) -> Iterator[tuple[Shell, Profile]]:
    """Each profile that has the block. One that `install` would refuse to read has none."""
    for shell, path in _each_once(shells, lambda shell: shell.possible_profiles()):
        profile = Profile(path, None)
        with suppress(UserError):
            profile = Profile.read(path)
        if profile.block:
            yield shell, profile


def is_installed() -> bool:
    """In any shell, even one that has been removed since."""
    return any(installed([kind() for kind in SHELLS]))


def own_definitions(profile: Profile) -> list[str]:
    """The clients for which the profile itself seems to have an alias or function that wins."""
    text = profile.outside_block
    found = () if RUNNER in text else _OWN_DEFINITION.finditer(text)
    return sorted({match[1] or match[2] or match[3] for match in found})


def own_definition_advice(name: str) -> str:
    return (
        f"Your own alias or function `{name}` comes first, and is left as it is. To send it"
        f" through thinwire, put `{RUNNER}` before the program that it runs."
    )


def can_start() -> bool:
    """Whether a shell's own test will pass, which is made without PYTHONPATH."""
    return subprocess.run([sys.executable, *CAN_START], capture_output=True).returncode == 0


def _each_once(
    shells: Sequence[Shell], paths_of: Callable[[Shell], list[Path]]
) -> list[tuple[Shell, Path]]:
    """Two profiles can be links to one file."""
    found: dict[str, tuple[Shell, Path]] = {}
    for shell in shells:
        for path in paths_of(shell):
            found.setdefault(os.path.realpath(path), (shell, path))
    return list(found.values())


def _checked(changes: list[Change]) -> list[Change]:
    for change in changes:
        if change.is_needed:
            change.profile.check_writable()
    return changes
