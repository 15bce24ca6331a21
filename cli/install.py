"""`thinwire install`."""

import sys
from collections.abc import Sequence
from contextlib import suppress

import click

from ..features.install import changes as planned
from ..features.install.profile import Change, marked
from ..features.install.shells import NAMES, SHELLS
from ..store.errors import UserError
from .consent import NoAnswer, asking, require_consent, yes_option
from .wording import harmless

shell_option = click.option(
    "--shell",
    "names",
    multiple=True,
    type=click.Choice([kind.name for kind in SHELLS]),
    help="Only this shell. It can be repeated. [default: each one that is installed]",
)


@click.command("install")
@shell_option
@click.option(
    "--print", "only_print", is_flag=True, help="Print one shell's lines, to add by hand."
)
@yes_option
@click.pass_context
def command(ctx: click.Context, names: tuple[str, ...], only_print: bool, yes: bool) -> None:
    """Send claude, codex, gemini and opencode through thinwire in every new shell.

    It adds one marked block to each shell's profile, after showing it. No client's settings are
    changed. `thinwire uninstall` takes it back.
    """
    shells = planned.chosen_shells(names)
    if not shells:
        raise UserError("none of bash, zsh, fish and pwsh is on PATH; name yours with --shell")
    if not planned.can_start():
        raise UserError(
            f"{sys.executable} finds thinwire only through PYTHONPATH or this folder, so a new"
            " shell could not start it. Install thinwire with pipx, uv or pip first."
        )
    if only_print:
        if len(shells) > 1:
            raise UserError("--print needs one --shell")
        click.echo(marked(shells[0].functions(sys.executable)), nl=False)
        return
    try:
        changes = planned.to_install(shells)
    except UserError as error:
        raise UserError(
            f"{error}. Nothing was changed. Choose other shells with --shell, or add the lines"
            " from `thinwire install --print --shell NAME` yourself."
        ) from error
    needed = [change for change in changes if change.is_needed]
    if not needed:
        click.echo("thinwire is installed already; nothing was changed.")
    else:
        carry_out(needed, "This goes into", yes)
        clients = f"{', '.join(NAMES[:-1])} and {NAMES[-1]}"
        click.echo(f"Installed. In a new terminal, {clients} go through thinwire.")
        click.echo("`thinwire doctor` checks that, and `thinwire uninstall` takes it back.")
    _name_exceptions(changes)
    if needed:
        _offer_tune(ctx, may_ask=not yes)


def carry_out(changes: Sequence[Change], heading: str, yes: bool) -> None:
    """Shows the changes, asks, and makes them."""
    places: dict[str, list[str]] = {}
    for change in changes:
        path = change.profile.path
        place = f"{path} (a link to {path.resolve()})" if path.is_symlink() else str(path)
        note = " (a new file)" if change.profile.text is None else ""
        places.setdefault(change.commands, []).append(place + note)
    for commands, paths in places.items():
        click.secho(harmless(f"{heading} {' and '.join(paths)}:\n"), bold=True)
        click.echo(harmless(marked(commands)))
    for change in changes:
        if change.kept:
            path = change.profile.path
            click.secho(harmless(f"Other lines from the block stay in {path}, as:\n"), bold=True)
            click.echo(harmless(change.kept.replace("\r\n", "\n")))
    require_consent(yes)
    for change in changes:
        change.apply()


def _name_exceptions(changes: Sequence[Change]) -> None:
    for profile in (change.profile for change in changes):
        for name in planned.own_definitions(profile):
            click.echo(harmless(f"\n{profile.path}: {planned.own_definition_advice(name)}"))


def _offer_tune(ctx: click.Context, may_ask: bool) -> None:
    click.echo("\nNext, `thinwire tune` reads your own logs to find settings that would save more.")
    is_wanted = False
    with suppress(NoAnswer), asking():
        is_wanted = may_ask and click.confirm("Run it now?", default=True, err=True)
    if is_wanted:
        root = ctx.find_root()
        assert isinstance(root.command, click.Group)
        _, tune, _ = root.command.resolve_command(root, ["tune"])
        assert tune is not None
        ctx.invoke(tune)
