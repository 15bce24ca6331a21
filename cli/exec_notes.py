"""Run a client for `exec`, a shell or an editor, and tell the user about it before and after."""

import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal

import click

from ..features.clients.contract import Client
from ..features.clients.direct import launched_directly, unheld_budget
from ..features.clients.launch import with_levers
from ..features.clients.nesting import origin_of
from ..features.clients.plan import LaunchPlan, protect_budget
from ..features.clients.sdk import SdkProgram
from ..features.clients.session import run_session
from ..features.clients.totals import RunTotals
from ..store.config.home import make_private_folder
from ..store.config.settings import Settings
from ..store.config.sources import Config
from ..store.errors import UserError
from .config import without_tokens
from .wording import counted, harmless, money, percent
from .wrapper import directly

SUBSCRIPTION_TERMS = (
    "A subscription login works, but its terms may restrict proxies, even your own."
    " An API key raises no such question."
)
_MAX_PROBLEMS = 3

Caller = Literal["exec", "shell", "editor"]


def say(lines: Iterable[str]) -> None:
    with suppress(OSError):  # the terminal has gone, and the child's status still counts
        for line in lines:
            click.echo(f"thinwire: {harmless(line)}", err=True)


def execute(plan: LaunchPlan, caller: Caller = "exec") -> int:
    """Runs the client, behind a gateway if it can have one. All that is said goes to stderr."""
    client, settings = plan.client, plan.config.settings
    given = client.invocation
    words = [*given.program, *given.args]
    if not client.takes_flags:  # it manages sessions that have gateways of their own
        check_unrouted(client, settings)
        client.before_going_direct()
        return directly(words)
    if obstacle := plan.obstacle:
        announce_direct(client, settings, obstacle)
        return _without_gateway(client, plan.config)  # its levers need none
    if plan.direct:
        protect_budget(client, settings, plan.direct[0])

    def introduce() -> None:
        if caller != "editor":  # whose log nobody reads
            say(first_run_notes(plan, is_installed=caller == "shell"))
        say(warnings(plan))

    status, tally = run_session(plan, introduce)
    say(brief_summary(plan, tally) if caller == "shell" else summary(plan, tally, status))
    return status


def execute_direct(client: Client, config: Config) -> int:
    """Runs a client that the user has installed as direct."""
    say(filter(None, [unheld_budget(config.settings, client.name)]))
    if not (client.needs_gateway or client.unrouted_word in client.unrouted_with_levers):
        return directly([*client.invocation.program, *client.invocation.args])
    levers = config.settings.levers.get(client.name, {}).values()
    return _without_gateway(with_levers(client, levers), config)


def _without_gateway(client: Client, config: Config) -> int:
    with launched_directly(client, config) as launch:
        return directly(list(launch.command), launch.env)


def announce_direct(client: Client, settings: Settings, reason: str) -> None:
    """Says why the client is about to run with no gateway. Raises `UserError` under a budget."""
    protect_budget(client, settings, reason)
    say([f"{client.name} runs without thinwire: {reason}"])


def check_unrouted(client: Client, settings: Settings) -> None:
    """Raises `UserError` if the command itself asks for a way past a budget."""
    if word := client.unrouted_word:
        protect_budget(client, settings, f"`{client.name} {word}` works only without a gateway.")


def first_run_notes(plan: LaunchPlan, is_installed: bool = False) -> list[str]:
    """Once for each client."""
    client = plan.client
    notes = [*client.losses]
    if not isinstance(client, SdkProgram):  # which hears of it once it has used a login
        notes.append(SUBSCRIPTION_TERMS)
    if not is_installed:
        notes.append(
            "Resume a conversation through thinwire too. Without it, the cache is written again"
            " and earlier reasoning is lost."
        )
    if not _is_first_time(plan, client.name):
        return []
    return [f"first run with {client.title}, so this is said once:", *(f"- {n}" for n in notes)]


def warnings(plan: LaunchPlan) -> Iterator[str]:
    yield from plan.client.warnings()
    yield from plan.direct
    for route in plan.chained[:1]:
        yield (
            f"the upstream {origin_of(route.upstream.value)}, from {route.upstream.source}, looks"
            " like a thinwire gateway already, so requests would pass through two. Remove that"
            " URL, or set THINWIRE_URL to use that gateway alone."
        )


def summary(plan: LaunchPlan, tally: RunTotals | UserError, status: int) -> Iterator[str]:
    if isinstance(tally, RunTotals) and tally.requests <= 0 and not tally.goes_on:
        yield f"no request came through. Likely cause: {_likely_cause(plan, status)}"
    yield from brief_summary(plan, tally)
    if isinstance(tally, RunTotals) and tally.requests > 0:
        yield "details: `thinwire traces`, `thinwire stats` or `thinwire dashboard`"
        if not tally.goes_on and (resume := _resume_command(plan, tally)):
            yield f"to resume through thinwire: {resume}"


def brief_summary(plan: LaunchPlan, tally: RunTotals | UserError) -> Iterator[str]:
    """Nothing, after a run in which nothing happened."""
    if isinstance(tally, UserError):
        yield f"no figures for this run: {tally}"
        return
    if tally.requests > 0:
        whose = " That is all your traffic during this run." if plan.config.settings.url else ""
        yield f"{counted(tally.requests, 'request')}, {_figures(tally)}.{whose}"
    if tally.goes_on:
        yield "work in the background goes on through thinwire; `thinwire stats` will include it"
    for problem, count in tally.problems.most_common(_MAX_PROBLEMS):
        yield f"{problem} ({counted(count, 'time')})"
    is_program = isinstance(plan.client, SdkProgram)
    if tally.subscription_requests and is_program and _is_first_time(plan, "subscription"):
        yield SUBSCRIPTION_TERMS


def as_typed(words: Sequence[str]) -> str:
    return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)(words)


def _is_first_time(plan: LaunchPlan, topic: str) -> bool:
    seen = plan.config.home.state / "introduced"
    try:
        make_private_folder(seen)
        (seen / topic).touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True


def _resume_command(plan: LaunchPlan, tally: RunTotals) -> str | None:
    """With the flags that chose where this run's requests went, and how they were rewritten."""
    client, config = plan.client, plan.config
    if not (args := client.resume_args(tally.sessions.get(client.name))):
        return None
    flags = []
    for name in ("upstream", "mode", "recall"):
        if config.sources.get(name) == f"the flag --{name}":
            flags += [f"--{name}", without_tokens(str(getattr(config.settings, name)))]
    return as_typed(["thinwire", "exec", *flags, "--", *client.invocation.program, *args])


def _figures(tally: RunTotals) -> str:
    tokens = f"{tally.tokens_saved:,} tokens"
    if not tally.priced_requests:
        return f"cost unknown (no reply had both usage and a known price), saved about {tokens}"
    cost = f"cost {money(tally.billed_usd)}"
    if tally.subscription_requests:
        plan = f"{money(tally.plan_usd)} (API-price equivalent)"
        cost = (
            f"billed {money(tally.billed_usd)}, plan {plan}" if tally.billed_usd else f"cost {plan}"
        )
    if tally.unpriced_turns:
        cost += f" plus {counted(tally.unpriced_turns, 'turn')} without a price"
    if tally.would_save_usd:
        return f"{cost}, balanced would have saved {money(tally.would_save_usd)} (estimate)"
    share = f"{percent(tally.saved_percent)}, " if tally.direct_cost_usd else ""
    return f"{cost}, saved {money(tally.saved_usd)} ({share}{tokens}; estimate)"


def _likely_cause(plan: LaunchPlan, status: int) -> str:
    client = plan.client
    if plan.direct:
        return plan.direct[0]
    if status:
        return f"{client.title} failed (status {status}) before it called a model."
    if isinstance(client, SdkProgram):
        return (
            "the program called no model, or sets a base URL in its own code or settings."
            " `thinwire exec --dry-run` lists the variables that it is given."
        )
    return (
        f"{client.title} was given no prompt, or left the work to a cloud session."
        " If it did answer, run `thinwire doctor`."
    )
