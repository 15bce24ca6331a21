"""Ask before a command changes a user's file, deletes their data or spends their money.

The command shows what it would do, and then calls `require_consent`. Questions go to stderr, so
that stdout holds nothing but the report.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from ..store.errors import UserError

yes_option = click.option("--yes", "-y", is_flag=True, help="Don't ask first.")


class NoAnswer(UserError):
    """The input ended or was interrupted before the user had answered."""

    def __init__(self, deed: str = "changed") -> None:
        super().__init__(f"nothing was {deed}, as there was no answer. Scripts pass --yes.")


def require_consent(
    yes: bool,
    question: str = "Make this change?",
    deed: str = "changed",
    *,
    needs_terminal: bool = False,
) -> None:
    """Returns only if the user agrees. A "no" ends with status 1, and no answer with status 2.

    `deed` completes "Nothing was ...". With `needs_terminal`, a piped "y" is no answer.
    """
    if yes:
        return
    if needs_terminal and not sys.stdin.isatty():
        raise NoAnswer(deed)
    with asking(deed):
        is_agreed = click.confirm(question, err=True)
    if not is_agreed:
        click.echo(f"Nothing was {deed}.", err=True)
        sys.exit(1)


@contextmanager
def asking(deed: str = "changed") -> Iterator[None]:
    """Around a prompt: turns the end of input, or Ctrl-C, into `NoAnswer`."""
    try:
        yield
    except click.Abort:
        click.echo(err=True)
        raise NoAnswer(deed) from None
