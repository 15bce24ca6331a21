"""Find the tools and MCP servers that a client sends and its user never calls."""

import asyncio
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...gateway.config.saved_lever import TUNE
from ...gateway.config.settings import Settings
from ...gateway.errors import UserError
from ...pipeline.survey.pieces import server_of
from ..audit.bench import Bench
from ..audit.levers import DROP
from ..audit.probe import NoRequest
from ..audit.single import Auditor
from ..clients.registry import client_for


class Spare(NamedTuple):
    """Something that a lever takes out of every request."""

    lever: str
    tools: tuple[str, ...]  # by their names on the wire and in logs
    tokens: int  # o200k

    def is_among(self, tools: frozenset[str]) -> bool:
        kind, _, server = self.lever.partition(":")
        if kind == DROP:
            return _plain(server) in {_plain(server_of(tool)) for tool in tools}
        return any(tool.endswith(self.tools) for tool in tools)


# Only tools that the agent works well without. Denying others cripples it, or makes the client
# load more. The sizes are those of the versions in the catalogue, for when no client can be asked.
OPTIONAL = {
    "claude": (
        Spare("deny:Workflow", ("Workflow",), 1333),
        Spare("deny:ScheduleWakeup", ("ScheduleWakeup",), 1073),
        Spare("deny:ReportFindings", ("ReportFindings",), 552),
        Spare("deny:ListAgents", ("ListAgents",), 438),
    ),
    "codex": (
        Spare("no-web-search", ("web__run", "web_search"), 1519),
        Spare("no-agents", ("spawn_agent",), 1579),
    ),
}


def spare_named(client: str, lever: str, tokens: int) -> Spare:
    known = (spare for spare in OPTIONAL.get(client, ()) if spare.lever == lever)
    return next(known, Spare(lever, (lever.partition(":")[2] or lever,), 0))._replace(tokens=tokens)


def spares_on_the_wire(client: str, settings: Settings) -> list[Spare]:
    """By one run of the client, outside any project. Raises `UserError` if it can't be run."""
    with tempfile.TemporaryDirectory(prefix="thinwire-", ignore_cleanup_errors=True) as folder:
        bench = Bench(client_for([client], cwd=Path(folder)), Auditor(settings))
        own = [lever for lever in bench.applied.values() if lever.saved_by != TUNE]
        try:
            sent = asyncio.run(bench.run(own))
        except NoRequest as error:
            raise UserError(str(error)) from None
        servers = zip(bench.servers(sent), sent.report.servers, strict=True)
        found = [Spare(f"{DROP}:{name}", (), row.tokens) for name, row in servers if row.tokens]
        return [*_sized(OPTIONAL[client], sent.loaded_tools), *found]


def _sized(spares: Sequence[Spare], loaded: dict[str, int]) -> Iterator[Spare]:
    """A lever that switches off a whole feature takes more than its tool, and keeps its size."""
    for spare in spares:
        if spare.is_among(frozenset(loaded)):
            yield spare._replace(tokens=loaded.get(spare.lever.partition(":")[2], spare.tokens))


def _plain(server: str) -> str:
    """Codex spells a hyphen as an underscore."""
    return server.replace("-", "_")
