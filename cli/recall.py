"""`thinwire recall`."""

import sys

import click

from ..features.recall import excerpt, recall
from ..store.config.sources import load_config


@click.command("recall")
@click.argument("recall_id", metavar="ID")
@click.option("--lines", metavar="A-B", help="Only these lines, counted from 1.")
@click.option("--pattern", metavar="REGEX", help="Only the lines that match, with their numbers.")
def command(recall_id: str, lines: str | None, pattern: str | None) -> None:
    """Print text that thinwire withheld, exactly. ID is the id or the file that a marker names.

    With THINWIRE_URL set, it asks that gateway.
    """
    text = excerpt(recall(load_config(), recall_id), lines, pattern)
    try:
        data = text.encode(errors="surrogateescape")  # a file that was not UTF-8
    except UnicodeEncodeError:
        data = text.encode(errors="backslashreplace")
    sys.stdout.buffer.write(data)
    if pattern and not text:
        click.echo("thinwire: no line matches", err=True)
        sys.exit(1)
