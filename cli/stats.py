"""`thinwire stats`."""

import time
from collections.abc import Iterator

import click

from ..gateway.config import load_config
from ..gateway.stats import Stats, compute_stats
from ..gateway.stores.storage import open_storage
from .output import json_option, money, print_json, print_table


@click.command("stats")
@click.option("--days", type=click.FloatRange(0, min_open=True), help="Only the last N days.")
@json_option
def command(days: float | None, as_json: bool) -> None:
    """Add up cost and savings over the stored traces."""
    config = load_config()
    with open_storage(config.home, config.settings) as storage:
        stats = compute_stats(storage.traces, time.time() - days * 86_400 if days else 0)
    if as_json:
        print_json(stats.model_dump(mode="json"))
    else:
        print_table(("", ""), _lines(stats))


def _lines(stats: Stats) -> Iterator[tuple[str, str]]:
    yield "requests", f"{stats.requests:,}, of which {stats.optimized:,} optimised"
    yield "conversations", f"{stats.conversations:,}"
    if stats.cost_usd is None:
        yield "cost", f"unknown: {stats.cost_reason}"
    else:
        share = "" if stats.saved_percent is None else f", {stats.saved_percent:.1f}%"
        yield "cost", f"{money(stats.cost_usd)}, from the provider's usage"
        yield "direct cost", f"{money(stats.direct_cost_usd)} (estimate)"
        yield "net saving", f"{money(stats.saved_usd)}{share} (estimate)"
    if stats.would_save_usd is not None:
        yield "observed", f"balanced would have saved {money(stats.would_save_usd)} (estimate)"
    if stats.unpriced_turns:
        yield "not priced", f"{stats.unpriced_turns:,} turns had no usage or no known price"
    if stats.subscription_requests:
        count = stats.subscription_requests
        yield "subscription", f"{count:,} requests are counted at their API-price equivalent"
    yield "tokens saved", f"{stats.tokens_saved:,} (estimate, over every prompt sent)"
    yield from ((f"  {name}", f"{count:,}") for name, count in stats.tokens_saved_by_stage.items())
    if stats.recalls:
        yield "recalls", f"{stats.recalls:,}, counted against the saving"
    if stats.keep_warm_requests:
        cost = money(stats.keep_warm_cost_usd)
        yield "keep-warm", f"{stats.keep_warm_requests:,} refreshes, {cost}, counted in the cost"
    for cause, misses in stats.cache_misses.items():
        yield f"misses: {cause}", f"{misses.requests:,} requests, {money(misses.cost_usd)}"
    for suspension in stats.suspensions:
        yield "pruning suspended", f"{suspension.model}, for a day: {suspension.reason}"
