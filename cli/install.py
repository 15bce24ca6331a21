"""`thinwire install`."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

import click
from click.decorators import FC

from ..features.install import changes as planned
from ..features.install.profile import Change, marked
from ..features.install.shells import NAMES, SHELLS
from ..features.levers.config_edit import ConfigEdit
from ..features.levers.save import overridden
from ..store.config.sources import Config, load_config
from ..store.errors import UserError
from .consent import NoAnswer, asking, require_consent, yes_option
from .install_routes import RESUMING, choose_routes, describe_routes, offer_change
from .wording import harmless

shell_option = click.option(
    "--shell",
    "names",
    multiple=True,
    type=click.Choice([kind.name for kind in SHELLS]),
    help="Only this shell. It can be repeated. [default: each one that is installed]",
)


def _route_option(flag: str, text: str) -> Callable[[FC], FC]:
    return click.option(flag, multiple=True, metavar="CLIENT", type=click.Choice(NAMES), help=text)


@click.command("install")
@_route_option("--direct", "Give this client its levers and no base URL.")
@_route_option("--through", "Send this client through a gateway.")
@shell_option
@click.option(
    "--print", "only_print", is_flag=True, help="Print one shell's lines, to add by hand."
)
@yes_option
@click.pass_context
def command(
    ctx: click.Context,
    direct: tuple[str, ...],
    through: tuple[str, ...],
    names: tuple[str, ...],
    only_print: bool,
    yes: bool,
) -> None:
    """Start claude, codex, gemini and opencode with thinwire in every new shell.

    It asks which run direct and which go through a gateway, and adds one marked block to each
    shell's profile. No client's settings are changed. `thinwire uninstall` takes it back.
    """
    if both := set(direct) & set(through):
        raise UserError(f"{min(both)} cannot be both --direct and --through")
    if only_print and (direct or through):
        raise UserError("--print saves no route; name direct clients in the setting direct_clients")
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
    config = load_config()
    before = config.settings.direct_clients
    is_new = not ("direct_clients" in config.sources or planned.is_installed())
    chosen = choose_routes(config, (*direct, *through), yes) if is_new else before
    after = {*chosen, *direct} - set(through)
    needed, edit = [change for change in changes if change.is_needed], _edit(config, after)
    describe_routes(config, after)
    if not (is_new or direct or through):
        offer_change(config, after)
    if (after != before and config.home.ledger.exists()) or not is_new:
        click.echo(RESUMING)
    click.echo()
    if needed or edit:
        carry_out(needed, "This goes into", yes, edit)
        click.echo("Installed. It holds in every new terminal." if needed else "Saved.")
        click.echo("`thinwire doctor` checks that, and `thinwire uninstall` takes it back.")
    else:
        click.echo("thinwire is installed already; nothing was changed.")
    _name_exceptions(changes)
    if needed:
        _offer_tune(ctx, may_ask=not yes)


def _edit(config: Config, direct: set[str]) -> ConfigEdit | None:
    """It saves the routes, and lets reports read the clients' logs unless the user has chosen."""
    settings: dict[str, object] = {} if "client_logs" in config.sources else {"client_logs": True}
    if direct != config.settings.direct_clients:
        if reason := overridden(config, "direct_clients"):
            raise UserError(f"{reason}. Unset it first.")
        settings["direct_clients"] = sorted(direct)
    try:
        return ConfigEdit.of_settings(config.home.config, settings) if settings else None
    except UserError as error:
        if "direct_clients" in settings:
            raise UserError(f"{error}, so no route can be saved. Nothing was changed.") from error
        click.echo(harmless(f"client_logs stays off: {error}."))
        return None


def carry_out(
    changes: Sequence[Change], heading: str, yes: bool, edit: ConfigEdit | None = None
) -> None:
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
    if edit:
        click.echo(harmless(f"{edit.diff}\n"))
    require_consent(yes)
    if edit:  # first, so that no client starts on a route that was not chosen
        edit.save()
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
