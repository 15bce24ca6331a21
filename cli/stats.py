"""`thinwire stats`."""

import time
from collections.abc import Callable, Iterator

import click

from ..gateway.config.sources import load_config
from ..gateway.reports.holdout import Difference, Holdout
from ..gateway.reports.stats import DAY, Stats, compute_stats
from ..gateway.stores.storage import open_storage
from ..stages.text.wording import counted
from .output import json_option, money, print_json, print_table
from .traces import days_option, no_requests, user_option


@click.command("stats")
@days_option
@user_option
@json_option
def command(days: float | None, user: str | None, as_json: bool) -> None:
    """Add up cost and savings over the stored traces."""
    config = load_config()
    with open_storage(config.home, config.settings) as storage:
        stats = compute_stats(storage.traces, time.time() - days * DAY if days else 0, user)
    if as_json:
        print_json(stats.model_dump(mode="json"))
    elif not stats.requests:
        click.echo(no_requests(filtered=bool(days or user)))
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
        yield from ((f"  {name}", money(usd)) for name, usd in stats.saved_usd_by_stage.items())
    if stats.would_save_usd is not None:
        yield "observed", f"balanced would have saved {money(stats.would_save_usd)} (estimate)"
    if stats.unpriced_turns:
        yield (
            "not priced",
            f"{counted(stats.unpriced_turns, 'turn')} had no usage or no known price",
        )
    if stats.subscription_requests:
        count = stats.subscription_requests
        yield "subscription", f"{counted(count, 'request')}, counted at the API-price equivalent"
    yield "tokens saved", f"{stats.tokens_saved:,} (estimate, over every prompt sent)"
    yield from ((f"  {name}", f"{count:,}") for name, count in stats.tokens_saved_by_stage.items())
    if stats.recalls:
        yield "recalls", f"{stats.recalls:,}, counted against the saving"
    if stats.keep_warm_requests:
        cost = money(stats.keep_warm_cost_usd)
        yield (
            "keep-warm",
            f"{counted(stats.keep_warm_requests, 'request')}, {cost}, counted in the cost",
        )
    for cause, misses in stats.cache_misses.items():
        yield (
            f"misses: {cause}",
            f"{counted(misses.requests, 'request')}, {money(misses.cost_usd)}",
        )
    for suspension in stats.suspensions:
        yield "pruning suspended", f"{suspension.model}, for a day: {suspension.reason}"
    if stats.holdout:
        yield from _holdout_lines(stats.holdout)


def _holdout_lines(holdout: Holdout) -> Iterator[tuple[str, str]]:
    treated, held = holdout.treated_conversations, holdout.holdout_conversations
    yield "holdout", f"{counted(treated, 'conversation')} treated against {held:,} left alone"
    yield "  mean cost", _difference(holdout.cost_usd, money)
    yield (
        "  mean turns",
        _difference(holdout.turns, lambda mean: "-" if mean is None else f"{mean:.1f}"),
    )
    if holdout.unpriced_conversations:
        yield "  not priced", f"{holdout.unpriced_conversations:,}, left out of the cost"


def _difference(difference: Difference, show: Callable[[float | None], str]) -> str:
    means = f"{show(difference.treated)} against {show(difference.holdout)}"
    if difference.interval_percent is None:
        return f"{means}; {difference.reason}"
    low, high = difference.interval_percent
    interval = f"95% interval {low:+.1f}% to {high:+.1f}%"
    return f"{means}: {difference.change_percent:+.1f}% ({interval}), {difference.verdict}"
