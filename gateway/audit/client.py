"""Audit a real client: its opening request, and each lever by a run of its own."""

import asyncio
import re
from collections.abc import Iterator

from ...pipeline.audit.conclusions import conclude
from ...pipeline.audit.levers import DENY, INCOMPLETE, Lever, find_lever, levers_for
from ...pipeline.audit.measure import SKIPPED, is_skipped
from ...pipeline.audit.report import LeverRow, Report, ToolRow, switched_off
from ...pipeline.audit.wire import Sent, learn_deferred, lever_row
from ..clients.arguments import take_option
from ..clients.contract import Client
from .bench import Bench
from .probe import is_headless
from .single import Auditor


def audit_client(client: Client, auditor: Auditor) -> Report:
    bench = Bench(client, auditor)
    baseline, levers = asyncio.run(_measure(bench))
    source = f"{client.title} {bench.version}".strip() if client.probe else client.title
    report = auditor.audit(baseline.survey, baseline.tariff, source, bench.betas)
    report.levers = levers
    if not auditor.exact:
        learn_deferred(report, bench.runs)
    for name, reason in _denied(bench).items():
        if name not in baseline.survey.tools:
            report.tools.append(ToolRow(name=name, **switched_off(reason).model_dump()))
    report.add_caveats(*_caveats(bench, baseline, levers))
    return conclude(report)


def candidates(bench: Bench, baseline: Sent) -> list[Lever]:
    """Those that are applied, then those that bear on what the client sends now."""
    name, report = bench.client.name, baseline.report
    tools = [tool.name for tool in report.tools if not tool.deferred and not tool.server]
    found = {lever.name: lever for lever in levers_for(name, tools, bench.servers(baseline))}
    for label, saved in bench.applied.items():
        known = find_lever(name, label)
        summary = known.summary if known else "From your config"
        found[label] = Lever(label, summary, saved.args, saved.env)
    return list(found.values())


async def _measure(bench: Bench) -> tuple[Sent, list[LeverRow]]:
    bench.auditor.tell(f"Running {bench.client.title} against an embedded provider, at no cost.")
    baseline = await bench.baseline()
    levers, skip = candidates(bench, baseline), bench.auditor.skip
    chosen = [lever for lever in levers if not is_skipped(lever.name, skip)]
    if chosen:
        bench.auditor.tell(f"Running it again for each of {len(chosen)} levers.")
    rows = await asyncio.gather(*(bench.measure(lever, baseline) for lever in chosen))
    skipped = (lever for lever in levers if lever not in chosen)
    rows += (lever_row(lever, bench.checked_on, switched_off(SKIPPED)) for lever in skipped)
    return baseline, rows


def _denied(bench: Bench) -> dict[str, str]:
    """The tools that the user has taken off the wire, and by what."""
    args = bench.client.invocation.args
    lists, _ = take_option(args, "--disallowedTools", "--disallowed-tools")
    names = (name for text in lists for name in re.sub(r"\S*\(.*?\)|,", " ", text).split())
    denied = dict.fromkeys(names, "denied by --disallowedTools")
    for label in bench.applied:
        if label.startswith(f"{DENY}:"):
            denied[label.removeprefix(f"{DENY}:")] = f"denied by the applied lever {label}"
    return denied


def _caveats(bench: Bench, baseline: Sent, levers: list[LeverRow]) -> Iterator[str]:
    client = bench.client
    session = "" if is_headless(client) else "An interactive session sends more than this. "
    yield (
        f"{client.title} ran without a terminal and with a dummy API key. {session}A login can"
        " bring other tools and another cache lifetime."
    )
    if bench.noise:
        yield f"Two identical runs differed by {bench.noise:,} tokens; less is no saving."
    if not bench.checked_on:
        yield f"The catalogue has no levers for {client.title}."
        return
    yield "Each lever is measured alone. Levers overlap, so their savings may not add up."
    yield INCOMPLETE
    if bench.version != bench.checked_on:
        yield (
            f"The catalogue was last checked on version {bench.checked_on}, and this is"
            f" {bench.version or 'of an unknown version'}. The savings are this version's."
        )
    if bench.auditor.exact:
        yield "The levers' savings are local estimates, also with --exact."
    yield from (
        f"{row.name} was not measured: {row.reason}."
        for row in levers
        if row.status == "unmeasurable"
    )
    known = set(baseline.report.caveats)
    for run in bench.runs:
        yield from (f"In a lever's run: {text}" for text in run.report.caveats if text not in known)
