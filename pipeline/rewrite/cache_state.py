"""What is known of the provider's cache for a request, before it is sent."""

from dataclasses import dataclass

from ..ledger import facts
from ..ledger.ledger import Past
from ..ledger.records import ConversationState, ObservedExpiry
from ..prices import Model
from ..request.request import Request
from ..trace import CacheMiss


@dataclass(frozen=True, slots=True)
class CacheState:
    idle: float | None  # since the client last sent any branch of this conversation
    is_cold: bool  # its lifetime is over
    was_refreshed: bool
    is_gone: bool = False  # and it is known not to have outlived that, so an edit costs nothing
    long_entries: int = 0  # that thinwire cached for an hour, and that are still there


def prefix_of(request: Request) -> dict[str, str]:
    """A hash of each field on which the cache depends, in the order in which a change loses it."""
    dialect, fields = request.dialect, request.fields
    names = (*dialect.preamble_fields, *dialect.history_settings, *dialect.cache_settings)
    return {name: fields[name].identity[:8] for name in names if name in fields}


def cache_state(past: Past, model: Model, now: float) -> CacheState:
    if past.parent is None or past.last_use is None:
        return CacheState(None, is_cold=False, was_refreshed=False)
    used_at = max(past.last_use.sent_at, past.last_use.refreshed_at)
    expired = now - used_at > max(past.parent.lifetime, model.lifetime)
    long_entries = past.parent.long_entries if now - used_at <= model.long_lifetime else 0
    is_gone = expired and not long_entries and _has_expired(past, model, now - used_at)
    # A pruning since this branch was last sent has left no cache of it either.
    is_stale = past.last_use.pruned_at > past.parent.at > 0
    return CacheState(
        idle=max(0, now - past.last_use.sent_at),
        is_cold=expired or is_stale,
        is_gone=is_gone or is_stale,
        long_entries=0 if is_stale else long_entries,
        was_refreshed=past.last_use.refreshed_at > past.last_use.sent_at,
    )


def _has_expired(past: Past, model: Model, idle: float) -> bool:
    """Some providers keep a cache longer than they promise, so it takes a miss to know."""
    seen = past.fact(facts.observed_expiry(model.name)) or ObservedExpiry()
    has_missed = seen.shortest_miss is not None and idle >= seen.shortest_miss
    return idle > seen.longest_hit and (has_missed or idle > model.kept_at_most)


def likely_cause(past: Past, cache: CacheState, state: ConversationState) -> CacheMiss:
    parent = past.parent
    if parent is None:
        return CacheMiss(cause="no earlier request of this conversation was seen", by="unknown")
    if cache.is_cold and past.last_use and past.last_use.pruned_at > parent.at > 0:
        return CacheMiss(cause="the client went back to a branch that had expired", by="expiry")
    if cache.is_cold:
        minutes = (cache.idle or 0) / 60
        pause = f"{minutes:.0f} minutes" if minutes < 120 else f"{minutes / 60:.0f} hours"
        return CacheMiss(cause=f"expiry, after {pause}", by="expiry")
    if parent.model != state.model:
        return CacheMiss(cause="the client changed the model", by="client")
    for name in state.prefix | parent.prefix:
        if parent.prefix.get(name) != state.prefix.get(name):
            return CacheMiss(cause=f"the client changed `{name}`", by="client")
    if not past.is_unbroken:
        return CacheMiss(cause="the client changed the history", by="client")
    if state.is_restored and not parent.is_restored:
        return CacheMiss(cause="thinwire sent withheld text again", by="thinwire")
    if parent.pruned and not state.pruned:
        return CacheMiss(cause="thinwire withdrew a pruning", by="thinwire")
    if state.fallbacks > parent.fallbacks:
        return CacheMiss(cause="thinwire replaced a reference that lost its target", by="thinwire")
    return CacheMiss(cause="nothing that thinwire can see changed", by="unknown")
