"""Edit the levers in the user's config file, the settings that they stand for, and no more."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from ...gateway.config.home import make_private_folder, open_private
from ...gateway.config.saved_lever import SavedLever
from ...gateway.config.sources import read_config_text
from ...gateway.errors import UserError
from ...pipeline.wire.spans import Json


@dataclass(frozen=True, slots=True)
class ConfigEdit:
    path: Path
    before: str
    after: str

    @classmethod
    def of(cls, path: Path, levers: Mapping[tuple[str, str], SavedLever | None]) -> "ConfigEdit":
        """`levers` are by client and name. None takes one out."""
        after = before = read_config_text(path)
        for (client, name), lever in levers.items():
            if (draft := _with_lever(after, client, name, lever)) is None:
                raise UserError(
                    f"cannot edit the levers as {path} writes them. Use [levers] tables."
                )
            after = draft
        return cls(path, before, after)

    @property
    def diff(self) -> str:
        lines = difflib.unified_diff(
            self.before.splitlines(), self.after.splitlines(), str(self.path), str(self.path), n=1,
            lineterm="",
        )  # fmt: skip
        return "\n".join(lines)

    def save(self) -> None:
        if read_config_text(self.path) != self.before:
            raise UserError(f"{self.path} changed meanwhile, so nothing was saved. Try again.")
        write_whole(self.path, self.after)


def write_whole(path: Path, text: str) -> None:
    """Privately, and whole or not at all. A file that is a link stays one."""
    target = path.resolve()
    draft = target.with_name(f"{target.name}.{os.getpid()}.tmp")
    try:
        make_private_folder(target.parent)
        with os.fdopen(open_private(draft, os.O_WRONLY | os.O_TRUNC), "wb") as file:
            file.write(text.encode())
        draft.replace(target)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise UserError(f"cannot write {path}: {error.strerror}") from error


def _with_lever(text: str, client: str, name: str, lever: SavedLever | None) -> str | None:
    """None where the file is written in a way that can't be edited safely."""
    if lever is None:
        return _with_table(_with_settings_restored(text, client, name), client, name, None)
    # Two levers can't hold one setting, so the earlier one is taken back first.
    for other, saved in _saved_in(text, client).items():
        is_rival = other != name and set(saved.unless) & set(lever.unless)
        if is_rival or saved.settings.keys() & lever.settings.keys():
            if (draft := _with_lever(text, client, other, None)) is None:
                return None
            text = draft
    own = tomllib.loads(text)
    replaced = {key: own[key] for key in lever.settings if key in own}
    for key, value in lever.settings.items():
        text = _with_setting(text, key, value)
    values = lever.model_copy(update={"replaced": replaced})
    return _with_table(text, client, name, values.model_dump(mode="json", exclude_defaults=True))


def _saved_in(text: str, client: str) -> dict[str, SavedLever]:
    tables = tomllib.loads(text).get("levers", {}).get(client, {})
    return {name: SavedLever.model_validate(table) for name, table in tables.items()}


def _with_settings_restored(text: str, client: str, name: str) -> str:
    """A setting that the user has changed since is theirs, and stays."""
    saved = _saved_in(text, client)[name]
    for key, value in saved.settings.items():
        if tomllib.loads(text).get(key) == value:
            text = _with_setting(text, key, saved.replaced.get(key))
    return text


def _with_setting(text: str, key: str, value: object) -> str:
    """None takes it out. A new one goes on the first line, where no table can claim it."""
    document = tomlkit.parse(text)
    if key not in document:
        return tomlkit.dumps({key: value}).rstrip() + (_line_end(text) or "\n") + text
    if value is None:
        del document[key]
    else:
        document[key] = value
    return tomlkit.dumps(document)


def _with_table(text: str, client: str, name: str, values: Json | None) -> str | None:
    wanted = _changed(tomllib.loads(text), client, name, values)
    # tomlkit puts a new table among dotted keys, where it would swallow those after it.
    drafts = (_edited(text, client, name, values), _appended(text, client, name, values))
    return next((draft for draft in drafts if _means(draft) == wanted), None)


def _changed(document: Any, client: str, name: str, values: Json | None) -> Any:
    """Of plain tables, or of tomlkit's, which keep the comments around them."""
    levers = _table_in(_table_in(document, "levers"), client)
    if values is None:
        del levers[name]
    else:
        table = _table_in(levers, name, is_leaf=True)
        for key, value in values.items():
            if table.get(key) != value:
                table[key] = _inline(value) if isinstance(value, dict) else value
    if not document["levers"][client]:
        del document["levers"][client]
    if not document["levers"]:
        del document["levers"]
    return document


def _table_in(holder: Any, key: str, is_leaf: bool = False) -> Any:
    if key not in holder:
        is_inline = isinstance(holder, InlineTable)
        holder[key] = _inline({}) if is_inline else tomlkit.table(is_super_table=not is_leaf)
    return holder[key]


def _inline(members: Json) -> InlineTable:
    table = tomlkit.inline_table()
    table.update(members)
    return table


def _edited(text: str, client: str, name: str, values: Json | None) -> str:
    edited = tomlkit.dumps(_changed(tomlkit.parse(text), client, name, values))
    # A table that goes takes the blank line before it along.
    return edited.rstrip("\r\n") + _line_end(edited) if values is None else edited


def _appended(text: str, client: str, name: str, values: Json | None) -> str:
    return f"{text.rstrip()}\n\n{_edited('', client, name, values)}" if values else text


def _means(text: str) -> Json | None:
    try:
        return tomllib.loads(text)
    except ValueError:
        return None


def _line_end(text: str) -> str:
    if not text.strip():
        return ""
    return "\r\n" if "\r\n" in text else "\n"
