"""A client on the bench: run it with any set of levers, and measure what it sends."""

import asyncio
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from functools import cached_property

from ...gateway.config.saved_lever import SavedLever as Saved
from ...gateway.errors import UserError
from ..clients.arguments import take_option
from ..clients.contract import Client
from ..clients.launch import command_line
from .levers import CHECKED_ON, Lever
from .probe import NoRequest, first_request
from .report import LeverRow, switched_off, unmeasurable
from .single import Auditor
from .wire import Sent, compare, lever_row

_AT_ONCE = 4
_ANSWER_SECONDS = 30


class Bench:
    def __init__(self, client: Client, auditor: Auditor) -> None:
        if obstacle := client.obstacle():
            raise UserError(f"cannot audit {client.title}: {obstacle}")
        self.client, self.auditor = client, auditor
        self.checked_on = CHECKED_ON.get(client.name, "")
        self.applied: Mapping[str, Saved] = auditor.settings.levers.get(client.name, {})
        self.runs: list[Sent] = []
        self.betas = ""
        self.noise = 0
        self._slots = asyncio.Semaphore(min(_AT_ONCE, os.cpu_count() or 1))

    async def baseline(self) -> Sent:
        """With the levers that are applied already. A first run may set the client up."""
        try:
            first = await self.run(list(self.applied.values()))
            if not self.checked_on:
                return first
            second = await self.run(list(self.applied.values()))
        except NoRequest as error:
            raise UserError(f"cannot audit {self.client.title}: {error}") from None
        self.noise = abs(first.tokens - second.tokens)
        return second

    async def run(self, levers: Sequence[Lever | Saved]) -> Sent:
        """Raises `NoRequest`."""
        passed = [lever.saved() if isinstance(lever, Lever) else lever for lever in levers]
        async with self._slots:
            received = await first_request(self.client, passed)
        sent = Sent.of(
            received.survey, self.auditor.tariff(received.survey, received.model_in_path)
        )
        self.betas = self.betas or received.betas
        self.runs.append(sent)
        return sent

    async def measure(self, lever: Lever, baseline: Sent) -> LeverRow:
        """A lever that is applied is measured by leaving it out, and any other by adding it."""
        saved = self.applied.get(lever.name)
        others = [other for name, other in self.applied.items() if name != lever.name]
        given = self.client.invocation.env
        try:
            if own := [
                name for name, value in lever.env.items() if given.get(name, value) != value
            ]:
                reason = f"your own variable {own[0]} overrides it"
                row = lever_row(lever, self.checked_on, switched_off(reason))
            elif saved:
                row = compare(lever, self.checked_on, await self.run(others), baseline, self.noise)
            else:
                having = await self.run([*others, lever])
                row = compare(lever, self.checked_on, baseline, having, self.noise)
        except NoRequest as error:
            row = lever_row(lever, self.checked_on, unmeasurable(str(error)))
        if saved:
            row.applied = True
            row.predicted_tokens, row.measured_tokens = (
                saved.predicted_tokens,
                saved.measured_tokens,
            )
        return row

    def servers(self, sent: Sent) -> list[str]:
        """The MCP servers in a request, by the names that the client's settings know."""
        names = [server.name for server in sent.report.servers]
        if self.client.name != "codex" or not any("_" in name for name in names):
            return names
        # On the wire, Codex spells a hyphen as an underscore.
        overrides, _ = take_option(self.client.invocation.args, "-c", "--config")
        said = self._says(*(f"--config={text}" for text in overrides), "mcp", "list", "--json")
        listed = re.findall(r'"name":\s*"([\w-]+)"', said)
        spellings = {name.replace("-", "_"): name for name in listed}
        return [spellings.get(name, name) for name in names]

    @cached_property
    def version(self) -> str:
        """Empty if the client does not say."""
        found = re.search(r"\d+\.\d+\.\d+", self._says("--version"))
        return found[0] if found else ""

    def _says(self, *args: str) -> str:
        program, env = self.client.invocation.program, self.client.invocation.env
        command = command_line((*program, *args), env)
        try:
            return subprocess.run(
                command, env=env, input=b"", capture_output=True, timeout=_ANSWER_SECONDS
            ).stdout.decode(errors="replace")
        except (OSError, subprocess.TimeoutExpired):
            return ""
