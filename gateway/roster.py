"""The tokens that `thinwire users` has given out, and those that it has taken back.

A roster is a set of lines that only grows: each grants a token or revokes one. Two copies are
merged by their union, so a stale copy or an emptied store can't undo a revocation.
"""

import hashlib
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from ..store.config.settings import Settings

# The id of a token in the setting `users`. It may be weak, so its hash is stored only to revoke it.
IN_SETTINGS = "settings"
_SHOWN_DIGITS = 8


class _Line(BaseModel):
    """What is stored: a user's name, and the hash of a token that is granted or revoked."""

    user: str
    granted: str | None = None
    at: float | None = None
    revoked: str | None = None


class UserToken(NamedTuple):
    """One of a user's tokens, known by its hash."""

    user: str
    digest: str
    added_at: float | None  # None for one in the settings
    is_revoked: bool

    @property
    def id(self) -> str:
        return IN_SETTINGS if self.added_at is None else self.digest[:_SHOWN_DIGITS]


@dataclass(frozen=True, slots=True)
class Roster:
    """The stored lines, as far as they are known."""

    lines: frozenset[str] = frozenset()
    exists: bool = False  # users have been added or revoked, even if no line is left

    def __or__(self, other: "Roster") -> "Roster":
        return Roster(self.lines | other.lines, self.exists or other.exists)

    def tokens(self, settings: Settings) -> list[UserToken]:
        """Every user's tokens, oldest first, with those in the setting `users`."""
        lines = list(self._parsed())
        revoked = {line.revoked for line in lines}
        barred = {line.user for line in lines if line.revoked == IN_SETTINGS}
        digests = {user: digest_of(t.get_secret_value()) for user, t in settings.users.items()}
        named = [
            UserToken(user, digest, None, digest in revoked or user in barred)
            for user, digest in digests.items()
        ]
        added = [
            UserToken(line.user, line.granted, line.at or 0, line.granted in revoked)
            for line in lines
            if line.granted and line.user  # the empty name is the administrator's
        ]
        return named + sorted(added, key=lambda token: (token.added_at, token.digest))

    def _parsed(self) -> Iterator[_Line]:
        for line in self.lines:
            with suppress(ValidationError):  # a later version's
                yield _Line.model_validate_json(line)


def digest_of(token: str) -> str:
    """A token that thinwire makes has 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(token.encode(errors="surrogateescape")).hexdigest()


def new_token() -> str:
    return f"tw_{secrets.token_hex(32)}"


def granting(user: str, token: str, now: float) -> str:
    return _Line(user=user, granted=digest_of(token), at=now).model_dump_json(exclude_none=True)


def revoking(user: str, tokens: Iterable[UserToken], in_settings: bool) -> set[str]:
    """`in_settings` also revokes whatever token any gateway's settings give this user."""
    names = {token.digest for token in tokens} | ({IN_SETTINGS} if in_settings else set())
    return {_Line(user=user, revoked=name).model_dump_json(exclude_none=True) for name in names}
