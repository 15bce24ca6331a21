"""`thinwire recall`."""

import sys

import click

from ..gateway.config import load_config
from ..gateway.recall import recall


@click.command("recall")
@click.argument("recall_id", metavar="ID")
def command(recall_id: str) -> None:
    """Print text that thinwire withheld, exactly. ID is the id or the file that a marker names."""
    sys.stdout.buffer.write(recall(load_config(), recall_id).encode(errors="backslashreplace"))
