"""`thinwire doctor --live`."""

import asyncio
import os
import sys
from importlib.metadata import version

import click

from ..features.live.account import LiveAccount, find_account
from ..features.live.checks import LiveChecks, verdict
from ..features.live.sender import BUDGET_USD, Sender
from ..gateway.upstream import Upstream
from ..pipeline.options import Rule
from ..store.config.sources import Config, load_config
from ..store.config.verdicts import Verdict, load_verdicts, save_verdicts
from .consent import require_consent
from .output import print_json
from .wording import harmless, money

_COLOURS = {"confirmed": "green", "refuted": "red", "not checked": "yellow"}
_SWITCHED_OFF: dict[str, str] = {
    Rule.REWRITTEN_HISTORY: "folds, cuts and pruning",
    Rule.ADDED_MARKS: "adding cache marks",
    Rule.LENGTHENED_MARKS: "the 1-hour lifetime",
    Rule.SPLIT_TEXT: "splitting texts",
    Rule.REFRESH: "keep-warm",
    Rule.FRESH_START: "max's fresh start",
}


def check_live(model: str | None, upstream: str | None, is_agreed: bool, as_json: bool) -> None:
    config = load_config({"upstream": upstream})
    load_verdicts(config.home)  # a file that can't be added to is found before money is spent
    account = find_account(config.settings, model, os.environ)
    verdicts: list[Verdict] = []
    spent, requests = 0.0, 0
    if account.obstacle:
        verdicts = [verdict(rule, "not checked", account.obstacle) for rule in Rule]
    else:
        _ask(account, is_agreed)
    if not as_json:
        click.echo(harmless(f"{account.model.name} at {account.public_host}"))
        for each in verdicts:
            _print(each)
    if not account.obstacle:
        spent, requests = asyncio.run(_run(config, account, verdicts, as_json))
    if as_json:
        about = {"host": account.public_host, "model": account.model.name}
        rules = [each.model_dump(mode="json") for each in verdicts]
        totals = {"requests": requests, "cost_usd": spent, "version": version("thinwire")}
        print_json(about | {"rules": rules} | totals)
    elif requests:
        _print_ending(verdicts, spent, requests)
    statuses = {each.status for each in verdicts}
    sys.exit(0 if "confirmed" in statuses and "refuted" not in statuses else 1)


def _ask(account: LiveAccount, is_agreed: bool) -> None:
    whither = f"for {account.model.name} to {account.host}, with the key in {account.variable}"
    cost = f"about ${account.expected_usd:.2f}, and ${BUDGET_USD} at most"
    click.echo(harmless(f"This sends made-up requests {whither}.\nThey cost {cost}."), err=True)
    require_consent(is_agreed, "Go on?", "sent", needs_terminal=True)


async def _run(
    config: Config, account: LiveAccount, verdicts: list[Verdict], is_quiet: bool
) -> tuple[float, int]:
    """Saves each verdict as it comes, since it has been paid for."""
    upstream, route = Upstream(config.settings), account.target.route
    assert route
    sender = Sender(upstream, account.target, route, account.headers, account.model)
    try:
        async for each in LiveChecks(sender, config.settings.prices()).verdicts():
            verdicts.append(each)
            if not is_quiet:
                _print(each)
            save_verdicts(config.home, account.host, account.model.name, [each])
    finally:
        await upstream.close()
    return sender.spent_usd, sender.requests


def _print(each: Verdict) -> None:
    status = click.style(each.status.ljust(13), fg=_COLOURS[each.status])
    click.echo(f"{status}{each.rule:<19}{each.evidence}")


def _print_ending(verdicts: list[Verdict], spent: float, requests: int) -> None:
    click.echo(f"\n{requests} requests on {verdicts[0].checked_on} cost {money(spent)}.")
    if off := [_SWITCHED_OFF[each.rule] for each in verdicts if each.status == "refuted"]:
        click.echo(f"Now off for this host and model: {'; '.join(off)}.")
    if any(each.status != "not checked" for each in verdicts):
        click.echo("A gateway follows these verdicts from its next start.")
