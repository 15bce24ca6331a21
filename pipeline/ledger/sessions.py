"""Which of a client's sessions a conversation belongs to, so that `purge` needs no trace."""

from pydantic import BaseModel

from .facts import Fact
from .ledger import Ledger


class Sessions(BaseModel, frozen=True):
    ids: frozenset[str] = frozenset()  # a client can resume or fork under a new id


def sessions_of(conversation: str) -> Fact[Sessions]:
    return Fact(f"sessions:{conversation}", Sessions, conversation)


def note_session(ledger: Ledger, user: str, conversation: str, session: str) -> None:
    fact = sessions_of(conversation)
    known = ledger.fact(user, fact) or Sessions()
    ledger.note(user, fact, Sessions(ids=known.ids | {session}))
