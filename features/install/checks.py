"""Checks on what `thinwire install` set up, made by starting each shell as a terminal would."""

import re

from ...store.errors import UserError
from ..doctor.checks import Check, failure
from .changes import chosen_shells, installed, own_definition_advice
from .shells import NAMES, RUNNER, Shell

_APART = "next_answer"
_STARTS = "thinwire starts"  # what cli/wrapper.py answers to --check


def check_installation() -> list[Check]:
    """It runs the user's profiles, but only those of shells that have been set up."""
    checks = []
    for shell in chosen_shells():
        name = f"install: {shell.name}"
        try:
            paths = [str(profile.path) for _, profile in installed([shell])]
        except UserError as error:
            checks.append(failure(name, error, "Run `thinwire install` again."))
        else:
            checks += [_check_shell(name, shell, paths[0])] if paths else []
    return checks or [Check("install", "not checked", "`thinwire install` has not been run")]


def _check_shell(name: str, shell: Shell, path: str) -> Check:
    questions = [shell.inquiry(RUNNER), f"{RUNNER} --check", *map(shell.inquiry, NAMES)]
    script = "".join(f"echo {_APART}; {question}; " for question in questions) + f"echo {_APART}"
    answers = shell.ask(*shell.interactive, script).split(_APART)[1:-1]
    if len(answers) != len(questions) or not answers[0].strip():
        fix = "Move them above any line that returns, exits or starts another program."
        return Check(name, "failed", f"a new shell does not reach thinwire's lines in {path}", fix)
    _, start, *definitions = answers
    if _STARTS not in start:
        detail = f"{path} names a thinwire that is gone or cannot start"
        return Check(name, "failed", detail, "Run `thinwire install` again.")
    for client, definition in zip(NAMES, definitions, strict=True):
        if not _goes_through(client, definition):
            detail = f"in a new shell, {client} goes past thinwire"
            return Check(name, "failed", detail, own_definition_advice(client))
    return Check(name, "ok", f"a new shell starts each client with thinwire, by {path}")


def _goes_through(client: str, definition: str) -> bool:
    """An alias comes before a function, and reaches it only by the client's bare name."""
    if alias := re.search(rf"^(?:alias )?{client}='?([^\s']*)", definition, re.M):
        return alias[1] == RUNNER or (alias[1] == client and RUNNER in definition)
    return RUNNER in definition
