"""`thinwire users`."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from difflib import get_close_matches
from itertools import groupby
from operator import attrgetter

import click
from pydantic import TypeAdapter, ValidationError

from ..gateway.roster import (
    Roster,
    UserToken,
    digest_of,
    granting,
    new_token,
    revoking,
)
from ..gateway.team.budgets import Budget, budgets_shown
from ..gateway.team.roster_stores import RosterFile, RosterStore, roster_stores
from ..pipeline.ledger.store import StoreError
from ..stages.text.wording import counted
from ..store.config.settings import Label
from ..store.config.sources import Config, load_config
from ..store.errors import UserError
from ..store.storage import open_storage
from .output import json_option, moment, print_json, print_table
from .wording import harmless, money

_store_option = click.option(
    "--store", metavar="URL", help="The gateway's Redis, if no setting names it."
)


@click.group("users")
def command() -> None:
    """Add, list and revoke a team's users.

    Run it with the gateway's own settings. Every replica follows within five seconds.
    """


@command.command("add")
@click.argument("name")
@_store_option
@json_option
def add(name: str, store: str | None, as_json: bool) -> None:
    """Print a new token for a user. Any token that they already have stays valid."""
    _check_name(name)
    config, secret, now = _config(store), new_token(), time.time()
    with _opened(config) as (shared, copy):
        tokens = _tokens(config, shared, copy)
        earlier = [token for token in tokens if token.user == name and not token.is_revoked]
        shared.add([granting(name, secret, now)])
    if as_json:
        token = UserToken(name, digest_of(secret), now, is_revoked=False)
        print_json({"name": name, **_described(token), "token": secret})
        return
    click.echo(f"Added a token for {name}, {_place(shared)}. It is shown only this once.", err=True)
    if not tokens and not config.settings.token:
        click.echo("From now on, `thinwire serve` refuses a request without a token.", err=True)
    if earlier:
        advice = f"`thinwire users revoke {name} --old` leaves only the new one"
        click.echo(f"{name} now has {len(earlier) + 1} tokens. {advice}.", err=True)
    click.echo(secret)


@command.command("list")
@_store_option
@json_option
def list_(store: str | None, as_json: bool) -> None:
    """List the users and the ids of their valid tokens, with what is left of their budgets."""
    config, user_of = _config(store), attrgetter("user")
    with _opened(config) as (shared, copy):
        valid = sorted((t for t in _tokens(config, shared, copy) if not t.is_revoked), key=user_of)
    budgets = _budgets(config, map(user_of, valid))
    personal = {budget.name: budget for budget in budgets if budget.scope == "user"}
    if as_json:
        described = {name: budget.model_dump() for name, budget in personal.items()}
        users = [
            {"name": name, "tokens": list(map(_described, own)), "budget": described.get(name)}
            for name, own in groupby(valid, user_of)
        ]
        shared_budgets = [budget.model_dump() for budget in budgets if budget.scope != "user"]
        print_json({"users": users, "budgets": shared_budgets})
    elif valid:
        columns = ("user", "token id", "added", ">daily budget", ">left")[: 5 if personal else 3]
        print_table(columns, [_cells(t, personal.get(t.user))[: len(columns)] for t in valid])
        if others := [budget for budget in budgets if budget.scope != "user"]:
            click.echo()
            for budget in others:
                click.echo(harmless(f"{money(budget.left_usd)} is left of {budget.title}."))
    else:
        click.echo(f"No user has a token {_place(shared)}. `thinwire users add NAME` makes one.")


@command.command("revoke")
@click.argument("name")
@click.option("--old", is_flag=True, help="Keep the newest token, to end a rotation.")
@click.option("--id", "token_id", metavar="ID", help="Only this token, as `users list` names it.")
@_store_option
@json_option
def revoke(name: str, old: bool, token_id: str | None, store: str | None, as_json: bool) -> None:
    """Revoke a user's tokens, also one in the settings. Their stored data stays."""
    if old and token_id is not None:
        raise UserError("give --old or --id, not both")
    config, outage = _config(store), None
    with _opened(config) as (shared, copy):
        try:
            revoked, kept = _revoke(config, shared, copy, name, old, token_id)
        except StoreError as error:
            if not (copy and copy.path.exists()):
                raise
            # A leaked token can't wait for Redis. The replica here obeys its copy and passes it on.
            (revoked, kept), outage = _revoke(config, copy, None, name, old, token_id), error
    if as_json:
        ids = {"revoked": [t.id for t in revoked], "kept": [t.id for t in kept]}
        print_json({"name": name, **ids, "everywhere": outage is None})
    else:
        left = counted(len(kept), "token") if kept else "none"
        click.echo(f"Revoked {counted(len(revoked), 'token')}. {name} has {left} left.")
    if outage:
        click.echo(
            "thinwire: that holds only on this machine's replica until Redis is back. Repeat it"
            f" on each other replica to cover those now. ({outage})",
            err=True,
        )
        sys.exit(1)


def _revoke(
    config: Config,
    store: RosterStore,
    copy: RosterFile | None,
    name: str,
    old: bool,
    token_id: str | None,
) -> tuple[list[UserToken], list[UserToken]]:
    """Returns the tokens that it has revoked, and those that stay valid."""
    tokens = _tokens(config, store, copy)
    own = [token for token in tokens if token.user == name]
    if not own:
        close = get_close_matches(name, {token.user for token in tokens}, n=1)
        hint = f'Did you mean "{close[0]}"?' if close else "Run this with the gateway's settings."
        raise UserError(f'there is no user "{name}" {_place(store)} or in the settings. {hint}')
    valid = [token for token in own if not token.is_revoked]
    if token_id is None:
        kept = valid[-1:] if old else []
    elif token_id in (token.id for token in own):
        kept = [token for token in valid if token.id != token_id]
    else:
        raise UserError(f'{name} has no token "{token_id}". `thinwire users list` shows the ids.')
    # A gateway's settings can give the user a token that ours don't show.
    in_settings = token_id is None and name not in config.settings.users
    # Those that are revoked already go again, since perhaps only this machine's copy knows it.
    if lines := revoking(name, (token for token in own if token not in kept), in_settings):
        store.add(lines)
    return [token for token in valid if token not in kept], kept


def _check_name(name: str) -> None:
    try:
        TypeAdapter(Label).validate_python(name)
    except ValidationError:
        raise UserError(
            "a user's name has up to 64 ASCII letters, digits and any of _ . @ -,"
            " and starts with a letter or a digit"
        ) from None


def _config(store: str | None) -> Config:
    config = load_config({"store": store})
    if config.settings.url and not config.settings.store:
        raise UserError("a team's users are managed where its gateway runs; unset THINWIRE_URL")
    return config


@contextmanager
def _opened(config: Config) -> Iterator[tuple[RosterStore, RosterFile | None]]:
    store, copy = roster_stores(config.home, config.settings)
    try:
        with closing(store):
            yield store, copy
    except StoreError as error:
        raise UserError(f"cannot use the store of users: {error}") from error


def _tokens(config: Config, store: RosterStore, copy: RosterFile | None) -> list[UserToken]:
    roster = store.read()
    with suppress(StoreError):  # the copy only adds to what the store knows
        roster |= copy.read() if copy else Roster()
    return roster.tokens(config.settings)


def _budgets(config: Config, users: Iterable[str]) -> list[Budget]:
    if not config.settings.has_budget():
        return []
    with open_storage(config.home, config.settings) as storage:
        return budgets_shown(config.settings, storage.traces, known=users)


def _cells(token: UserToken, budget: Budget | None) -> tuple[str, ...]:
    added = "-" if token.added_at is None else moment(token.added_at)
    sums = (budget.limit_usd, budget.left_usd) if budget else (None, None)
    return token.user, token.id, added, *map(money, sums)


def _described(token: UserToken) -> dict[str, object]:
    return {"id": token.id, "added_at": token.added_at}


def _place(store: RosterStore) -> str:
    return f"in {store.path}" if isinstance(store, RosterFile) else "in Redis"
