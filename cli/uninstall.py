"""`thinwire uninstall`."""

import click

from ..features.install.changes import chosen_shells, to_uninstall
from ..features.install.shells import SHELLS
from ..store.errors import UserError
from .consent import yes_option
from .install import carry_out, shell_option


@click.command("uninstall")
@shell_option
@yes_option
def command(names: tuple[str, ...], yes: bool) -> None:
    """Take `thinwire install` back, leaving each shell's profile as it was.

    Settings and stored data stay; `thinwire purge` deletes the data.
    """
    try:
        # A shell that has been removed can still have its profile.
        changes = to_uninstall(chosen_shells(names or [kind.name for kind in SHELLS]))
    except UserError as error:
        raise UserError(f"{error}. Nothing was changed.") from error
    if not changes:
        click.echo("No shell's profile has thinwire in it; nothing was changed.")
    else:
        carry_out(changes, "This is removed from", yes)
        click.echo("Uninstalled. Terminals that are open use thinwire until you close them.")
        click.echo("Settings and stored data are kept; `thinwire purge --all` deletes the data.")
