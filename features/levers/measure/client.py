"""Audit a real client: its opening request, and each lever by a run of its own."""

import asyncio
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ....gateway.reports.adviser import Offer, recommend
from ....pipeline.survey.pieces import Bucket
from ....store.config.saved_lever import TUNE
from ....store.config.settings import Settings
from ....store.errors import UserError
from ...clients.contract import Client
from ...clients.levers import DENY, DROP, QUIET, Lever, OptionalTool
from ...clients.registry import client_for
from ..catalogue import (
    CATALOGUE,
    CLIENT_LEVERS,
    INCOMPLETE,
    find_lever,
    is_optional,
    matches_any,
    removes_any,
    too_few_to_tell,
)
from .probe import NoRequest
from .report import AuditReport, Figure, LeverRow, ToolRow, conclude, switched_off
from .request import NO_CALLS_YET, SKIPPED, Auditor
from .runner import ClientRunner, Sent


def audit_client(
    client: Client, auditor: Auditor, traffic: AuditReport | None = None
) -> AuditReport:
    runner = ClientRunner(client, auditor)
    baseline, levers = asyncio.run(_measure(runner))
    source = f"{client.title} {runner.version}".strip() if client.probe else client.title
    report = auditor.audit(baseline.survey, baseline.price, source, runner.betas)
    report.levers = levers
    if not auditor.exact:
        _learn_deferred(report, runner.runs)
    if traffic:
        _learn_calls(report, traffic)
        mark_recommended(client.name, levers, traffic)
    denied = dict(client.denied_tools())
    for label in runner.applied:
        if label.startswith(f"{DENY}:"):
            denied[label.removeprefix(f"{DENY}:")] = f"the applied lever {label}"
    report.tools += (
        ToolRow(name=name, **switched_off(f"denied by {cause}").model_dump())
        for name, cause in denied.items()
        if name not in baseline.survey.tools
    )
    report.add_caveats(*_caveats(runner, baseline))
    return conclude(report)


def mark_recommended(client: str, levers: list[LeverRow], traffic: AuditReport) -> None:
    """Asks the adviser about optional tools that the stored traffic carried and never called."""
    offers: dict[Offer, tuple[LeverRow, float]] = {}
    for row in levers:
        if row.verdict != "saves" or not is_optional(client, row.name) or not traffic.cost_usd:
            continue
        tools = [tool for tool in traffic.tools if removes_any(client, row.name, [tool.name])]
        if tools and not any(tool.called for tool in tools):
            held_back = too_few_to_tell(max(tool.conversations or 0 for tool in tools))
            offer = Offer(is_on=row.applied, held_back=held_back, removes_tool=True)
            offers[offer] = row, 100 * sum(t.cost_usd or 0 for t in tools) / traffic.cost_usd
    objections = recommend(list(offers), lambda some: sum(offers[offer][1] for offer in some))
    for offer, objection in objections.items():
        offers[offer][0].recommended = objection is None


def optional_tools(client: str, settings: Settings) -> list[OptionalTool]:
    """By one run of the client, outside any project. Raises `UserError` if it can't be run."""
    with tempfile.TemporaryDirectory(prefix="thinwire-", ignore_cleanup_errors=True) as folder:
        runner = ClientRunner(client_for([client], cwd=Path(folder)), Auditor(settings))
        own = [lever for lever in runner.applied.values() if lever.saved_by != TUNE]
        try:
            sent = asyncio.run(runner.run(own))
        except NoRequest as error:
            raise UserError(str(error)) from None
        servers = zip(runner.servers(sent), sent.report.servers, strict=True)
    loaded = sent.loaded_tools
    # A lever that switches off a whole feature takes more than its tool, and keeps its usual size.
    built_in = [
        tool._replace(tokens=loaded.get(tool.lever.partition(":")[2], tool.tokens))
        for tool in CLIENT_LEVERS[client].optional_tools
        if removes_any(client, tool.lever, loaded)
    ]
    built_in += (OptionalTool(f"{QUIET}:{name}", tokens) for name, tokens in sent.skills.items())
    return built_in + [OptionalTool(f"{DROP}:{n}", row.tokens) for n, row in servers if row.tokens]


def _candidates(runner: ClientRunner, baseline: Sent) -> list[Lever]:
    """Those that bear on what the client sends now, and those that are applied."""
    client = runner.client.name
    names = [
        *(f"{DENY}:{t.name}" for t in baseline.report.tools if not t.deferred and not t.server),
        *(f"{DROP}:{server}" for server in runner.servers(baseline)),
        *(lever.name for lever in CATALOGUE.get(client, ()) if not lever.subject),
    ]
    found = {name: lever for name in names if (lever := find_lever(client, name))}
    for name, saved in runner.applied.items():
        known = find_lever(client, name) or Lever(name, "From your config")
        found[name] = replace(known, args=saved.args, env=saved.env, unless=saved.unless)
    return [lever for lever in found.values() if lever.measured_by == "audit"]


async def _measure(runner: ClientRunner) -> tuple[Sent, list[LeverRow]]:
    runner.auditor.tell(f"Running {runner.client.title} against a stand-in provider, at no cost.")
    baseline = await runner.baseline()
    chosen, left_out, only = [], [], runner.auditor.only_levers
    for lever in _candidates(runner, baseline):
        if matches_any(lever.name, runner.auditor.skip):
            left_out.append(runner.row(lever, switched_off(SKIPPED)))
        elif only and not matches_any(lever.name, only):
            left_out.append(runner.row(lever, switched_off("not chosen by --lever")))
        else:
            chosen.append(lever)
    if only and not chosen:
        raise UserError("--lever matches no lever here. `thinwire audit levers` lists them.")
    if chosen:
        runner.auditor.tell(f"Running it once more for each lever: {len(chosen)} in all.")
    rows = await asyncio.gather(*(runner.measure(lever, baseline) for lever in chosen))
    return baseline, rows + left_out


def _learn_deferred(report: AuditReport, runs: list[Sent]) -> None:
    """A tool that the request only names has a known size if some lever made the client load it."""
    sizes = {name: tokens for run in runs for name, tokens in run.loaded_tools.items()}
    unknown = [
        tool for tool in report.tools if tool.deferred and tool.deferred.status == "unmeasurable"
    ]
    learnt = [tool for tool in unknown if tool.name in sizes]
    if not learnt:
        return
    for tool in learnt:
        tool.deferred = Figure(tokens=sizes[tool.name])
    for server in report.servers:
        members = [t.deferred for t in report.tools if t.server == server.name and t.deferred]
        if members and all(member.tokens is not None for member in members):
            server.deferred = Figure(tokens=sum(member.tokens or 0 for member in members))
    bucket = report.bucket(Bucket.DEFERRED)
    bucket.tokens = (bucket.tokens or 0) + sum(sizes[tool.name] for tool in learnt)
    left = len(unknown) - len(learnt)
    bucket.status, bucket.is_floor = "measured", left > 0
    bucket.reason = f"no run loaded {left} of them" if left else None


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


def _caveats(runner: ClientRunner, baseline: Sent) -> Iterator[str]:
    client = runner.client
    session = "" if client.is_headless else "An interactive session sends more than this. "
    yield (
        f"{client.title} ran without a terminal and with a dummy API key. {session}A login can"
        " bring other tools and another cache lifetime."
    )
    if runner.noise:
        yield f"Two identical runs differed by {runner.noise:,} tokens; less is no saving."
    if not runner.checked_on:
        yield f"The catalogue has no levers for {client.title}."
        return
    yield "Each lever is measured alone. Levers overlap, so their savings may not add up."
    yield INCOMPLETE
    if runner.version != runner.checked_on:
        yield (
            f"The catalogue was last checked on version {runner.checked_on}, and this is"
            f" {runner.version or 'of an unknown version'}. The savings are this version's."
        )
    if runner.auditor.exact:
        yield "The levers' savings are local estimates, also with --exact."
    known = set(baseline.report.caveats)
    for run in runner.runs:
        yield from (f"In a lever's run: {text}" for text in run.report.caveats if text not in known)
