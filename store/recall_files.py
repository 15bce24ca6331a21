"""Withheld originals as files, which an agent reads with its own tools."""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from ..pipeline.ledger.records import RECALL_ID_LENGTH, Record
from ..pipeline.ledger.store import Batch, Store, StoreError
from .config.files import write_whole

_GRACE_SECONDS = 600  # a file is written just before its original is committed
# A project's digest, or the name that `serve`, the library or a replay uses.
_FOLDER = re.compile("[0-9a-f]{10}|shared|library|replay")
_FILE = re.compile(rf"[0-9a-f]{{{RECALL_ID_LENGTH}}}\.(txt|(txt\.)?[0-9a-f]{{8}}\.partial)")


class WithRecallFiles:
    """A store that writes a marker's file before it commits the marker."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._store = store
        self._folder = folder

    def facts(self, user: str, names: Collection[str]) -> dict[str, str]:
        return self._store.facts(user, names)

    def records(self, user: str, conversation: str, keys: Collection[str]) -> dict[str, Record]:
        return self._store.records(user, conversation, keys)

    def commit(self, batch: Batch) -> dict[str, Record]:
        try:
            for original in batch.originals:
                if original.withheld:
                    write_recall_file(self._folder, original.recall_id, original.text)
        except OSError as error:
            raise StoreError(f"the recall folder: {error.strerror}") from error
        return self._store.commit(batch)


def write_recall_file(folder: Path, recall_id: str, text: str) -> None:
    write_whole(folder / f"{recall_id}.txt", text.encode(errors="backslashreplace"))


def restore_recall_files(root: Path, named: Iterable[tuple[str, str, str]]) -> None:
    """Writes those that are missing or altered. Each is its folder's name, its id and its text."""
    for folder, recall_id, text in named:
        if _FOLDER.fullmatch(folder):
            path, data = root / f"{folder}/{recall_id}.txt", text.encode(errors="backslashreplace")
            with suppress(FileNotFoundError):
                found = path.lstat()
                may_be_same = S_ISREG(found.st_mode) and found.st_size == len(data)
                if may_be_same and path.read_bytes() == data:
                    os.utime(path)  # which keeps the sweep off it
                    continue
                path.unlink()  # or a link would be written through
            write_whole(path, data)


def sweep_recall_files(
    root: Path, is_wanted: Callable[[str], bool], grace: float = _GRACE_SECONDS
) -> None:
    for path in _own_files(root):
        try:
            is_settled = path.stat().st_mtime <= time.time() - grace
            if is_settled and not (path.suffix == ".txt" and is_wanted(path.stem)):
                path.unlink()
        except FileNotFoundError:  # another gateway on this home was quicker
            continue


def delete_recall_files(root: Path) -> None:
    """With their folders, unless those hold something else."""
    for path in _own_files(root):
        path.unlink(missing_ok=True)
    for folder in (*_own_folders(root), root):
        with suppress(OSError):
            folder.rmdir()


def _own_folders(root: Path) -> list[Path]:
    return [folder for folder in root.glob("*") if _FOLDER.fullmatch(folder.name)]


def _own_files(root: Path) -> Iterator[Path]:
    """The home can be a folder in which the user has a `recall` too."""
    for folder in _own_folders(root):
        yield from (path for path in folder.glob("*") if _FILE.fullmatch(path.name))
