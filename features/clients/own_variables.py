"""Keep what thinwire sets for a client from the programs that its agent runs."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from .launch import without_proxy
from .nesting import RUN_VARIABLE

OWN_VARIABLES = "THINWIRE_OWN_VARIABLES"
PRELOAD = Path(__file__).with_name("data") / "own_variables.cjs"


def own_values(env: Mapping[str, str], changed: Iterable[str]) -> dict[str, str | None]:
    """The user's values of these variables, and of those that every run sets. None if unset."""
    proxies = (name for name, value in without_proxy(env).items() if env.get(name) != value)
    return {name: env.get(name) for name in (*changed, *proxies, RUN_VARIABLE)}


def for_client_only(env: Mapping[str, str], changes: Mapping[str, str]) -> dict[str, str]:
    """Adds the user's values for `PRELOAD`, which one of `changes` must make the client load."""
    return {**changes, OWN_VARIABLES: json.dumps(own_values(env, [*changes, OWN_VARIABLES]))}
