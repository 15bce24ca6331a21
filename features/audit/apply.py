"""Apply levers: predict what each saves, save them, and measure again as `exec` would run."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from pydantic import BaseModel

from ...gateway.config.sources import Config, load_config
from ...gateway.errors import UserError
from .bench import Bench
from .levers import CATALOGUE, CHECKED_ON, COMPACT, COMPACTING, DENY, Lever, find_lever
from .probe import NoRequest
from .report import LeverRow
from .saved_levers import ConfigEdit
from .wire import Sent, verdict_on


class Applied(BaseModel):
    """Tokens saved in the opening request, by local estimate."""

    client: str
    levers: list[LeverRow] = []
    already_applied: list[str] = []
    not_measured: list[str] = []  # saved too, but only `tune` or `trial` can price them
    predicted_tokens: int | None = None  # the sum of the levers, each measured alone
    measured_tokens: int | None = None  # of all together, through the saved config
    reason: str | None = None  # why that is null


@dataclass(frozen=True, slots=True)
class LeverPlan:
    bench: Bench
    baseline: Sent
    levers: list[Lever]
    predictions: list[LeverRow]
    together: int
    edit: ConfigEdit

    @property
    def predicted(self) -> int:
        return sum(row.tokens or 0 for row in self.predictions)

    @property
    def backfires(self) -> bool:
        return verdict_on(self.together, self.bench.noise) == "backfires"


def client_with(names: tuple[str, ...]) -> str:
    """The first client whose catalogue has all these levers, or else the first of them."""
    knows = {client: [bool(find_lever(client, name)) for name in names] for client in CATALOGUE}
    return max(knows, key=lambda client: (all(knows[client]), knows[client][0]))


def look_up(client: str, name: str) -> Lever:
    if lever := find_lever(client, name):
        return lever
    if client not in CATALOGUE:
        raise UserError(f"the catalogue has levers only for {' and '.join(CHECKED_ON)}")
    if name.startswith(f"{COMPACT}:") and (limits := COMPACTING.get(client)):
        raise UserError(
            f"{COMPACT}:TOKENS takes a whole number for {client}, from {limits.earliest} to just"
            f" under its default of {limits.default}"
        )
    names = [lever.name for lever in CATALOGUE[client]]
    close = get_close_matches(name, [known for known in names if ":" not in known], n=1)
    hint = f'Did you mean "{close[0]}"?' if close else f"Its levers are {', '.join(names)}."
    raise UserError(f'{client} has no lever "{name}". {hint}')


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


def unmeasured_edit(client: str, levers: list[Lever], config: Config) -> ConfigEdit:
    """For levers whose saving no single request shows."""
    check_writable(config, *levers)
    saved = {(client, lever.name): lever.saved(applied_at=round(time.time())) for lever in levers}
    return ConfigEdit.of(config.home.config, saved)


async def plan(
    bench: Bench, levers: list[Lever], config: Config, unmeasured: Sequence[Lever] = ()
) -> LeverPlan:
    baseline = await bench.baseline()
    for lever in levers:
        _check_subject(bench, baseline, lever)
    predictions = await asyncio.gather(*(bench.measure(lever, baseline) for lever in levers))
    if failed := next((row for row in predictions if row.tokens is None), None):
        raise UserError(f"cannot apply {failed.name}: {failed.reason}")
    together = predictions[0].tokens or 0
    if len(levers) > 1:
        try:
            together = (
                baseline.tokens - (await bench.run([*bench.applied.values(), *levers])).tokens
            )
        except NoRequest as error:
            raise UserError(f"cannot apply these levers together: {error}") from None
    predicted = {row.name: row.tokens for row in predictions}
    saved = {
        (bench.client.name, lever.name): lever.saved(
            client_version=bench.version,
            applied_at=round(time.time()),
            predicted_tokens=predicted.get(lever.name),
        )
        for lever in (*levers, *unmeasured)
    }
    edit = ConfigEdit.of(config.home.config, saved)
    return LeverPlan(bench, baseline, levers, predictions, together, edit)


async def carry_out(plan: LeverPlan) -> Applied:
    """Each lever's saving afterwards is what leaving it alone out would cost."""
    plan.edit.save()
    bench, client = plan.bench, plan.bench.client.name
    saved_now = load_config().settings.levers[client]
    measurable = (*bench.applied, *(lever.name for lever in plan.levers))
    bench.applied = {name: saved_now[name] for name in measurable if name in saved_now}
    result = Applied(client=client, levers=plan.predictions, predicted_tokens=plan.predicted)
    try:
        after = await bench.run(list(bench.applied.values()))
    except NoRequest as error:
        return result.model_copy(update={"reason": str(error)})
    result.measured_tokens = plan.baseline.tokens - after.tokens
    result.levers = await asyncio.gather(*(bench.measure(lever, after) for lever in plan.levers))
    measured = {}
    for row in result.levers:
        row.measured_tokens = row.tokens
        saved = bench.applied[row.name]
        measured[client, row.name] = saved.model_copy(update={"measured_tokens": row.tokens})
    ConfigEdit.of(plan.edit.file.path, measured).save()
    return result


def _check_subject(bench: Bench, baseline: Sent, lever: Lever) -> None:
    """A misspelt name would be saved as a lever that does nothing."""
    kind, colon, subject = lever.name.partition(":")
    what = "tool" if kind == DENY else "MCP server"
    present = list(baseline.survey.tools) if kind == DENY else bench.servers(baseline)
    if colon and subject not in present:
        close = get_close_matches(subject, present, n=1)
        hint = f' Did you mean "{kind}:{close[0]}"?' if close else ""
        raise UserError(f'{bench.client.title} sends no {what} "{subject}" here.{hint}')
