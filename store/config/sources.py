"""Read the settings from flags, then THINWIRE_* variables, then the user's config file."""

import json
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import get_origin

from pydantic import ValidationError

from ..errors import UserError
from .files import decoded
from .home import Home
from .settings import Settings
from .statements import statements_of


@dataclass(frozen=True, slots=True)
class Config:
    settings: Settings
    sources: dict[str, str]  # of each setting that is not at its default
    home: Home


def load_config(
    flags: Mapping[str, object] | None = None, environment: Mapping[str, str] = os.environ
) -> Config:
    """A flag that is None was not given."""
    home = Home.find(environment)
    document = read_config(home.config)
    _check_places(document, home.config)
    found = {name: (value, str(home.config)) for name, value in document.items()}
    for name in Settings.model_fields:
        variable = f"THINWIRE_{name.upper()}"
        if text := environment.get(variable):
            found[name] = (_from_variable(name, variable, text), f"the variable {variable}")
    for name, value in (flags or {}).items():
        if value is not None:
            found[name] = (value, f"the flag --{name.replace('_', '-')}")
    sources = {name: source for name, (_, source) in found.items()}
    try:
        settings = Settings.model_validate({name: value for name, (value, _) in found.items()})
    except ValidationError as error:
        raise UserError(_explain(error, sources)) from None
    return Config(settings, sources, home)


def _from_variable(name: str, variable: str, text: str) -> object:
    """A table is written as JSON."""
    if get_origin(Settings.model_fields[name].annotation) is not dict:
        return text
    try:
        return json.loads(text)
    except ValueError:
        raise UserError(f'bad setting "{name}" from the variable {variable}: not JSON') from None


def read_config_text(path: Path) -> str:
    """Empty where there is no such file."""
    try:
        return decoded(path.read_bytes())[1]
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"cannot read {path}: it is not UTF-8 text") from error


def read_config(path: Path) -> dict[str, object]:
    """Parsed, and not checked."""
    try:
        return tomllib.loads(read_config_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from error


def _check_places(document: Mapping[str, object], path: Path) -> None:
    """A line below a table's header belongs to that table, where it could pass for a name."""
    if not any(map(_holds_a_setting, document.values())):
        return
    problems = []
    for _, table, key in statements_of(read_config_text(path)):
        is_levers_record = table[:1] == ("levers",) and table[3:] in (("settings",), ("replaced",))
        if table and key and key[0] in Settings.model_fields and not is_levers_record:
            problems.append(
                f'the setting "{key[0]}" in {path} is inside the table [{".".join(table)}].'
                " Move it to the top of the file, above the first table."
            )
    if problems:
        raise UserError("\n".join(problems))


def _holds_a_setting(value: object) -> bool:
    members = value.items() if isinstance(value, dict) else ()
    return any(key in Settings.model_fields or _holds_a_setting(member) for key, member in members)


def _explain(error: ValidationError, sources: Mapping[str, str]) -> str:
    """Without the value, which could be a secret."""
    lines = []
    for problem in error.errors():
        top = str(problem["loc"][0])
        name = ".".join(step for step in problem["loc"] if isinstance(step, str))
        if problem["type"] == "extra_forbidden":
            close = get_close_matches(name, Settings.model_fields, n=1)
            hint = f'. Did you mean "{close[0]}"?' if close else ""
            lines.append(f'unknown setting "{name}" in {sources[top]}{hint}')
        else:
            message = problem["msg"].removeprefix("Value error, ")
            lines.append(f'bad setting "{name}" from {sources[top]}: {message}')
    return "\n".join(lines)
