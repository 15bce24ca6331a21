"""The levers that bear on some traffic, and what stands in the way of each."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from ...gateway.reports.adviser import modes_beside
from ...stages.contract import Mode
from ...stages.history import LONG_MARK, SHORT_MARK
from ...store.config.saved_lever import THINWIRE
from ...store.config.sources import Config
from ..clients.levers import COMPACT, QUIET, OptionalTool, Spending
from .catalogue import (
    CATALOGUE,
    CLIENT_LEVERS,
    KEEP_WARM,
    find_lever,
    lifetime_levers,
    look_up,
    own_value,
    removes_any,
    too_few_to_tell,
)
from .price.pricer import Candidate, Pricer
from .price.spending import SIDE_REQUESTS
from .price.traffic import REFRESHABLE, Sample, base_mode, caches_for_an_hour
from .save import overridden

_NO_TEXT = "traces hold no text to play again, so it needs your clients' logs"
NO_EVIDENCE = "neither your logs nor the traces show that those requests are made"
_RENEWS_THE_CACHE = "on the five-minute cache a recap renews it, which is worth more"
_KEYS_ONLY = "it is for API keys only"


def candidates_for(
    sample: Sample, config: Config, tools: Mapping[str, Sequence[OptionalTool]]
) -> list[Candidate]:
    """The base mode comes first. `tools` are those that each client sends."""
    found = [*_modes(sample, config), *_keep_warm(sample, config)]
    for client in filter(sample.of, CLIENT_LEVERS):
        applied = config.settings.levers.get(client, {})
        found += _lifetime(sample, client, applied)
        found += _compaction(sample, client, applied)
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


def _compaction(sample: Sample, client: str, applied: Collection[str]) -> Iterator[Candidate]:
    """The limit that is saved, or else each that suits a model of this traffic."""
    models = {model for conversation in sample.of(client) for model in conversation.models}
    limits = {at for model in models for at in CLIENT_LEVERS[client].compaction_of(model).limits}
    saved = [
        name for name in applied if name.startswith(f"{COMPACT}:") and find_lever(client, name)
    ]
    for name in saved or (f"{COMPACT}:{at}" for at in sorted(limits)):
        lever = look_up(client, name)
        own = own_value(client, lever)
        yield Candidate(client=client, lever=lever, is_on=bool(saved), unpriced=own)


def by_evidence(sample: Sample, config: Config, pricer: Pricer) -> Iterator[Candidate]:
    """Those for a faster tier and for side requests, which only the played traffic can show."""
    for client in filter(sample.of, CLIENT_LEVERS):
        own, applied = sample.of(client), config.settings.levers.get(client, {})
        shown = {kind for each in own for kind, usd in pricer.side_usd(each).items() if usd}
        for lever in CATALOGUE[client]:
            offer = Candidate(client=client, lever=lever, is_on=lever.name in applied)
            if lever.saves_on is Spending.FAST_TIER and pricer.ceiling_usd(client, lever) > 0:
                yield offer
            elif lever.saves_on in SIDE_REQUESTS:
                unpriced = None if lever.saves_on in shown else NO_EVIDENCE
                if lever.saves_on is Spending.RECAPS and not caches_for_an_hour(own):
                    unpriced = _RENEWS_THE_CACHE
                yield replace(offer, unpriced=own_value(client, lever) or unpriced)


def _unused(
    sample: Sample, client: str, applied: Collection[str], tools: Sequence[OptionalTool]
) -> Iterator[Candidate]:
    conversations = sample.of(client)
    called = {name for conversation in conversations for name in conversation.calls}
    usual = {tool.lever for tool in CLIENT_LEVERS[client].optional_tools}
    for tool in tools:
        if (lever := find_lever(client, tool.lever)) and not removes_any(
            client, lever.name, called
        ):
            yield Candidate(
                client=client,
                # The description of a skill of the user's own is an instruction of theirs.
                lever=replace(lever, may_lose_work=lever.kind == QUIET and tool.lever not in usual),
                is_on=lever.name in applied,
                held_back=too_few_to_tell(sum(not each.is_subagent for each in conversations)),
                removes_tool=True,
                tokens=tool.tokens,
            )
