"""Add thinwire's one marked block to a shell's profile, and take it out again.

The block says all that is needed to undo it, so nothing is kept elsewhere. A file is changed in
place, which keeps its links, its owner and its permissions.
"""

import codecs
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from ...gateway.errors import UserError

_OPENING, _CLOSING = "# >>> thinwire >>>", "# <<< thinwire <<<"
_PURPOSE = "# Sends coding clients through thinwire. `thinwire uninstall` removes this {}.\n"
_MARKER = re.compile(rf"^\ufeff?[ \t]*({_OPENING}|{_CLOSING})[ \t]*\r?$\n?", re.M)
_MAX_BYTES = 16 << 20


@dataclass(frozen=True, slots=True)
class Profile:
    path: Path
    text: str | None  # None where there is no such file

    @classmethod
    def read(cls, path: Path) -> "Profile":
        try:
            if not os.path.lexists(path):
                return cls(path, None)
            if not path.is_file():
                kind = "a link that leads to no file" if path.is_symlink() else "not a file"
                raise UserError(f"{path} is {kind}")
            if path.stat().st_size > _MAX_BYTES:
                raise UserError(f"{path} is larger than {_MAX_BYTES >> 20} MB")
            data = path.read_bytes()
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}") from error
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise UserError(f"{path} is in UTF-16; save it as UTF-8")
        return cls(path, data.decode(errors="surrogateescape"))

    @property
    def block(self) -> str | None:
        span = self._span()
        return None if span is None else (self.text or "")[span[0] : span[1]]

    def with_block(self, functions: str, takes_crlf: bool) -> "Change":
        """An earlier block is replaced where it stands."""
        text, span = self.text or "", self._span()
        is_ours = self.text is None or self._made_the_file
        block = marked(functions, is_ours)
        # In other shells, a carriage return would become part of each command.
        newline = "\r\n" if takes_crlf and "\r\n" in text else "\n"
        block = block.replace("\n", newline)
        if span:
            return Change(self, text[: span[0]] + block + text[span[1] :], block)
        return Change(self, text + newline + block if text else block, block)

    def without_block(self) -> "Change":
        if (span := self._span()) is None or self.text is None:
            return Change(self, self.text, "")
        before, after = self.text[: span[0]], self.text[span[1] :]
        block = self.text[span[0] : span[1]]
        shorter = before.removesuffix("\r\n" if block.endswith("\r\n") else "\n")
        if not after or shorter.endswith("\n"):  # or the user's later lines would join an earlier
            before = shorter
        is_gone = self._made_the_file and not before + after and not self.path.is_symlink()
        return Change(self, None if is_gone else before + after, block)

    @property
    def _made_the_file(self) -> bool:
        return _PURPOSE.format("file").strip() in (self.block or "")

    def _span(self) -> tuple[int, int] | None:
        markers = list(_MARKER.finditer(self.text or ""))
        if not markers:
            return None
        if [marker[1] for marker in markers] != [_OPENING, _CLOSING]:
            raise UserError(
                f'{self.path} should have one line "{_OPENING}" and then one "{_CLOSING}".'
                " Remove thinwire's lines from it by hand"
            )
        return markers[0].start(1), markers[1].end()


@dataclass(frozen=True, slots=True)
class Change:
    profile: Profile
    text: str | None  # None deletes the file
    block: str  # that is added or removed

    @property
    def is_needed(self) -> bool:
        return self.text != self.profile.text

    @property
    def commands(self) -> str:
        """The block without its markers and its comment."""
        return "".join(f"{line}\n" for line in self.block.splitlines()[2:-1])

    def check(self) -> None:
        """A file marked read-only is meant to stay as it is, even where root could write it."""
        path = self.profile.path
        nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
        if not (os.access(nearest, os.W_OK) and nearest.stat().st_mode & stat.S_IWUSR):
            raise UserError(f"{nearest} is read-only")

    def apply(self) -> None:
        path = self.profile.path
        if Profile.read(path) != self.profile:
            raise UserError(f"{path} has changed in the meantime; run this again")
        try:
            try:
                _write(path, self.text)
            except OSError:  # such as a full disk: half a block would break every new shell
                _write(path, self.profile.text)
                raise
        except OSError as error:
            raise UserError(f"cannot write {path}: {error.strerror}") from error


def marked(functions: str, is_whole_file: bool = False) -> str:
    purpose = _PURPOSE.format("file" if is_whole_file else "block")
    return f"{_OPENING}\n{purpose}{functions}{_CLOSING}\n"


def _write(path: Path, text: str | None) -> None:
    """Writes over the old bytes before it shortens the file, so the file is never empty."""
    if text is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("r+b" if path.exists() else "wb") as file:
        file.write(text.encode(errors="surrogateescape"))
        file.truncate()
