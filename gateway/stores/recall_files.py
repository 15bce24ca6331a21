"""Withheld originals as files, which an agent reads with its own tools."""

import os
import secrets
import time
from collections.abc import Callable, Collection
from pathlib import Path

from ...pipeline.ledger.records import Record
from ...pipeline.ledger.store import Batch, Store, StoreError
from ..config.home import make_private_folder, open_private

_GRACE_SECONDS = 600  # a file is written just before its original is committed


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
    make_private_folder(folder)
    partial = folder / f"{recall_id}.{secrets.token_hex(4)}.partial"
    with os.fdopen(open_private(partial, os.O_WRONLY), "wb") as file:
        file.write(text.encode(errors="backslashreplace"))
    partial.replace(folder / f"{recall_id}.txt")


def sweep_recall_files(
    root: Path, is_wanted: Callable[[str], bool], grace: float = _GRACE_SECONDS
) -> None:
    for path in root.glob("*/*.*"):
        try:
            is_settled = path.stat().st_mtime <= time.time() - grace
            if is_settled and not (path.suffix == ".txt" and is_wanted(path.stem)):
                path.unlink()
        except FileNotFoundError:  # another gateway on this home was quicker
            continue
