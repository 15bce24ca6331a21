"""Read the files, folders and standard input that `optimize` was given."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ...store.errors import UserError
from .documents import MAX_FILE_MB, MAX_TOTAL_MB, Document
from .folders import Rules, walk

STDIN = "-"

# Files that probably hold a credential are skipped, so that a folder can be pasted without them.
_SECRET_NAMES = (
    ".env .env.* *.env .envrc .netrc _netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials"
    " id_rsa id_dsa id_ecdsa id_ed25519 *.pem *.key *.p12 *.pfx *.ppk *.jks *.keystore *.kdbx"
    " *.tfstate *.tfstate.* *.tfvars kubeconfig credentials credentials.json .credentials.json"
    " secrets.json secrets.toml secrets.yaml secrets.yml client_secret*.json service-account*.json"
)
_TEMPLATES = (".example", ".sample", ".template", ".dist")
_SECRETS = {
    what: re.compile(pattern, re.ASCII)
    for what, pattern in {
        "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----(?:\s|\\n){1,4}\w",
        "an AWS access key": r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
        "an API key": r"\b(?:sk-(?=[\w-]{0,60}\d)[\w-]{32}|[sr]k_live_\w{20}|AIza[\w-]{35})",
        "an access token": (
            r"\b(?:gh[opsur]_\w{36}|github_pat_\w{40}|glpat-[\w-]{20}|xox[abpr]-\d[\w-]{20}"
            r"|npm_[A-Za-z0-9]{36}|hf_[A-Za-z0-9]{34})"
        ),
    }.items()
}
_SNIFF = 8192
_WIDE_BOMS = (b"\xff\xfe", b"\xfe\xff", b"\x00\x00\xfe\xff")
_BINARY = re.compile(rb"\x00|^(?:%PDF-|\x89PNG|GIF8[79]a|\xff\xd8\xff|PK\x03\x04|\x1f\x8b)")


class Skipped(NamedTuple):
    name: str
    reason: str


@dataclass(slots=True)
class Sources:
    by_location: dict[str, Document] = field(default_factory=dict)
    skipped: dict[str, Skipped] = field(default_factory=dict)  # by location too
    size: int = 0  # of the documents, in bytes

    @property
    def documents(self) -> list[Document]:
        return list(self.by_location.values())

    def add(self, name: str, location: str, data: bytes) -> None:
        self.skipped.pop(location, None)
        if location in self.by_location:
            return
        self.size += len(data)
        if self.size > MAX_TOTAL_MB << 20:
            raise UserError(
                f'with "{name}", the inputs are over the limit of {MAX_TOTAL_MB} MB in all;'
                " name fewer, or pass --exclude"
            )
        self.by_location[location] = Document(data.decode(errors="surrogateescape"), name, location)


def read_sources(
    paths: Sequence[str], stdin: BinaryIO, pins: Sequence[str] = (), excluded: Sequence[str] = ()
) -> Sources:
    """A file that is named or pinned is always read: only folders are filtered."""
    sources = Sources()
    for name in dict.fromkeys([*paths, *(pin for pin in pins if Path(pin).is_file())]):
        path = Path(name)
        if name == STDIN:
            sources.add(STDIN, STDIN, _within_limit(stdin, "standard input"))
        elif name and path.is_dir():
            _read_folder(path, excluded, sources)
        else:
            try:
                with path.open("rb") as file:
                    data = _within_limit(file, f'"{name}"')
            except OSError as error:
                raise UserError(f'cannot read "{name}": {error.strerror}') from error
            sources.add(path.as_posix(), path.resolve().as_posix(), data)
    for pin in pins:
        _pin(pin, sources)
    return sources


def _within_limit(file: BinaryIO, name: str) -> bytes:
    """It reads no further than the limit, since a pipe may never end."""
    data = file.read((MAX_FILE_MB << 20) + 1)
    if len(data) > MAX_FILE_MB << 20:
        raise UserError(f"{name} is over the limit of {MAX_FILE_MB} MB; pass a part of it")
    return data


def _read_folder(folder: Path, excluded: Sequence[str], sources: Sources) -> None:
    root = folder.resolve()
    for found in walk(root, excluded):
        path = Path(found.filename) if isinstance(found, OSError) else found
        name, location = (folder / path.relative_to(root)).as_posix(), path.as_posix()
        try:
            if isinstance(found, OSError):
                raise found
            content = _content(path)
        except OSError as error:
            content = f"unreadable: {error.strerror}"
        if isinstance(content, bytes):
            sources.add(name, location, content)
        elif location not in sources.by_location:
            sources.skipped[location] = Skipped(name, content)


def _content(path: Path) -> bytes | str:
    """The bytes, or the reason to go without them."""
    if path.is_symlink():
        return "a symbolic link"
    if not path.is_file():
        return "not a regular file"
    if _secret_by_name(path.name):
        return "likely a secret, by its name"
    with path.open("rb") as file:
        data = file.read(_SNIFF)
        if _BINARY.search(data) and not data.startswith(_WIDE_BOMS):
            return "binary"
        if path.stat().st_size > MAX_FILE_MB << 20:
            return f"larger than {MAX_FILE_MB} MB"
        data += file.read()
    # Without its zero bytes, a key in UTF-16 reads as it does in ASCII.
    secret = _secret_in(data.replace(b"\0", b"").decode("latin-1"))
    return f"likely a secret: {secret}" if secret else data


def _pin(pin: str, sources: Sources) -> None:
    """A path from here, or else a pattern or a path's ending, as in .gitignore."""
    if pin != STDIN and Path(pin).exists():
        target = Path(pin).resolve()
        matched = [at for at in sources.by_location if Path(at).is_relative_to(target)]
    else:
        rules = Rules.parse(Path(), [f"**/{Path(pin).as_posix()}"])
        matched = [at for at in sources.by_location if rules.spec.match_file(at)]
    if not matched:
        raise UserError(f'--pin "{pin}" matches none of the files that were read')
    for location in matched:
        sources.by_location[location] = replace(sources.by_location[location], is_pinned=True)


def _secret_by_name(name: str) -> bool:
    name = name.lower()
    return not name.endswith(_TEMPLATES) and any(
        fnmatchcase(name, p) for p in _SECRET_NAMES.split()
    )


def _secret_in(text: str) -> str | None:
    """Says what and where, never the secret itself."""
    for what, pattern in _SECRETS.items():
        if found := pattern.search(text):
            line = text.count("\n", 0, found.start()) + 1
            return f"{what} on line {line}"
    return None
