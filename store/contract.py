"""What the gateway asks of the ledger's store, beyond what the pipeline does."""

from typing import Protocol

from ..pipeline.ledger.store import Store


class NewerSchema(Exception):
    """A later thinwire has changed the store in a way that this one can't read."""

    def __init__(self, store: str, needed: int, known: int) -> None:
        super().__init__(
            f"{store} needs format {needed} and this thinwire reads up to {known}; upgrade thinwire"
        )


class LedgerStore(Store, Protocol):
    """Where `user` or `conversation` is None, any matches."""

    @property
    def salt(self) -> bytes:
        """For hashing credentials. It is the same for all who share the store."""

    @property
    def size(self) -> int: ...

    def original(self, user: str | None, key_prefix: str) -> str | None: ...

    def has_original(self, key_prefix: str) -> bool: ...

    def conversations(self, user: str | None) -> list[tuple[str, str]]:
        """The user and the id of each."""

    def evict_before(self, moment: float) -> None: ...

    def evict_oldest(self) -> bool:
        """False when only the conversation that was used last is left."""

    def purge(self, user: str | None, conversation: str | None) -> int:
        """Returns how many conversations went."""

    def tidy(self) -> None: ...

    def close(self) -> None: ...
