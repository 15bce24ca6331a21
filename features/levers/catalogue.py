"""The catalogue of levers: each client's, which it describes itself, and thinwire's own."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase

from ...pipeline.survey.pieces import server_of
from ...store.config.saved_lever import THINWIRE, SavedLever
from ...store.errors import UserError
from ..clients.levers import COMPACT, DROP, EFFORT, MODEL, QUIET, Lever
from ..clients.registry import CLIENTS, client_for

INCOMPLETE = "The catalogue of levers is not complete: a client has other settings that matter."
ENOUGH_CONVERSATIONS = 5  # to advise on

_SAFE_NAME = re.compile(r"\w[\w-]{0,199}")
_MODEL_NAME = re.compile(r"[A-Za-z][\w.:/@\[\]-]{0,199}")
_LEVELS = ("low", "medium", "high", "xhigh")  # every model that has efforts has these
_TOKENS = re.compile(r"[1-9][0-9]{0,6}")


def _mode(name: str, summary: str, risk: str) -> Lever:
    return Lever(f"mode:{name}", summary, settings={"mode": name}, measured_by="tune", risk=risk)


KEEP_WARM = Lever(
    "keep-warm",
    "Keep idle Anthropic caches alive",
    settings={"keep_warm": True},
    measured_by="tune",
    risk="Wasted if you don't come back.",
)
_OWN = (
    _mode("lossless", "Fold tool output, and withhold nothing", "Tool output reads differently."),
    _mode("balanced", "Fold and cut tool output", "Cut output takes a call to read."),
    replace(
        _mode("max", "Also start afresh after a pause", "Old results and reasoning go."),
        may_lose_work=True,
    ),
    KEEP_WARM,
)

CLIENT_LEVERS = {kind.name: kind.levers for kind in CLIENTS if kind.levers}
CATALOGUE = {name: levers.entries for name, levers in CLIENT_LEVERS.items()} | {THINWIRE: _OWN}


def find_lever(client: str, name: str) -> Lever | None:
    lever, tools = _entry(client, name), getattr(CLIENT_LEVERS.get(client), "optional_tools", ())
    risk = next((tool.risk for tool in tools if tool.lever == name), "")
    return replace(lever, risk=risk) if lever and risk else lever


def _entry(client: str, name: str) -> Lever | None:
    kind, _, subject = name.partition(":")
    for lever in CATALOGUE.get(client, ()):
        if "{}" not in lever.summary:
            if lever.name == name:
                return lever
        elif lever.kind == kind:
            return _filled(lever, client, subject)
    return None


def _filled(lever: Lever, client: str, subject: str) -> Lever | None:
    levers = CLIENT_LEVERS[client]
    if lever.kind == COMPACT:
        return _compacting(lever, client, int(subject)) if _TOKENS.fullmatch(subject) else None
    if lever.kind == EFFORT:
        return lever.of(subject) if subject in _LEVELS else None
    if lever.kind == MODEL:
        lever = replace(lever, moves_to=levers.cheaper_models.get(subject, subject))
        return lever.of(subject) if _MODEL_NAME.fullmatch(subject) else None
    return lever.of(subject) if _SAFE_NAME.fullmatch(subject) else None


def _compacting(lever: Lever, client: str, at: int) -> Lever | None:
    """For those models alone that would compact later, and have room enough at this limit."""
    every = CLIENT_LEVERS[client].compactions
    valid = [each for each in every if each.earliest <= at < each.default or at in each.limits]
    if not valid:
        return None
    models = () if every[-1] in valid else tuple(name for each in valid for name in each.models)
    return replace(lever.of(str(at), str(at + valid[0].headroom)), models=models)


def look_up(client: str, name: str) -> Lever:
    """Raises `UserError`, with the nearest name."""
    if lever := find_lever(client, name):
        return lever
    if client not in CATALOGUE:
        raise UserError(f"the catalogue has levers only for {' and '.join(CLIENT_LEVERS)}")
    if name.startswith(f"{COMPACT}:") and client in CLIENT_LEVERS:
        limits = CLIENT_LEVERS[client].compactions[-1]
        raise UserError(
            f"{COMPACT}:TOKENS takes a whole number for {client}: for most models, from"
            f" {limits.earliest} to just under its default of {limits.default}"
        )
    if name.startswith(f"{EFFORT}:"):
        raise UserError(f"{EFFORT}:LEVEL takes one of {', '.join(_LEVELS)}")
    names = [lever.name for lever in CATALOGUE[client]]
    close = get_close_matches(name, [known for known in names if ":" not in known], n=1)
    hint = f'Did you mean "{close[0]}"?' if close else f"Its levers are {', '.join(names)}."
    raise UserError(f'{client} has no lever "{name}". {hint}')


def client_with(names: tuple[str, ...]) -> str:
    """The first client whose catalogue has all these levers, or else the first of them."""
    knows = {client: [bool(find_lever(client, name)) for name in names] for client in CATALOGUE}
    return max(knows, key=lambda client: (all(knows[client]), knows[client][0]))


def as_saved(lever: Lever, **recorded: object) -> SavedLever:
    passed = {
        name: getattr(lever, name) for name in ("args", "env", "settings", "unless", "models")
    }
    return SavedLever.model_validate(passed | recorded)


def is_optional(client: str, lever: str) -> bool:
    """Whether the agent works well without what this lever removes, if it never calls that."""
    tools = CLIENT_LEVERS[client].optional_tools
    return lever.startswith((f"{DROP}:", f"{QUIET}:")) or any(tool.lever == lever for tool in tools)


def removes_any(client: str, lever: str, tools: Collection[str]) -> bool:
    """Whether the lever removes one of these tools, named as on the wire or in a log."""
    kind, _, subject = lever.partition(":")
    if kind == DROP:  # a client may spell a hyphen as an underscore
        return subject.replace("-", "_") in {server_of(tool).replace("-", "_") for tool in tools}
    if kind == QUIET:  # traces say only that some skill was called
        named = {tool.partition(":")[2] for tool in tools if tool.startswith("Skill:")}
        return subject in named if named else "Skill" in tools
    known = (tool.names for tool in CLIENT_LEVERS[client].optional_tools if tool.lever == lever)
    names = next(known, ()) or (subject or lever,)
    return any(tool.endswith(names) for tool in tools)


def too_few_to_tell(conversations: int) -> str | None:
    """Why a tool that was never called in so many conversations can't be called unused."""
    if conversations < ENOUGH_CONVERSATIONS:
        return f"{conversations} conversations are too few to say that you never call it"
    return None


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def lifetime_levers(client: str) -> dict[int, Lever]:
    """By the cache lifetime that each sets."""
    return {lever.lifetime: lever for lever in CATALOGUE.get(client, ()) if lever.lifetime}


def own_value(client: str, lever: Lever) -> str | None:
    """Why the lever would stand aside, if the user has made that choice in the client."""
    name = next(filter(client_for([client]).has_setting, lever.unless), None)
    return f"you have set {name} yourself" if name else None
