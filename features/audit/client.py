"""Audit a real client: its opening request, and each lever by a run of its own."""

import asyncio
import re
from collections.abc import Iterator

from ...gateway.errors import UserError
from ..clients.arguments import take_option
from ..clients.contract import Client
from .bench import Bench
from .conclusions import conclude
from .levers import DENY, INCOMPLETE, Lever, find_lever, levers_for
from .measure import NO_CALLS_YET, SKIPPED, matches_any
from .probe import is_headless
from .report import AuditReport, LeverRow, ToolRow, switched_off
from .single import Auditor
from .wire import Sent, learn_deferred, lever_row


def audit_client(
    client: Client, auditor: Auditor, traffic: AuditReport | None = None
) -> AuditReport:
    bench = Bench(client, auditor)
    baseline, levers = asyncio.run(_measure(bench))
    source = f"{client.title} {bench.version}".strip() if client.probe else client.title
    report = auditor.audit(baseline.survey, baseline.tariff, source, bench.betas)
    report.levers = levers
    if not auditor.exact:
        learn_deferred(report, bench.runs)
    if traffic:
        _learn_calls(report, traffic)
    for name, reason in _denied(bench).items():
        if name not in baseline.survey.tools:
            report.tools.append(ToolRow(name=name, **switched_off(reason).model_dump()))
    report.add_caveats(*_caveats(bench, baseline))
    return conclude(report)


def _candidates(bench: Bench, baseline: Sent) -> list[Lever]:
    """Those that bear on what the client sends now, and those that are applied."""
    name, report = bench.client.name, baseline.report
    tools = [tool.name for tool in report.tools if not tool.deferred and not tool.server]
    found = {lever.name: lever for lever in levers_for(name, tools, bench.servers(baseline))}
    for label, saved in bench.applied.items():
        known = find_lever(name, label)
        if known and known.measured_by != "audit":
            continue
        summary = known.summary if known else "From your config"
        found[label] = Lever(label, summary, saved.args, saved.env, unless=saved.unless)
    return list(found.values())


async def _measure(bench: Bench) -> tuple[Sent, list[LeverRow]]:
    bench.auditor.tell(f"Running {bench.client.title} against a stand-in provider, at no cost.")
    baseline = await bench.baseline()
    chosen, left_out, only = [], [], bench.auditor.only_levers
    for lever in _candidates(bench, baseline):
        if matches_any(lever.name, bench.auditor.skip):
            left_out.append(lever_row(lever, bench.checked_on, switched_off(SKIPPED)))
        elif only and not matches_any(lever.name, only):
            left_out.append(
                lever_row(lever, bench.checked_on, switched_off("not chosen by --lever"))
            )
        else:
            chosen.append(lever)
    if only and not chosen:
        raise UserError("--lever matches no lever here. `thinwire audit levers` lists them.")
    if chosen:
        bench.auditor.tell(f"Running it once more for each lever: {len(chosen)} in all.")
    rows = await asyncio.gather(*(bench.measure(lever, baseline) for lever in chosen))
    return baseline, rows + left_out


def _learn_calls(report: AuditReport, traffic: AuditReport) -> None:
    """An opening request shows no calls, but the stored traffic may know the same tools."""
    is_known = False
    for rows, stored in ((report.tools, traffic.tools), (report.servers, traffic.servers)):
        seen = {row.name: row for row in stored if row.called is not None}
        for row in rows:
            if row.called is None and (found := seen.get(row.name)):
                row.called, is_known = found.called, True
                row.called_in, row.conversations = found.called_in, found.conversations
    if is_known:
        report.caveats = [caveat for caveat in report.caveats if caveat != NO_CALLS_YET]
        report.add_caveats("Whether a tool was called comes from the stored traffic, by its name.")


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


def _caveats(bench: Bench, baseline: Sent) -> Iterator[str]:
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
    known = set(baseline.report.caveats)
    for run in bench.runs:
        yield from (f"In a lever's run: {text}" for text in run.report.caveats if text not in known)
