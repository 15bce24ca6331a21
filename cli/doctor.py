"""`thinwire doctor`."""

import asyncio
import sys
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import asdict

import click

from ..features.clients.registry import CLIENTS
from ..features.doctor import checks as doctor
from ..features.doctor.checks import Check
from ..features.doctor.clients import check_client
from ..features.install.checks import check_installation
from ..store.config.settings import Settings
from ..store.config.sources import load_config
from ..store.errors import UserError
from .doctor_live import check_live
from .output import json_option, print_json
from .wording import harmless

_COLOURS = {"ok": "green", "failed": "red", "not checked": "yellow", "note": "cyan"}
_STATUS_WIDTH, _NAME_WIDTH = 13, 20


@click.command("doctor")
@click.option("--online", is_flag=True, help="Also contact each upstream. No key is sent.")
@click.option("--live", is_flag=True, help="Instead, check the provider's rules with your API key.")
@click.option("--model", metavar="NAME", help="With --live, the model to check.")
@click.option("--upstream", metavar="URL", help="With --online or --live, contact this one alone.")
@click.option("--yes", "-y", is_flag=True, help="With --live, spend without asking.")
@json_option
def command(
    online: bool, live: bool, model: str | None, upstream: str | None, yes: bool, as_json: bool
) -> None:
    """Check that thinwire and the installed clients work together.

    Each client is run once against a stand-in provider. The exit status is 1 if a check fails.
    """
    if live:
        return check_live(model, upstream, yes, as_json)
    if model:
        raise click.UsageError("--model goes with --live")

    async def collect() -> list[Check]:
        checks = []
        async for check in _checks(online, upstream):
            checks.append(check)
            if not as_json:
                _print(check)
        return checks

    checks = asyncio.run(collect())
    counts = Counter(check.status for check in checks)
    if as_json:
        print_json({"checks": [asdict(check) for check in checks]})
    else:
        click.echo("\n" + ", ".join(f"{count} {status}" for status, count in counts.items()))
    sys.exit(1 if counts["failed"] else 0)


async def _checks(is_online: bool, upstream: str | None) -> AsyncIterator[Check]:
    try:
        config = load_config({"upstream": upstream})
    except UserError as error:
        yield doctor.failure("settings", error, "Correct it, or remove it.")
        yield Check("store", "not checked", "it depends on the settings")
        settings, is_online = Settings(), False
    else:
        settings = config.settings
        yield Check("settings", "ok", "valid; `thinwire config` lists them")
        yield doctor.check_store(config)
        limits_users = settings.budgets or settings.default_user_budget is not None
        for check in doctor.check_budgets(config) if limits_users else ():
            yield check
    yield doctor.check_tokenizer()
    yield await doctor.check_round_trip(settings)
    if settings.url:
        yield await asyncio.to_thread(doctor.check_team, settings)
    for kind in CLIENTS:
        async for check in check_client(kind, settings, is_online):
            yield check
    for check in await asyncio.to_thread(check_installation):
        yield check
    if is_online:
        for check in await doctor.check_upstreams(settings):
            yield check
    else:
        yield Check("upstreams", "not checked", "--online contacts them")


def _print(check: Check) -> None:
    status = click.style(check.status.ljust(_STATUS_WIDTH), fg=_COLOURS[check.status])
    click.echo(f"{status}{check.name:<{_NAME_WIDTH - 1}} {harmless(check.detail)}")
    if check.fix:
        click.echo(f"{'':{_STATUS_WIDTH + _NAME_WIDTH}}fix: {harmless(check.fix)}")
