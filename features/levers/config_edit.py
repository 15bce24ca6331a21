"""Edit the levers in the user's config file, the settings that they stand for, and no more.

Each is written as one line above the first table. A table at the file's end would claim the next
setting that the user adds there.
"""

import difflib
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import ValidationError
from tomlkit.items import InlineTable

from ...pipeline.wire.spans import Json
from ...store.config.files import UserFile
from ...store.config.saved_lever import SavedLever
from ...store.config.statements import Statement, meaning_of, statements_of
from ...store.errors import UserError
from ..clients.levers import EFFORT, MODEL


class _Uneditable(Exception):
    """The file is written in a way that can't be edited safely."""


@dataclass(frozen=True, slots=True)
class ConfigEdit:
    """A change to the config file, which can be shown before it is saved."""

    file: UserFile
    after: str

    @classmethod
    def of(cls, path: Path, levers: Mapping[tuple[str, str], SavedLever | None]) -> "ConfigEdit":
        """`levers` are by client and name. None takes one out."""
        file = UserFile.read(path)
        file.check_writable()
        text = file.text or ""
        try:
            for (client, name), lever in levers.items():
                text = (
                    _with_lever(text, client, name, lever)
                    if lever
                    else _without_lever(text, client, name)
                )
        except _Uneditable:
            raise UserError(
                f"cannot edit the levers as {path} writes them. Give each a table of its own,"
                " such as [levers.CLIENT.NAME], with no other setting in it."
            ) from None
        return cls(file, text)

    @classmethod
    def of_settings(cls, path: Path, settings: Mapping[str, object]) -> "ConfigEdit":
        file = UserFile.read(path)
        file.check_writable()
        text = file.text or ""
        for key, value in settings.items():
            text = _with_setting(text, key, value)
        return cls(file, text)

    @property
    def diff(self) -> str:
        before, name = (self.file.text or "").splitlines(), str(self.file.path)
        lines = difflib.unified_diff(before, self.after.splitlines(), name, name, n=1, lineterm="")
        return "\n".join(lines)

    def save(self) -> None:
        self.file.save(self.after)


def saved_levers(document: Json) -> dict[tuple[str, str], SavedLever]:
    """By client and name, whatever else is wrong with the parsed file."""
    found = {}
    for client, levers in _members(document.get("levers")).items():
        for name, table in _members(levers).items():
            own = {key: v for key, v in _members(table).items() if key in SavedLever.model_fields}
            with suppress(ValidationError):
                found[client, name] = SavedLever.model_validate(own)
    return found


def _members(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _with_lever(text: str, client: str, name: str, lever: SavedLever) -> str:
    # Two levers can't hold one setting, so the earlier one is taken back first.
    for (owner, other), saved in saved_levers(tomllib.loads(text)).items():
        is_rival = set(saved.unless) & set(lever.unless) or saved.settings.keys() & lever.settings
        if owner == client and (_choice(other) == _choice(name) or is_rival):
            text = _without_lever(text, client, other)
    own = tomllib.loads(text)
    replaced = {key: own[key] for key in lever.settings if key in own}
    for key, value in lever.settings.items():
        text = _with_setting(text, key, value)
    lever = lever.model_copy(update={"replaced": replaced})
    return _added(text, client, name, lever.model_dump(mode="json", exclude_defaults=True))


def _choice(name: str) -> str:
    """What a lever decides. A client has one model and one effort, but many tools."""
    kind = name.partition(":")[0]
    return kind if kind in (MODEL, EFFORT) else name


def _without_lever(text: str, client: str, name: str) -> str:
    def is_its(path: tuple[str, ...]) -> bool:
        is_field = all(key in SavedLever.model_fields for key in path[3:4])
        return path[:3] == ("levers", client, name) and is_field

    saved = saved_levers(tomllib.loads(text))[client, name]
    for key, value in saved.settings.items():
        if tomllib.loads(text).get(key) == value:  # one that the user has changed since is theirs
            text = _with_setting(text, key, saved.replaced.get(key))
    if (shorter := _removed(text, is_its)) != text:
        return shorter
    document: Any = tomlkit.parse(text)  # it is inside the user's own inline table
    del document["levers"][client][name]
    if not document["levers"][client]:
        del document["levers"][client]
    return tomlkit.dumps(document)


def _with_setting(text: str, key: str, value: object) -> str:
    """None takes it out."""
    if value is None:
        return _removed(text, lambda path: path == (key,))
    document = tomlkit.parse(text)
    if key not in document:
        return _with_line(text, tomlkit.dumps({key: value}).rstrip())
    document[key] = value
    return tomlkit.dumps(document)


def _added(text: str, client: str, name: str, values: Json) -> str:
    wanted, table = tomllib.loads(text), _inline(values)
    wanted.setdefault("levers", {}).setdefault(client, {})[name] = values
    line = f"{tomlkit.key(['levers', client, name]).as_string()} = {table.as_string()}"
    draft = _with_line(text, line)
    if meaning_of(draft) != wanted:  # the user has declared `levers`, so it has to go in there
        document: Any = tomlkit.parse(text)
        if client in document["levers"]:
            document["levers"][client][name] = table
        else:
            document["levers"][client] = _inline({name: values})
        draft = tomlkit.dumps(document)
    if meaning_of(draft) != wanted:
        raise _Uneditable
    return draft


def _with_line(text: str, line: str) -> str:
    """After the last setting above the tables, or else first."""
    start = end = 0
    for statement in statements_of(text):
        end += len(statement.text)
        if statement.key and not statement.table and statement.text.endswith("\n"):
            start = end
    return text[:start] + line + ("\r\n" if "\r\n" in text else "\n") + text[start:]


def _removed(text: str, is_chosen: Callable[[tuple[str, ...]], bool]) -> str:
    """Without the statements whose paths are chosen. Every comment is the user's, and stays."""
    kept: list[str] = []
    for statement in statements_of(text):
        if not (_says_something(statement) and is_chosen(statement.table + statement.key)):
            kept.append(statement.text)
            continue
        if statement.is_header and kept and not kept[-1].strip():
            kept.pop()  # the blank line that was written with the table
        kept.append(statement.comments)
    if meaning_of(shorter := "".join(kept)) is None:
        raise _Uneditable
    return shorter


def _says_something(statement: Statement) -> bool:
    return statement.is_header or bool(statement.key)


def _inline(members: Json) -> InlineTable:
    table = tomlkit.inline_table()
    table.update({k: _inline(v) if isinstance(v, dict) else v for k, v in members.items()})
    return table
