"""`thinwire trace`."""

from collections.abc import Iterator

import click

from ..gateway.config.sources import load_config
from ..gateway.errors import UserError
from ..gateway.reports.changes import Change, changes_of, diff_lines
from ..gateway.reports.conversations import LOOP_CALLS
from ..gateway.stores.storage import open_storage
from ..pipeline.trace import Trace
from .output import harmless, json_option, moment, money, print_json, print_table

_COLOURS = {"-": "red", "+": "green", "@": "cyan"}


@click.command("trace")
@click.argument("trace_id", metavar="ID")
@click.option("--diff", is_flag=True, help="Show each tool result as it came and as it went.")
@click.option("--new", is_flag=True, help="Like --diff, for what this request changed first.")
@json_option
def command(trace_id: str, diff: bool, new: bool, as_json: bool) -> None:
    """Show what happened to one request. The start of its ID is enough."""
    diff = diff or new
    config = load_config()
    with open_storage(config.home, config.settings) as storage:
        found = storage.traces.starting_with(trace_id.lower())
        if len(found) != 1:
            problem = "more than one trace starts with" if found else "no trace has the id"
            raise UserError(f'{problem} "{trace_id}". `thinwire traces` lists them.')
        trace = found[0]
        changes = changes_of(trace, storage.ledger) if diff else []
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
    if miss := trace.cache_miss:
        yield "cache miss", f"{miss.tokens:,} tokens, {money(miss.cost_usd)}: {miss.cause}"
    if trace.error:
        yield "error", trace.error
    if trace.repeated_calls >= LOOP_CALLS:
        yield "warning", f"a loop: {trace.repeated_calls} calls in a row, with the same result"
    yield from (("warning", warning) for warning in trace.warnings)


def print_change(change: Change) -> None:
    state = "new" if change.is_new else "repeated"
    stages = ", ".join(change.saved) or "its target has gone"
    click.secho(
        f"\n--- {change.key[:12]} ({state if change.sent else 'not sent'}: {stages})", bold=True
    )
    if change.before is None or change.after is None:
        click.echo(f"No diff: {change.reason}.")
        return
    for line in diff_lines(change.before, change.after):
        click.secho(harmless(line), fg=_COLOURS.get(line[:1]))
