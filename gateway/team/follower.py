"""Keep a running server's users in step with the store."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing

from ...pipeline.ledger.store import StoreError
from ...store.config.home import Home
from ...store.errors import UserError
from ..access import Gate
from ..recording.log import Logger
from ..roster import Roster
from .roster_stores import RosterStore, roster_stores

POLL_SECONDS = 1.0


@asynccontextmanager
async def following_users(
    gate: Gate, home: Home, logger: Logger, repairs: bool = True
) -> AsyncIterator[None]:
    """The gate knows the stored users from the start of the block, and follows them to its end.

    With `repairs`, a store that lacks some of what is known here is given it.
    """
    store, copy = roster_stores(home, gate.settings)
    loop, stopping = asyncio.get_running_loop(), threading.Event()

    def take(roster: Roster) -> None:
        before = gate.admitted_tokens
        gate.update(roster=roster)
        added, revoked = gate.admitted_tokens - before, before - gate.admitted_tokens
        for event, tokens in (("a token was added", added), ("a token was revoked", revoked)):
            for token in sorted(tokens, key=lambda token: token.user):
                logger.info(event, user=token.user, id=token.id)

    def follow() -> None:
        while not stopping.wait(POLL_SECONDS):
            follower.sync(lambda roster: loop.call_soon_threadsafe(take, roster))

    with closing(store):
        try:
            follower = _Follower(store.read(), [store, copy] if copy else [store], logger, repairs)
        except StoreError as error:
            raise UserError(f"cannot tell which users may come in: {error}") from error
        follower.sync(lambda _: None)
        gate.update(roster=follower.known)
        # Its own thread: the loop's default ones can all be waiting for a provider's name.
        thread = threading.Thread(target=follow, name="user-follower", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            await asyncio.to_thread(thread.join)


class _Follower:
    """Merges what the stores hold into what it knows, and never forgets any of it."""

    def __init__(
        self, known: Roster, stores: Sequence[RosterStore], logger: Logger, repairs: bool
    ) -> None:
        self.known = known
        self._stores, self._logger, self._repairs = stores, logger, repairs
        self._failing: set[RosterStore] = set()

    def sync(self, on_change: Callable[[Roster], object]) -> None:
        for store in self._stores:
            try:
                self._sync(store, on_change)
            except StoreError as error:
                if store not in self._failing:
                    self._failing.add(store)
                    event = "the store of users is failing, so the last known users stand"
                    self._logger.warning(event, error=str(error))
            else:
                if store in self._failing:
                    self._failing.remove(store)
                    self._logger.info("the store of users works again")

    def _sync(self, store: RosterStore, on_change: Callable[[Roster], object]) -> None:
        stored = store.read()
        if (merged := self.known | stored) != self.known:
            self.known = merged
            on_change(merged)
        if self._repairs and (missing := merged.lines - stored.lines):
            store.add(missing)
