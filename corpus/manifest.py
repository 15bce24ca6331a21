"""A frozen corpus: copies of files in buckets, and a manifest that holds their hashes."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from .errors import BadInput

BUNDLED = Path(__file__).parent / "data"
MANIFEST = "manifest.json"
CONVERSATIONS = "conversations"  # every other bucket holds files for `optimize`


class Manifest(BaseModel, frozen=True):
    thinwire_corpus: Literal[1]
    about: str = ""
    priced_on: date  # some prices change on a set date, and a baseline must not
    buckets: dict[str, int]
    files: dict[str, str]  # SHA-256, by path


@dataclass(frozen=True, slots=True)
class Corpus:
    folder: Path
    manifest: Manifest

    @property
    def logs(self) -> list[str]:
        return [name for name in self.manifest.files if bucket_of(name) == CONVERSATIONS]

    @property
    def texts(self) -> list[str]:
        return [name for name in self.manifest.files if bucket_of(name) != CONVERSATIONS]


class Agreement(NamedTuple):
    """Whether one item of a corpus gives the same bytes by both of its routes."""

    name: str
    mode: str
    routes: str
    agrees: bool


def is_corpus(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and (folder / CONVERSATIONS).is_dir()


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        data = path.read_bytes()
        encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        return Manifest.model_validate_json(data.decode(encoding, errors="replace"))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    except ValidationError as error:
        problem = error.errors()[0]
        where = "".join(f'"{step}": ' for step in problem["loc"])
        raise BadInput(f"{path} is not a corpus manifest: {where}{problem['msg']}") from None


def open_corpus(folder: Path) -> Corpus:
    """Raises `BadInput`, naming each file that is not as it was frozen."""
    manifest, found = read_manifest(folder), hashes_in(folder)
    listed = manifest.files
    problems = [f"{name} is missing" for name in listed if name not in found]
    problems += [f"{name} is not in the manifest" for name in found if name not in listed]
    problems += [
        f"{name} has changed" for name in found if found[name] != listed.get(name, found[name])
    ]
    counts = bucket_counts(listed)
    problems += [
        f"the bucket {name} lists {counts.get(name, 0)} files, not {manifest.buckets.get(name, 0)}"
        for name in sorted(counts.keys() | manifest.buckets.keys())
        if counts.get(name) != manifest.buckets.get(name)
    ]
    if problems:
        advice = f"If that is meant, run `thinwire corpus freeze --to {folder}`."
        heading = f"the corpus in {folder} does not match its manifest:"
        raise BadInput("\n  ".join([heading, *problems]) + f"\n{advice}")
    return Corpus(folder, manifest)


def hashes_in(folder: Path) -> dict[str, str]:
    """Of the files in buckets. An installer compiles Python files, and a desktop adds dot files."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.glob("*/**/*")}
    hashes = {}
    for name, path in sorted(paths.items()):
        if path.is_file() and not any(p.startswith((".", "__pycache__")) for p in name.split("/")):
            try:
                with path.open("rb") as file:
                    hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise BadInput(f"cannot read {path}: {error.strerror}") from error
    return hashes


def bucket_of(name: str) -> str:
    return name.partition("/")[0]


def bucket_counts(files: dict[str, str]) -> dict[str, int]:
    return dict(Counter(map(bucket_of, files)))


def write_manifest(folder: Path, about: str, priced_on: date) -> Manifest:
    files = hashes_in(folder)
    manifest = Manifest(
        thinwire_corpus=1,
        about=about,
        priced_on=priced_on,
        buckets=bucket_counts(files),
        files=files,
    )
    (folder / MANIFEST).write_bytes(manifest.model_dump_json(indent=2).encode() + b"\n")
    return manifest
