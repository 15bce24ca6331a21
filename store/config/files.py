"""Write a file whole or not at all, and edit a user's file so that only its text changes."""

import codecs
import errno
import glob
import os
import secrets
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..errors import UserError
from .home import make_private_folder, open_private

_MAX_BYTES = 16 << 20
# Windows editors and PowerShell write a byte-order mark, and sometimes UTF-16.
_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}


def write_whole(path: Path, data: bytes, *, is_users: bool = False) -> None:
    """A reader finds the old bytes or the new, even after a kill. Raises `OSError`.

    A symbolic link stays one. The file is private, unless it `is_users`: then it keeps its owner,
    mode and attributes, and is on the disk before it replaces the old one.
    """
    target = path.resolve()
    draft = target.with_name(f"{target.name}.{secrets.token_hex(4)}.partial")
    make_private_folder(target.parent)
    try:
        with os.fdopen(open_private(draft, os.O_WRONLY | os.O_EXCL), "wb") as file:
            if is_users:
                old, new = target.stat(), draft.stat()
                if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                    shutil.chown(draft, old.st_uid, old.st_gid)
                shutil.copystat(target, draft)
                os.utime(draft)
            file.write(data)
            if is_users:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(target)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def decoded(data: bytes, errors: str = "strict") -> tuple[bytes, str]:
    """The byte-order mark, which may be empty, and the text after it."""
    mark = next(mark for mark in _ENCODINGS if data.startswith(mark))
    return mark, data[len(mark) :].decode(_ENCODINGS[mark], errors)


@dataclass(frozen=True, slots=True)
class UserFile:
    """A text file of the user's, as it was read."""

    path: Path
    text: str | None  # None where there is no such file
    mark: bytes = b""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if not os.path.lexists(path):
                return cls(path, None)
            if not path.is_file():
                kind = "a link that leads to no file" if path.is_symlink() else "not a file"
                raise UserError(f"{path} is {kind}")
            if path.stat().st_size > _MAX_BYTES:
                raise UserError(f"{path} is larger than {_MAX_BYTES >> 20} MB")
            mark, text = decoded(path.read_bytes(), "surrogateescape")
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}") from error
        except UnicodeError as error:
            raise UserError(f"cannot read {path}: it starts as UTF-16, but is not") from error
        return cls(path, text, mark)

    @property
    def is_utf16(self) -> bool:
        return _ENCODINGS[self.mark] != "utf-8"

    def check_writable(self) -> None:
        """A file marked read-only is meant to stay as it is, even where root could write it."""
        nearest = next(place for place in (self.path, *self.path.parents) if os.path.lexists(place))
        if not (os.access(nearest, os.W_OK) and nearest.stat().st_mode & stat.S_IWUSR):
            raise UserError(f"{nearest} is read-only")

    def save(self, text: str | None) -> None:
        """None deletes the file."""
        if self.read(self.path) != self:
            raise UserError(f"{self.path} changed meanwhile, so nothing was saved. Try again.")
        self.check_writable()
        try:
            self._remove_drafts()
            if text is None:
                self.path.unlink(missing_ok=True)
            elif self.text is None:
                write_whole(self.path, self._encoded(text))
            else:
                self._replace(self.mark + self._encoded(text))
        except OSError as error:
            raise UserError(f"cannot write {self.path}: {error.strerror}") from error

    def _encoded(self, text: str) -> bytes:
        return text.encode(_ENCODINGS[self.mark], "surrogateescape")

    def _remove_drafts(self) -> None:
        """Those that a killed edit left."""
        target = self.path.resolve()
        for draft in target.parent.glob(f"{glob.escape(target.name)}.{'[0-9a-f]' * 8}.partial"):
            with suppress(OSError):
                draft.unlink()

    def _replace(self, data: bytes) -> None:
        if self.path.stat().st_nlink == 1:
            try:
                return write_whole(self.path, data, is_users=True)
            except OSError as error:
                # The file is another user's, its folder is read-only, or it is mounted by itself.
                if error.errno not in (errno.EPERM, errno.EACCES, errno.EROFS, errno.EBUSY):
                    raise
        return self._overwrite(data)

    def _overwrite(self, data: bytes) -> None:
        """For a file that no new one can stand in for, such as one with hard links.

        After each step it holds the old text or the new, with at most blank lines after it. The
        room is taken first, so that a full disk cuts nothing short.
        """
        newline = self._encoded("\n")
        with self.path.open("r+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            try:
                while (missing := len(data) - file.tell()) > 0:
                    file.write(newline * (missing // len(newline)))
            except OSError:
                file.truncate(size)
                raise
            file.seek(0)
            file.write(data + newline * ((size - len(data)) // len(newline)))
            file.truncate(len(data))
            os.fsync(file.fileno())
