"""How commands print: JSON for programs, tables for people."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime

import click
from rich.console import Console
from rich.table import Table

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPE_WIDTH = 200


def console() -> Console:
    """Nothing that it prints is read as markup, and in a pipe nothing is squeezed."""
    width = None if Console().is_terminal else _PIPE_WIDTH
    return Console(markup=False, highlight=False, emoji=False, width=width)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" aligns its column to the right."""
    table = Table(box=None, pad_edge=False, show_header=any(h.strip(">") for h in headings))
    for number, heading in enumerate(headings, 1):
        table.add_column(
            heading.lstrip(">"),
            justify="right" if heading.startswith(">") else "left",
            no_wrap=number < len(headings),
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(harmless(str(cell)) for cell in row))
    out = console()
    with out.capture() as captured:
        out.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def harmless(text: str) -> str:
    """Tool output must not drive the user's terminal, and a lone surrogate can't be printed."""
    printable = text.encode(errors="backslashreplace").decode()
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", printable)


def money(usd: float | None) -> str:
    if usd is None:
        return "-"
    return f"{'-' if usd < 0 else ''}${abs(usd):,.{2 if abs(usd) >= 1 else 4}f}"


def moment(at: float) -> str:
    return datetime.fromtimestamp(at).strftime("%Y-%m-%d %H:%M:%S")
