"""Advice on settings: what `thinwire tune` last found, and what traces alone can price."""

from collections import defaultdict
from collections.abc import Iterator
from math import ceil
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from ...pipeline.accounting.keep_warm import interval
from ...stages.history import LONG_MARK, SHORT_MARK
from ...stages.registry import STAGE_NAMES
from ...store.config.home import Home
from ...store.config.settings import Settings
from ...store.sqlite_traces import SqliteTraces
from ...store.trace_filter import TraceFilter
from .adviser import Offer, recommend
from .stats import Stats

_MAX_REFRESHES = 48
_REFRESHABLE = "dialect = 'anthropic' AND NOT subscription"


LeverState = Literal["recommended", "applied", "not recommended", "needs a trial"]


class PricedLever(BaseModel):
    """Figures are percent of the direct bill. They are simulated."""

    name: str
    client: str
    summary: str
    state: LeverState
    bill_saved: float | None = None
    worst_saved: float | None = None  # of the bill of the conversation that fares worst
    reason: str | None = None  # why it has no figure, or is not recommended
    risk: str
    needs_naming: bool = False  # it can lose instructions or reasoning, so `--yes` leaves it out
    ceiling: float | None = None  # the most that it could save, where no saving can be worked out
    trial_saved: float | None = None  # percent of the cost per solved task, in the user's trial
    command: str | None = None  # that would measure it


class Tuning(BaseModel):
    made_at: float
    source: str
    subscription: bool = False  # some of the money is then the API-price equivalent
    bill_usd: float | None = None  # direct
    bill_saved: float | None = None  # by the recommended and the applied levers together
    levers: list[PricedLever] = []


def tuning_file(home: Home) -> Path:
    return home.state / "tune.json"


class Advice(BaseModel):
    setting: str  # as a line of the config file
    saving_usd: float  # an estimate
    why: str


class Idle(NamedTuple):
    """A cache that would have been refreshed until its client came back, or up to a limit."""

    refreshes_needed: float
    refresh_usd: float
    miss_usd: float


def best_setting(
    traces: SqliteTraces, settings: Settings, stats: Stats, only: TraceFilter
) -> Advice | None:
    """The one that saves most, of those that the adviser recommends."""
    if (direct_usd := (stats.cost_usd or 0) + (stats.saved_usd or 0)) <= 0:
        return None
    offers = {Offer(): advice for advice in _candidates(traces, settings, stats, only)}
    objections = recommend(
        list(offers), lambda some: 100 * sum(offers[o].saving_usd for o in some) / direct_usd
    )
    return next((offers[offer] for offer, why_not in objections.items() if not why_not), None)


def _candidates(
    traces: SqliteTraces, settings: Settings, stats: Stats, only: TraceFilter
) -> Iterator[Advice]:
    if stats.would_save_usd:
        why = "That is over the requests that ran in observe mode, without pruning or cache marks."
        yield Advice(setting='mode = "balanced"', saving_usd=stats.would_save_usd, why=why)
    for stage, usd in stats.saved_usd_by_stage.items():
        if stage == "keep_warm":
            why = "Refreshing idle caches cost more than the misses that it prevented."
            yield Advice(setting="keep_warm = false", saving_usd=-usd, why=why)
        elif stage in STAGE_NAMES:
            names = '", "'.join(sorted({*settings.disabled_stages, stage}))
            why = f"The stage {stage} cost more than it saved on this traffic."
            yield Advice(setting=f'disabled_stages = ["{names}"]', saving_usd=-usd, why=why)
    if "expiry" in stats.cache_misses and not (settings.keep_warm or stats.keep_warm_requests):
        why = "Anthropic caches expired during pauses. This is a best case, net of the refreshes."
        saving = keep_warm_saving(list(idle_caches(traces, only)))
        yield Advice(setting="keep_warm = true", saving_usd=saving, why=why)


def keep_warm_saving(caches: list[Idle]) -> float:
    """With the best limit on refreshes in a row, which the real policy has to learn."""
    by_need: dict[float, list[float]] = defaultdict(lambda: [0, 0])
    for needed, refresh_usd, miss_usd in caches:
        sums = by_need[min(needed, _MAX_REFRESHES + 1)]
        sums[:] = sums[0] + refresh_usd, sums[1] + miss_usd
    return max(
        sum(
            miss_usd * (needed <= limit) - refresh_usd * min(needed, limit)
            for needed, (refresh_usd, miss_usd) in by_need.items()
        )
        for limit in range(_MAX_REFRESHES + 1)
    )


def idle_caches(traces: SqliteTraces, only: TraceFilter) -> Iterator[Idle]:
    read, (where, scope) = traces.database.read, only.where()
    expired = read(
        "SELECT model, miss_tokens, cache_write_long > 0, pause_seconds, miss_cost_usd FROM traces"
        f" WHERE miss_by = 'expiry' AND {_REFRESHABLE} AND pause_seconds AND miss_cost_usd"
        f" AND {where}",
        scope,
    )
    # No request says that a conversation has ended, so each ending wastes a full run.
    ended = read(
        "SELECT model, total(cache_read + cache_write) FROM traces"
        f" WHERE seq IN (SELECT last_turn FROM conversations) AND {_REFRESHABLE} AND {where}"
        " GROUP BY 1",
        scope,
    )
    prices = {model: _read_price(traces, model) for model in {row[0] for row in expired}}
    for model, tokens, is_long, pause, miss_usd in expired:
        lifetime = LONG_MARK if is_long and pause > LONG_MARK else SHORT_MARK
        if price := prices[model]:
            needed = max(1, ceil((pause - lifetime) / interval(lifetime)))
            yield Idle(needed, tokens * price, miss_usd)
    for model, tokens in ended:
        yield Idle(float("inf"), tokens * (prices.get(model) or _read_price(traces, model)), 0)


def _read_price(traces: SqliteTraces, model: str) -> float:
    """Per token, as it was last billed. 0 if this model has never read from the cache."""
    rows = traces.database.read(
        "SELECT cache_read_usd / cache_read FROM traces WHERE model = ? AND cache_read_usd"
        " ORDER BY seq DESC LIMIT 1",
        (model,),
    )
    return float(rows[0][0]) if rows else 0
