"""`thinwire trace`."""

from collections.abc import Iterator

import click

from ..features.traffic import open_traffic
from ..gateway.reports.changes import Change, diff_lines
from ..gateway.reports.conversations import LOOP_CALLS
from ..pipeline.trace import Trace
from ..store.config.sources import load_config
from .output import json_option, moment, print_json, print_table
from .traces import typed_id
from .wording import harmless, money

_COLOURS = {"-": "red", "+": "green", "@": "cyan"}


@click.command("trace")
@click.argument("trace_id", metavar="ID", callback=typed_id)
@click.option("--diff", is_flag=True, help="Show each tool result as it came and as it went.")
@click.option("--new", is_flag=True, help="Like --diff, for what this request changed first.")
@json_option
def command(trace_id: str, diff: bool, new: bool, as_json: bool) -> None:
    """Show what happened to one request. The start of its ID is enough.

    The id of a conversation, or of a client's session, shows its latest request.
    """
    diff = diff or new
    with open_traffic(load_config()) as traffic:
        trace = traffic.trace(trace_id)
        changes = traffic.changes(trace) if diff else []
    changes = [change for change in changes if change.is_new or not new]
    if as_json:
        extra = {"changes": [change.model_dump() for change in changes]} if diff else {}
        print_json(trace.as_json() | extra)
        return
    print_table(("", ""), _facts(trace))
    if trace.stages:
        click.echo()
        rows = ((s.name, f"{s.duration_ms:.2f}", s.note) for s in trace.stages)
        print_table(("stage", ">ms", "note"), rows)
    if diff and not changes:
        click.echo("\nNo tool result was rewritten.")
    for change in changes:
        print_change(change)


def _facts(trace: Trace) -> Iterator[tuple[str, str]]:
    yield "trace", f"{trace.id}, {moment(trace.at)}"
    yield "request", f"{trace.method} {trace.path}, status {trace.status or 'none'}"
    names = ((name, getattr(trace, name)) for name in ("user", "client", "project", "session"))
    if known := [f"{name} {value}" for name, value in names if value]:
        yield "from", ", ".join(known + ["a sub-agent"] * trace.is_subagent)
    if trace.model:
        yield "model", f"{trace.model}, conversation {trace.conversation}"
    yield "outcome", f"{trace.outcome} in {trace.mode} mode: {trace.reason}"
    yield "bytes", f"{trace.bytes_in:,} in, {trace.bytes_out:,} out, in {trace.engine_ms:.1f} ms"
    if trace.group:
        yield "group", trace.group
    if trace.context:
        parts = ", ".join(f"{part} {count:,}" for part, count in trace.context.items() if count)
        yield "context", f"about {sum(trace.context.values()):,} tokens ({parts})"
    if trace.saved_by_stage:
        stages = ", ".join(f"{name} {count:,}" for name, count in trace.saved_by_stage.items())
        yield "tokens saved", f"about {trace.tokens_saved:,} ({stages})"
    if trace.would_save_tokens:
        yield (
            "would save",
            f"about {trace.would_save_tokens:,} tokens, {money(trace.would_save_usd)}",
        )
    if trace.conversation_drift:
        yield "drift", f"{trace.drift:.2f}; {trace.conversation_drift:.2f} in this conversation"
    if usage := trace.usage:
        cached = f"{usage.cache_read:,} cache read, {usage.cache_write:,} cache write"
        yield "usage", f"{usage.input:,} input, {cached}, {usage.output:,} output"
    if trace.cost_usd is None:
        yield "cost", f"unknown: {trace.cost_reason}"
    else:
        label = " (API-price equivalent)" if trace.subscription else ""
        yield "cost", f"{money(trace.cost_usd)}; about {money(trace.direct_cost_usd)} direct{label}"
        if trace.cost_reason:
            yield "in doubt", trace.cost_reason
    if trace.limits:
        yield "limits", ", ".join(_limit(*figure) for figure in trace.limits.items())
    if miss := trace.cache_miss:
        yield "cache miss", f"{miss.tokens:,} tokens, {money(miss.cost_usd)}: {miss.cause}"
        if miss.surcharge_usd:
            yield "", f"thinwire chose the 1-hour cache, for {money(miss.surcharge_usd)} more"
    if trace.error:
        yield "error", trace.error
    if trace.repeated_calls >= LOOP_CALLS:
        yield "warning", f"a loop: {trace.repeated_calls} calls in a row, with the same result"
    yield from (("warning", warning) for warning in trace.warnings)


def _limit(name: str, number: float) -> str:
    is_time = name.endswith("_at") and 0 < number < 2**32
    return f"{name.replace('_', ' ')} {moment(number) if is_time else f'{number:,.10g}'}"


def print_change(change: Change) -> None:
    state = "new" if change.is_new else "repeated"
    stages = ", ".join(change.saved) or "its target has gone"
    click.secho(
        f"\n--- {change.key[:12]} ({state if change.sent else 'not sent'}: {stages})", bold=True
    )
    if change.before is None or change.after is None:
        click.echo(f"No diff: {change.reason}.")
        return
    if change.reason:
        click.echo(f"Note: {change.reason}.")
    for line in diff_lines(change.before, change.after):
        click.secho(harmless(line), fg=_COLOURS.get(line[:1]))
