"""What a store keeps of a conversation that it deletes, so that its return can be recognised.

A tombstone is a fact with no content, named by a hash of a user and of a result that was sent in
another form. It belongs to no user, so that a purge leaves no name behind.
"""

from collections.abc import Mapping

from ..request.entries import digest
from .records import Record

MAX_TOMBSTONES = 20_000  # in a store, where the oldest give way
OWNER, PREFIX, VALUE = "", "gone:", "{}"
PURGED = '{"purged":true}'  # the value where a user asked, so memory may not bring it back
DAMAGE = f"{PREFIX}damage"  # a store has this one if it has lost records and can't say which
_AT_EACH_END = 2  # a rewind keeps the first results, and a trim the last


def name_of(user: str, key: str) -> str:
    return PREFIX + digest(user, key.removesuffix("-pruned"))[:16]


def left_by(user: str, records: Mapping[str, Record]) -> set[str]:
    """The names of a conversation's tombstones. One that was never changed leaves none."""
    changed = [k for k, r in records.items() if r.freed or (r.form and not r.observed)]
    return {name_of(user, key) for key in (*changed[:_AT_EACH_END], *changed[-_AT_EACH_END:])}
