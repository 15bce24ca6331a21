"""Edit the levers in the user's config file, and nothing else in it."""

import difflib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from ..errors import UserError
from ..home import make_private_folder, open_private
from ..settings import Lever


@dataclass(frozen=True, slots=True)
class ConfigEdit:
    path: Path
    before: str
    after: str

    @classmethod
    def of(cls, path: Path, levers: Mapping[tuple[str, str], Lever | None]) -> "ConfigEdit":
        """`levers` are by client and name. None takes one out."""
        before = _read(path)
        document: Any = tomlkit.parse(before)
        for (client, name), lever in levers.items():
            holder = document
            for key in ("levers", client):
                is_inline = isinstance(holder, InlineTable)
                empty = tomlkit.inline_table() if is_inline else tomlkit.table(is_super_table=True)
                holder = holder.setdefault(key, empty)
            if lever is None:
                holder.pop(name, None)
            else:
                _set(holder, name, lever)
            if not document["levers"][client]:
                del document["levers"][client]
        if not document["levers"]:
            del document["levers"]
        after = tomlkit.dumps(document)
        if None in levers.values():  # with the blank line that stood before it
            after = after.rstrip("\r\n") + _line_end(after)
        return cls(path, before, after)

    @property
    def diff(self) -> str:
        lines = difflib.unified_diff(
            self.before.splitlines(), self.after.splitlines(), str(self.path), str(self.path), n=1,
            lineterm="",
        )  # fmt: skip
        return "\n".join(lines)

    def save(self) -> None:
        """Whole or not at all. A config file that is a link stays one."""
        if _read(self.path) != self.before:
            raise UserError(f"{self.path} changed meanwhile, so nothing was saved. Try again.")
        target = self.path.resolve()
        draft = target.with_name(f"{target.name}.{os.getpid()}.tmp")
        try:
            make_private_folder(target.parent)
            with os.fdopen(open_private(draft, os.O_WRONLY | os.O_TRUNC), "wb") as file:
                file.write(self.after.encode())
            draft.replace(target)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise UserError(f"cannot write {self.path}: {error.strerror}") from error


def _set(holder: Any, name: str, lever: Lever) -> None:
    table = holder.get(name)
    if table is None:
        table = tomlkit.inline_table() if isinstance(holder, InlineTable) else tomlkit.table()
    for key, value in lever.model_dump(mode="json", exclude_defaults=True).items():
        if isinstance(value, dict):
            value, members = tomlkit.inline_table(), value
            value.update(members)
        table[key] = value
    if name not in holder:
        holder[name] = table


def _line_end(text: str) -> str:
    if not text.strip():
        return ""
    return "\r\n" if "\r\n" in text else "\n"


def _read(path: Path) -> str:
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
