"""`thinwire audit`."""

import sys
import time
from pathlib import Path
from typing import Any

import click

from ..features.clients.registry import client_for
from ..features.levers.measure.client import audit_client
from ..features.levers.measure.report import AuditReport
from ..features.levers.measure.request import MAX_CALLS, Auditor, audit_file
from ..features.levers.measure.stored import audit_stored
from ..gateway.reports.stats import DAY
from ..store.config.sources import Config, load_config
from ..store.errors import UserError
from ..store.storage import open_storage
from .audit_levers import SUBCOMMANDS, WithClient, tell
from .audit_output import print_report
from .output import json_option, print_json
from .traces import days_option

_EPILOG = """\b
thinwire audit levers          List the catalogue, and what is applied.
thinwire audit apply LEVER...  Save levers for `thinwire exec` to pass on.
thinwire audit undo LEVER...   Take them out again.
"""


class _Audit(WithClient):
    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        """A group can't have an argument of its own, so the subcommands are picked here."""
        if args and args[0] in SUBCOMMANDS:
            return SUBCOMMANDS[args[0]].make_context(f"{info_name} {args[0]}", args[1:], parent)
        return super().make_context(info_name, args, parent, **extra)


@click.command("audit", cls=_Audit, epilog=_EPILOG)
@click.argument("file", metavar="[REQUEST.json]", required=False)
@click.option("--exact", is_flag=True, help="Count with the provider's endpoint; needs its key.")
@click.option(
    "--max-calls", type=click.IntRange(1), default=MAX_CALLS, metavar="N",
    help=f"The bound on counting calls. [default: {MAX_CALLS}]",
)  # fmt: skip
@click.option("--upstream", metavar="URL", help="Where --exact counts, in place of the provider.")
@click.option("--model", metavar="NAME", help="Price and count for this model.")
@click.option(
    "--turns", type=click.IntRange(1), metavar="N", help="Price a conversation this long."
)
@click.option(
    "--lever", "only_levers", multiple=True, metavar="PATTERN", help="Measure only these levers."
)
@click.option("--skip", multiple=True, metavar="PATTERN", help="Don't measure this item or lever.")
@days_option
@json_option
def command(
    file: str | None,
    client: list[str],
    upstream: str | None,
    days: float | None,
    as_json: bool,
    **choices: Any,
) -> None:
    """Show what fills the context, and what would remove it.

    Audits a request file (- for standard input), a client such as `-- claude` or `-- codex`, which
    runs against a stand-in provider at no cost, or else the stored traffic.
    """
    config = load_config({"upstream": upstream})
    auditor = Auditor(config.settings, tell=tell, **choices)
    if file and client:
        raise UserError("audit takes a request file or a command, not both")
    if days and file:
        raise UserError("--days is for the stored traffic, not for a request file")
    if auditor.only_levers and not client:
        raise UserError("--lever needs a command to run, as in `-- claude`")
    if client:
        traffic = _traffic(config, days) if config.home.traces.exists() else None
        report = audit_client(client_for(client), auditor, traffic)
    elif file:
        report = audit_file(_read(file), "standard input" if file == "-" else file, auditor)
    elif given := [name for name in ("exact", "model", "turns") if choices[name]]:
        raise UserError(
            f"--{given[0]} needs a request file or a command: stored traffic holds no text, and"
            " has its own models and turns"
        )
    elif traffic := _traffic(config, days, auditor.skip):
        report = traffic
    else:
        raise UserError(
            f"there is no stored traffic to audit{' in that time' if days else ''}. Run a client"
            " with `thinwire exec` first, or try `thinwire audit -- claude`."
        )
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        print_report(report)


def _traffic(config: Config, days: float | None, skip: tuple[str, ...] = ()) -> AuditReport | None:
    with open_storage(config.home, config.settings) as storage:
        return audit_stored(
            storage, time.time() - days * DAY if days else 0, skip, config.settings.prices()
        )


def _read(file: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        is_name = isinstance(error, FileNotFoundError) and file.isalpha()
        hint = f". To audit a client, run `thinwire audit -- {file}`." if is_name else ""
        raise UserError(f"cannot read {file}: {error.strerror}{hint}") from error
