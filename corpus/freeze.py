"""Copy logs and other files into a corpus, and write its manifest."""

import filecmp
import shutil
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from pathlib import Path

from .errors import BadInput
from .importers import read_log
from .importers.lines import LogFile
from .logs import files_in, is_named_like_a_log
from .manifest import CONVERSATIONS, Manifest, is_corpus, read_manifest, write_manifest

_NO_CONVERSION = b"# The files are hashed, so git must not change their line endings.\n* -text\n"


def freeze(
    paths: Sequence[Path], folder: Path, today: date, bucket_for: Callable[[Path], str]
) -> tuple[Manifest, list[str]]:
    """Adds to the corpus in `folder`. Also returns the files that were left out of it."""
    try:
        earlier = read_manifest(folder) if is_corpus(folder) else None
        if earlier is None and folder.exists() and any(files_in(folder)):
            raise BadInput("not a corpus, and not empty; choose a new folder", folder)
        copies, left_out = _plan(paths, folder, bucket_for)
        if earlier is None and not any(name.startswith(f"{CONVERSATIONS}/") for name in copies):
            raise BadInput("found no conversation to freeze; name logs or captured traffic")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, path in copies.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)
        if earlier is None:
            (folder / ".gitattributes").write_bytes(_NO_CONVERSION)
        about, priced_on = (earlier.about, earlier.priced_on) if earlier else ("", today)
        return write_manifest(folder, about, priced_on), left_out
    except OSError as error:
        raise BadInput(error.strerror or str(error), Path(error.filename or folder)) from error


def _plan(
    paths: Sequence[Path], folder: Path, bucket_for: Callable[[Path], str]
) -> tuple[dict[str, Path], list[str]]:
    """A folder gives only its logs: what else lies beside them could be anything, keys included."""
    copies: dict[str, Path] = {}
    left_out = []
    for path, name, is_named in _files(paths, folder):
        if (is_named or is_named_like_a_log(path)) and _is_log(path):
            name = f"{CONVERSATIONS}/{name}"
        elif is_named:
            name = f"{bucket_for(path)}/{name}"
        else:
            left_out.append(str(path))
            continue
        taken = copies.get(name, folder / name)
        if not taken.exists():
            copies[name] = path
        elif not filecmp.cmp(taken, path, shallow=False):
            raise BadInput(f"{name} is taken by another file; rename one, or delete the old", path)
    if not copies and left_out:
        raise BadInput(f"found no new log in {', '.join(map(str, paths))}")
    return copies, left_out


def _files(paths: Sequence[Path], folder: Path) -> Iterator[tuple[Path, str, bool]]:
    for path in paths:
        if path.is_dir():
            inside = folder.resolve()
            found = (
                pair for pair in files_in(path) if not pair[0].resolve().is_relative_to(inside)
            )
            yield from ((file, name, False) for file, name in found)
        elif path.is_file():
            yield path, path.name.lstrip("."), True
        else:
            raise BadInput("no such file or folder", path)


def _is_log(path: Path) -> bool:
    try:
        return bool(sum(1 for _ in read_log(LogFile(path, path.name))))
    except BadInput:
        return False
