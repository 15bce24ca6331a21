"""What `exec` tells the user before and after a run."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import click

from ..features.clients.plan import LaunchPlan
from ..features.clients.routes import DEFAULT
from ..features.clients.sdk import SdkProgram
from ..features.clients.totals import RunTotals
from ..gateway.access import is_loopback
from ..gateway.config.home import make_private_folder
from ..gateway.errors import UserError
from ..stages.text.wording import counted
from .config import without_tokens
from .output import harmless, money

_MAX_PROBLEMS = 3


def say(lines: Iterable[str]) -> None:
    with suppress(OSError):  # the terminal has gone, and the child's status still counts
        for line in lines:
            click.echo(f"thinwire: {harmless(line)}", err=True)


def first_run_notes(plan: LaunchPlan) -> list[str]:
    """Once for each client."""
    client, seen = plan.client, plan.config.home.state / "introduced"
    try:
        make_private_folder(seen)
        (seen / client.name).touch(exist_ok=False)
    except FileExistsError:
        return []
    except OSError:
        pass
    notes = [
        *client.caveats,
        "A subscription login works, but its terms may restrict proxies. Anthropic's don't say"
        " whether your own counts. An API key raises no such question.",
        "Resume a conversation through thinwire too. Without it, the cache is written again"
        " and earlier reasoning is lost.",
    ]
    return [f"first run with {client.title}, so this is said once:", *(f"- {n}" for n in notes)]


def warnings(plan: LaunchPlan) -> Iterator[str]:
    team = plan.config.settings.url
    yield from plan.client.warnings(not team or is_loopback(urlsplit(team).hostname or ""))
    for route in plan.routes:
        if route.path is None and route.upstream.source != DEFAULT:
            yield (
                f"{route.key}, from {route.upstream.source}, names an upstream of your own,"
                " so that traffic does not go through the team's gateway."
            )


def summary(plan: LaunchPlan, tally: RunTotals | UserError, status: int) -> Iterator[str]:
    if isinstance(tally, UserError):
        yield f"no figures for this run: {tally}"
        return
    if tally.requests <= 0:
        yield f"no request came through. Likely cause: {_likely_cause(plan, status)}"
    else:
        yield f"{counted(tally.requests, 'request')}, {_figures(tally)}."
    for problem, count in tally.problems.most_common(_MAX_PROBLEMS):
        yield f"{problem} ({counted(count, 'time')})"
    if tally.requests <= 0:
        return
    if url := plan.config.settings.url:
        yield f"that is all your traffic during this run; details: {without_tokens(url)}/thinwire/"
    else:
        yield "details: `thinwire traces`, `thinwire stats` or `thinwire dashboard`"


def _figures(tally: RunTotals) -> str:
    tokens = f"{tally.tokens_saved:,} tokens"
    if not tally.priced_requests:
        return f"cost unknown (no reply had both usage and a known price), saved about {tokens}"
    cost = f"cost {money(tally.cost_usd)}"
    if tally.subscription_requests:
        cost += " (API-price equivalent)"
    if tally.unpriced_turns:
        cost += f" plus {counted(tally.unpriced_turns, 'turn')} without a price"
    if tally.would_save_usd:
        return f"{cost}, balanced would have saved {money(tally.would_save_usd)} (estimate)"
    saved = tally.direct_cost_usd - tally.cost_usd
    share = f"{100 * saved / tally.direct_cost_usd:.1f}%, " if tally.direct_cost_usd else ""
    return f"{cost}, saved {money(saved)} ({share}{tokens}; estimate)"


def _likely_cause(plan: LaunchPlan, status: int) -> str:
    client = plan.client
    with suppress(UserError):
        if obstacle := client.obstacle():
            return obstacle
    if status:
        return f"{client.title} failed (status {status}) before it called a model."
    if isinstance(client, SdkProgram):
        return (
            "the program called no model, or sets a base URL in its own code or settings."
            " `thinwire exec --dry-run` lists the variables that it is given."
        )
    return (
        f"{client.title} was given no prompt, or left the work to a background or cloud session."
        " If it did answer, run `thinwire doctor`."
    )
