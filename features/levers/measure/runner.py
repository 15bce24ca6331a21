"""Run a client with any set of levers, and compare what it sends with a lever and without it."""

import asyncio
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from ....pipeline.survey.survey import Survey
from ....pipeline.tokens import count_tokens
from ....store.config.saved_lever import SavedLever
from ....store.errors import UserError
from ...clients.contract import Client
from ...clients.launch import says
from ...clients.levers import Lever
from ..catalogue import as_saved
from ..token_cost import TokenPrice
from .counting import LocalCounter
from .probe import NoRequest, first_request
from .report import AuditReport, Figure, LeverRow, Verdict, switched_off, unmeasurable
from .request import Auditor, audit_request

_SKILL = re.compile(r"^- ([\w-]+)(: .*(?:\n(?!- |<).+)*)", re.MULTILINE)
_AT_ONCE = 4
_NAMED = 3
_WORTH_NAMING = 10  # tokens


@dataclass(frozen=True, slots=True)
class Sent:
    """One run of a client, by its main request. Levers are always counted locally."""

    survey: Survey
    price: TokenPrice
    report: AuditReport

    @property
    def tokens(self) -> int:
        return self.report.total_tokens or 0

    @property
    def skills(self) -> dict[str, int]:
        """The tokens of each listed skill's description. No setting shortens a plugin's."""
        texts = (piece.text for piece in self.survey.pieces)
        listing = next((text for text in texts if text.startswith("The following skills")), "")
        return {name: count_tokens(text) for name, text in _SKILL.findall(listing)}

    @property
    def loaded_tools(self) -> dict[str, int]:
        return {row.name: row.tokens or 0 for row in self.report.tools if not row.deferred}


class ClientRunner:
    """Runs one client against the stand-in provider, a few runs at a time."""

    def __init__(self, client: Client, auditor: Auditor) -> None:
        if obstacle := client.obstacle():
            raise UserError(f"cannot audit {client.title}: {obstacle}")
        self.client, self.auditor = client, auditor
        self.checked_on = client.levers.checked_on if client.levers else ""
        saved = auditor.settings.levers.get(client.name, {})
        self.applied = {name: lever for name, lever in saved.items() if not lever.is_withdrawn}
        self.runs: list[Sent] = []
        self.betas = ""
        self.noise = 0  # tokens by which two runs of the same command differed
        self._slots = asyncio.Semaphore(min(_AT_ONCE, os.cpu_count() or 1))

    async def baseline(self) -> Sent:
        """With the levers that are applied already. A first run may set the client up."""
        try:
            first = await self.run(self.applied.values())
            if not self.checked_on:
                return first
            second = await self.run(self.applied.values())
        except NoRequest as error:
            raise UserError(f"cannot audit {self.client.title}: {error}") from None
        self.noise = abs(first.tokens - second.tokens)
        return second

    async def run(self, levers: Iterable[SavedLever]) -> Sent:
        """Raises `NoRequest`."""
        async with self._slots:
            received = await first_request(self.client, list(levers))
        survey = received.survey
        price = self.auditor.price(survey, received.model_in_path)
        self.betas = self.betas or received.betas
        self.runs.append(
            Sent(survey, price, audit_request(survey, LocalCounter(survey), price, ""))
        )
        return self.runs[-1]

    async def measure(self, lever: Lever, baseline: Sent) -> LeverRow:
        """A lever that is applied is measured by leaving it out, and any other by adding it."""
        saved = self.applied.get(lever.name)
        others = [other for name, other in self.applied.items() if name != lever.name]
        given = self.client.invocation.env
        own = [name for name, value in lever.env.items() if given.get(name, value) != value]
        try:
            if own:
                row = self.row(lever, switched_off(f"your own variable {own[0]} overrides it"))
            elif saved:
                row = self._compare(lever, await self.run(others), baseline)
            else:
                row = self._compare(lever, baseline, await self.run([*others, as_saved(lever)]))
        except NoRequest as error:
            row = self.row(lever, unmeasurable(str(error)))
        if saved:
            row.applied = True
            row.predicted_tokens = saved.predicted_tokens
            row.measured_tokens = saved.measured_tokens
        return row

    def row(self, lever: Lever, figure: Figure) -> LeverRow:
        return LeverRow(
            **figure.model_dump(),
            name=lever.name,
            summary=lever.summary,
            args=lever.args,
            env=dict(lever.env),
            checked_on=self.checked_on,
        )

    def verdict_on(self, saved: int) -> Verdict:
        if abs(saved) <= self.noise:
            return "no effect"
        return "saves" if saved > 0 else "backfires"

    def servers(self, sent: Sent) -> list[str]:
        """The MCP servers in a request, by the names that the client's settings know."""
        return self.client.server_names([server.name for server in sent.report.servers])

    @cached_property
    def version(self) -> str:
        """Empty if the client does not say."""
        found = re.search(r"\d+\.\d+\.\d+", says(self.client, "--version"))
        return found[0] if found else ""

    def _compare(self, lever: Lever, without: Sent, having: Sent) -> LeverRow:
        saved = without.tokens - having.tokens
        row = self.row(lever, Figure(tokens=saved))
        before, after = without.report.cost_usd, having.report.cost_usd
        row.cost_usd = None if before is None or after is None else before - after
        row.verdict, row.effect = self.verdict_on(saved), _growth(without, having)
        if without.price.is_long != having.price.is_long:
            lifetime = "long" if having.price.is_long else "short"
            row.effect = f"{lifetime} cache lifetime, priced with no pauses"
            row.verdict = row.verdict if row.verdict == "backfires" else "changes the price"
        return row


def _growth(without: Sent, having: Sent) -> str | None:
    before, after = without.loaded_tools, having.loaded_tools
    grown = [
        name for name in after if name in before and after[name] - before[name] > _WORTH_NAMING
    ]
    changes = [f"{name} grows by {after[name] - before[name]:,}" for name in grown[:_NAMED]]
    if added := after.keys() - before.keys():
        changes.append(f"{len(added)} more tools are loaded")
    return "; ".join(changes) or None
