"""The levers that bear on some traffic, and what stands in the way of each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...gateway.config.saved_lever import THINWIRE
from ...gateway.config.sources import Config
from ...pipeline.prices import PriceList
from ...stages.contract import Mode
from ...stages.history import LONG_MARK, SHORT_MARK
from ..audit.apply import look_up, overridden
from ..audit.levers import COMPACT, COMPACTING, Lever, find_lever
from ..clients.registry import client_for
from .client_changes import FLEX
from .traffic import DIRECT, MAX_MARGIN, Sample, caches_for_an_hour
from .unused import Spare

ENOUGH_CONVERSATIONS = 5

_MODES = (Mode.LOSSLESS, Mode.BALANCED, Mode.MAX)
# What a lever must save, in percent of its client's bill. It is more where a replay sees less.
_USUAL_MARGIN, _TOOL_MARGIN = 1.0, 0.05
_NO_TEXT = "traces hold no text to play again, so it needs your clients' logs"
_DEFAULT_LIFETIME = (
    "it is Claude Code's default with a key, so a setting of yours must have chosen the hour;"
    " `thinwire audit apply cache-5m` saves it anyway"
)
_KEYS_ONLY = "it is for API keys only"


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    client: str
    lever: Lever
    is_on: bool = False
    unpriced: str | None = None  # why it can have no figure
    held_back: str | None = None  # why it is not offered, whatever it saves
    margin: float = _USUAL_MARGIN
    # What it changes:
    mode: Mode | None = None
    keep_warm: bool = False
    lifetime: int | None = None
    tokens: int = 0
    compacts_at: int | None = None
    tier: str = ""


def base_mode(config: Config) -> Mode:
    """The mode on top of which every other lever is priced."""
    return Mode.LOSSLESS if config.settings.mode is Mode.LOSSLESS else Mode.BALANCED


class Shortlist:
    def __init__(self, sample: Sample, config: Config, prices: PriceList) -> None:
        self._sample, self._config, self._prices = sample, config, prices

    def candidates(self, spares: Mapping[str, Sequence[Spare]]) -> list[Candidate]:
        """The modes come first, from the mildest."""
        found = [*self._modes(), *self._keep_warm(), *self._lifetime(), *self._flex()]
        for client in filter(self._sample.of, COMPACTING):
            found += [self._compaction(client), *self._unused(client, spares.get(client, ()))]
        return found

    def _modes(self) -> Iterator[Candidate]:
        present, base = self._config.settings.mode, base_mode(self._config)
        for mode in _MODES[_MODES.index(base) :]:
            yield Candidate(
                THINWIRE,
                look_up(THINWIRE, f"mode:{mode}"),
                is_on=present is mode or present is Mode.MAX,
                unpriced=None if mode is base or self._sample.play else _NO_TEXT,
                held_back=self._fixed("mode", may_be_own=present is not Mode.OBSERVE),
                margin=MAX_MARGIN if mode is Mode.MAX else _USUAL_MARGIN,
                mode=mode,
            )

    def _keep_warm(self) -> Iterator[Candidate]:
        clients = {s.client for s in self._sample.conversations if s.dialect == "anthropic"}
        if clients:
            yield Candidate(
                THINWIRE,
                look_up(THINWIRE, "keep-warm"),
                is_on=self._config.settings.keep_warm,
                unpriced=_KEYS_ONLY if all(map(self._sample.is_subscriber, clients)) else None,
                held_back=self._fixed("keep_warm"),
                keep_warm=True,
            )

    def _fixed(self, setting: str, may_be_own: bool = True) -> str | None:
        config = self._config
        if config.settings.url:
            return "your team's gateway decides this"
        saved = config.settings.levers.get(THINWIRE, {}).values()
        value = getattr(config.settings, setting)
        is_own = setting in config.sources and not any(
            lever.settings.get(setting) == value for lever in saved
        )
        own = f"you have set {setting} yourself" if is_own and may_be_own else None
        return overridden(config, setting) or own

    def _lifetime(self) -> Iterator[Candidate]:
        if not (conversations := self._sample.of("claude")):
            return
        is_subscriber = self._sample.is_subscriber("claude")
        if is_subscriber and caches_for_an_hour(conversations):
            return
        applied = self._config.settings.levers.get("claude", {})
        shorten = "cache-1h" not in applied and caches_for_an_hour(conversations)
        lever = look_up("claude", "cache-5m" if shorten or "cache-5m" in applied else "cache-1h")
        yield Candidate(
            "claude",
            lever,
            is_on=lever.name in applied,
            unpriced=_KEYS_ONLY if is_subscriber else None if self._sample.play else _NO_TEXT,
            held_back=own_value("claude", lever) or (_DEFAULT_LIFETIME if shorten else None),
            lifetime=SHORT_MARK if lever.name == "cache-5m" else LONG_MARK,
        )

    def _flex(self) -> Iterator[Candidate]:
        if not (conversations := self._sample.of("codex")):
            return
        unattended = [specimen for specimen in conversations if specimen.unattended]
        models = {charge.model for specimen in unattended for charge in specimen.runs[DIRECT]()}
        unpriced = None
        if self._sample.is_subscriber("codex"):
            unpriced = _KEYS_ONLY
        elif not unattended:
            unpriced = "no conversation is known to have been a run of `codex exec`"
        elif all(self._prices.model(name, tier=FLEX).doubt for name in models):
            unpriced = "OpenAI lists no flex price for the models that you use"
        lever = look_up("codex", FLEX)
        own = own_value("codex", lever)
        yield Candidate("codex", lever, self._is_on("codex", lever), unpriced or own, tier=FLEX)

    def _compaction(self, client: str) -> Candidate:
        applied = self._config.settings.levers.get(client, {})
        saved = (find_lever(client, name) for name in applied if name.startswith(f"{COMPACT}:"))
        earliest = look_up(client, f"{COMPACT}:{COMPACTING[client].earliest}")
        lever = next(filter(None, saved), earliest)
        at = int(lever.name.partition(":")[2])
        own = own_value(client, lever)
        return Candidate(client, lever, self._is_on(client, lever), own, compacts_at=at)

    def _unused(self, client: str, spares: Sequence[Spare]) -> Iterator[Candidate]:
        conversations = self._sample.of(client)
        called = frozenset[str]().union(*(specimen.calls for specimen in conversations))
        count = sum(not specimen.is_subagent for specimen in conversations)
        too_few = f"{count} conversations are too few to say that you never call it"
        for spare in spares:
            if (lever := find_lever(client, spare.lever)) and not spare.is_among(called):
                yield Candidate(
                    client,
                    lever,
                    self._is_on(client, lever),
                    held_back=too_few if count < ENOUGH_CONVERSATIONS else None,
                    margin=_TOOL_MARGIN,
                    tokens=spare.tokens,
                )

    def _is_on(self, client: str, lever: Lever) -> bool:
        return lever.name in self._config.settings.levers.get(client, {})


def chose_lifetime(config: Config) -> bool:
    lever = look_up("claude", "cache-1h")
    is_applied = lever.name in config.settings.levers.get("claude", {})
    return is_applied or own_value("claude", lever) is not None


def own_value(client: str, lever: Lever) -> str | None:
    name = next(filter(client_for([client]).has_setting, lever.unless), None)
    return f"you have set {name} yourself" if name else None
