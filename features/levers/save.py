"""Save levers with their predictions, and undo them, in one way for every command."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from pydantic import BaseModel

from ...gateway.reports.advice import Tuning, tuning_file
from ...store.config.files import write_whole
from ...store.config.home import Home
from ...store.config.saved_lever import SavedLever
from ...store.config.sources import Config, load_config, read_config
from ...store.errors import UserError
from ..clients.levers import DENY, QUIET, Lever
from .catalogue import as_saved
from .config_edit import ConfigEdit, saved_levers
from .measure.probe import NoRequest
from .measure.report import LeverRow
from .measure.runner import ClientRunner, Sent

Key = tuple[str, str]  # a client, and the name of one of its levers
Confirm = Callable[[ConfigEdit], None]  # shows a change, and raises if the user refuses it


class Prediction(NamedTuple):
    """A lever to save, with what it is expected to save, as far as that is known."""

    client: str
    lever: Lever
    tokens: int | None = None  # of the opening request
    percent: float | None = None  # of the bill


class Applied(BaseModel):
    """What `audit apply` reports. Tokens are saved in the opening request, by local estimate."""

    client: str
    levers: list[LeverRow] = []
    already_applied: list[str] = []
    not_measured: list[str] = []  # saved too, but only `tune` or `trial` can price them
    predicted_tokens: int | None = None  # the sum of the levers, each measured alone
    measured_tokens: int | None = None  # of all together, through the saved config
    reason: str | None = None  # why that is null


def overridden(config: Config, *settings: str) -> str | None:
    """Why saving one of these settings in the config file would have no effect."""
    for name in settings:
        source = config.sources.get(name, str(config.home.config))
        if source != str(config.home.config):
            return f"{source} overrides the {name} in {config.home.config}"
    return None


def check_writable(config: Config, *levers: Lever) -> None:
    if reason := overridden(config, "levers", *(key for lever in levers for key in lever.settings)):
        raise UserError(f"{reason}. Unset it first.")


def save(
    config: Config,
    predictions: Sequence[Prediction],
    confirm: Confirm | None = None,
    saved_by: str = "",
    client_version: str = "",
) -> None:
    check_writable(config, *(prediction.lever for prediction in predictions))
    levers = {
        (client, lever.name): as_saved(
            lever,
            saved_by=saved_by,
            client_version=client_version,
            applied_at=int(time.time()),
            predicted_tokens=tokens,
            predicted_percent=percent,
        )
        for client, lever, tokens, percent in predictions
    }
    _change(config.home, levers, confirm)


def saved_in(home: Home) -> dict[Key, SavedLever]:
    """A bad setting elsewhere in the config does not stand in the way."""
    return saved_levers(read_config(home.config))


def undo(home: Home, levers: Collection[Key], confirm: Confirm) -> None:
    if levers:
        _change(home, dict.fromkeys(levers), confirm)


def _change(home: Home, levers: Mapping[Key, SavedLever | None], confirm: Confirm | None) -> None:
    edit = ConfigEdit.of(home.config, levers)
    if confirm:
        confirm(edit)
    edit.save()


def publish(report: Tuning, home: Home) -> None:
    """For the dashboard."""
    path = tuning_file(home)
    try:
        write_whole(path, report.model_dump_json().encode())
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error


async def predict(
    runner: ClientRunner, baseline: Sent, levers: list[Lever]
) -> tuple[list[LeverRow], int]:
    """By running the client: what each lever saves alone, and the tokens that all save together."""
    for lever in levers:
        _check_subject(runner, baseline, lever)
    rows = await asyncio.gather(*(runner.measure(lever, baseline) for lever in levers))
    if failed := next((row for row in rows if row.tokens is None), None):
        raise UserError(f"cannot apply {failed.name}: {failed.reason}")
    if len(levers) == 1:
        return rows, rows[0].tokens or 0
    try:
        having = await runner.run([*runner.applied.values(), *map(as_saved, levers)])
    except NoRequest as error:
        raise UserError(f"cannot apply these levers together: {error}") from None
    return rows, baseline.tokens - having.tokens


async def measure_saved(
    runner: ClientRunner, baseline: Sent, levers: list[Lever], result: Applied
) -> None:
    """Runs the client as `exec` now would, and records what leaving each lever out would cost."""
    config, client = load_config(), runner.client.name
    saved, measurable = config.settings.levers[client], (*runner.applied, *(x.name for x in levers))
    runner.applied = {name: saved[name] for name in measurable if name in saved}
    try:
        after = await runner.run(runner.applied.values())
    except NoRequest as error:
        result.reason = str(error)
        return
    result.measured_tokens = baseline.tokens - after.tokens
    result.levers = await asyncio.gather(*(runner.measure(lever, after) for lever in levers))
    measured = {}
    for row in result.levers:
        row.measured_tokens = row.tokens
        measured[client, row.name] = saved[row.name].model_copy(
            update={"measured_tokens": row.tokens}
        )
    _change(config.home, measured, None)


def _check_subject(runner: ClientRunner, baseline: Sent, lever: Lever) -> None:
    """A misspelt name would be saved as a lever that does nothing."""
    kind, colon, subject = lever.name.partition(":")
    what = {DENY: "tool", QUIET: "skill"}.get(kind, "MCP server")
    listed = baseline.skills if kind == QUIET else baseline.survey.tools
    present = list(listed) if kind in (DENY, QUIET) else runner.servers(baseline)
    if colon and subject not in present:
        close = get_close_matches(subject, present, n=1)
        hint = f' Did you mean "{kind}:{close[0]}"?' if close else ""
        raise UserError(f'{runner.client.title} sends no {what} "{subject}" here.{hint}')
