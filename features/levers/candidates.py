"""The levers that bear on some traffic, and what stands in the way of each."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from ...gateway.reports.adviser import modes_beside
from ...stages.contract import Mode
from ...stages.history import LONG_MARK, SHORT_MARK
from ...store.config.saved_lever import THINWIRE
from ...store.config.sources import Config
from ..clients.levers import COMPACT, OptionalTool
from .catalogue import (
    CLIENT_LEVERS,
    KEEP_WARM,
    find_lever,
    lifetime_levers,
    look_up,
    own_value,
    removes_any,
    too_few_to_tell,
)
from .price.pricer import Candidate
from .price.traffic import REFRESHABLE, Sample, base_mode, caches_for_an_hour
from .save import overridden

_NO_TEXT = "traces hold no text to play again, so it needs your clients' logs"
_KEYS_ONLY = "it is for API keys only"


def candidates_for(
    sample: Sample, config: Config, tools: Mapping[str, Sequence[OptionalTool]]
) -> list[Candidate]:
    """The base mode comes first. `tools` are those that each client sends."""
    found = [*_modes(sample, config), *_keep_warm(sample, config)]
    for client in filter(sample.of, CLIENT_LEVERS):
        applied = config.settings.levers.get(client, {})
        found += _lifetime(sample, client, applied)
        found.append(_compaction(client, applied))
        found += _unused(sample, client, applied, tools.get(client, ()))
    return found


def _modes(sample: Sample, config: Config) -> Iterator[Candidate]:
    present = config.settings.mode
    for mode, is_on in modes_beside(present).items():
        yield Candidate(
            client=THINWIRE,
            lever=look_up(THINWIRE, f"mode:{mode}"),
            is_on=is_on,
            unpriced=None if mode is base_mode(config) or sample.play else _NO_TEXT,
            held_back=_fixed(config, "mode", may_be_own=present is not Mode.OBSERVE),
            mode=mode,
        )


def _keep_warm(sample: Sample, config: Config) -> Iterator[Candidate]:
    if clients := {each.client for each in sample.conversations if each.dialect == REFRESHABLE}:
        yield Candidate(
            client=THINWIRE,
            lever=KEEP_WARM,
            is_on=config.settings.keep_warm,
            unpriced=_KEYS_ONLY if all(map(sample.is_subscriber, clients)) else None,
            held_back=_fixed(config, "keep_warm"),
        )


def _fixed(config: Config, setting: str, may_be_own: bool = True) -> str | None:
    """Why one of thinwire's settings is not for a lever to change."""
    if config.settings.url:
        return "your team's gateway decides this"
    saved = config.settings.levers.get(THINWIRE, {}).values()
    value = getattr(config.settings, setting)
    is_own = setting in config.sources and all(
        lever.settings.get(setting) != value for lever in saved
    )
    own = f"you have set {setting} yourself" if is_own and may_be_own else None
    return overridden(config, setting) or own


def _lifetime(sample: Sample, client: str, applied: Collection[str]) -> Iterator[Candidate]:
    levers, is_subscriber = lifetime_levers(client), sample.is_subscriber(client)
    is_long = caches_for_an_hour(sample.of(client))
    if not levers or (is_subscriber and is_long):
        return
    short, long = levers[SHORT_MARK], levers[LONG_MARK]
    shortens = is_long and long.name not in applied
    lever = short if shortens or short.name in applied else long
    is_default = (
        "it is the client's default with a key, so a setting of yours must have chosen the hour;"
        f" `thinwire audit apply {short.name}` saves it anyway"
    )
    yield Candidate(
        client=client,
        lever=lever,
        is_on=lever.name in applied,
        unpriced=_KEYS_ONLY if is_subscriber else None if sample.play else _NO_TEXT,
        held_back=own_value(client, lever) or (is_default if shortens else None),
    )


def _compaction(client: str, applied: Collection[str]) -> Candidate:
    saved = (find_lever(client, name) for name in applied if name.startswith(f"{COMPACT}:"))
    earliest = look_up(client, f"{COMPACT}:{CLIENT_LEVERS[client].compactions[-1].earliest}")
    lever = next(filter(None, saved), earliest)
    own = own_value(client, lever)
    return Candidate(client=client, lever=lever, is_on=lever.name in applied, unpriced=own)


def _unused(
    sample: Sample, client: str, applied: Collection[str], tools: Sequence[OptionalTool]
) -> Iterator[Candidate]:
    conversations = sample.of(client)
    called = {name for conversation in conversations for name in conversation.calls}
    for tool in tools:
        if (lever := find_lever(client, tool.lever)) and not removes_any(
            client, lever.name, called
        ):
            yield Candidate(
                client=client,
                lever=lever,
                is_on=lever.name in applied,
                held_back=too_few_to_tell(sum(not each.is_subagent for each in conversations)),
                removes_tool=True,
                tokens=tool.tokens,
            )
