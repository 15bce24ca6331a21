"""Add up a lane as it is played, by either route: each conversation direct and through thinwire.

Where the log has the usage of a direct request, that is the direct bill. The bill through thinwire
is then the same usage, moved by the difference between the two sides of the simulation.
"""

import hashlib
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..pipeline.accounting.direct_cost import with_tokens
from ..pipeline.prices import Model
from ..pipeline.trace import Trace
from ..pipeline.usage import Usage
from ..stages.contract import Mode
from ..stages.registry import BLOCK_STAGES, HISTORY_STAGES
from .recording import About
from .script import Cue, Provider

# They stand beside the stages in a breakdown.
CACHE, KEEP_WARM, FETCHING = "cache", "keep_warm", "fetching"

_FETCH_OUTPUT = 100  # tokens of the call that reads withheld text
_WITHHOLDING = {
    *(stage.name for stage in BLOCK_STAGES if stage.withholds),
    *(stage.name for stage in HISTORY_STAGES if Mode.LOSSLESS not in stage.modes),
}


class TurnBill(NamedTuple):
    """One counted request, or one of thinwire's refreshes."""

    at: float
    model: str
    direct: Usage | None  # None for a refresh
    sent: Usage
    extra_usd: float = 0  # for fetching withheld text again
    tier: str = ""
    fees_usd: float = 0  # on both sides: searches, and steps that another model ran


@dataclass(slots=True)
class ConversationBill:
    """One conversation. Money covers its priced turns only."""

    name: str
    dialect: str
    about: About = field(default_factory=About)
    started: float = 0  # its first counted request
    models: Counter[str] = field(default_factory=Counter)  # turns
    unpriced: Counter[str] = field(default_factory=Counter)  # turns, by model
    direct_tokens: int = 0
    tokens: int = 0
    direct_usd: float = 0
    usd: float = 0
    stage_tokens: Counter[str] = field(default_factory=Counter)
    stage_usd: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    result_tokens: int = 0
    withheld: Counter[str] = field(default_factory=Counter)  # o200k tokens, once, by stage
    refreshes: int = 0
    fetches: int = 0
    logged_turns: int = 0  # whose direct bill is the log's own usage
    checked_turns: int = 0  # that have the provider's own usage
    recorded_usd: float = 0
    simulated_usd: float = 0  # of the same turns
    warnings: Counter[str] = field(default_factory=Counter)
    sent: str = ""  # a hash of every byte that went upstream, if one was asked for
    packed_turns: bytes = b""  # a year's logs would not fit in memory as objects

    @property
    def turns(self) -> list[TurnBill]:
        rows = json.loads(zlib.decompress(self.packed_turns)) if self.packed_turns else []
        return [
            TurnBill(at, model, direct and _usage(direct), _usage(sent), *rest)
            for at, model, direct, sent, *rest in rows
        ]


class LaneTotals:
    def __init__(self, hashes_bytes: bool = False) -> None:
        self._accounts: dict[str, ConversationBill] = {}
        self._turns: defaultdict[str, list[TurnBill]] = defaultdict(list)
        self._direct = Provider(is_direct=True)
        self._saved_before: dict[str, dict[str, int]] = {}
        self._hashes_bytes = hashes_bytes

    def finish(self) -> list[ConversationBill]:
        for name, turns in self._turns.items():
            rows = json.dumps(turns, default=lambda usage: list(vars(usage).values()))
            self._accounts[name].packed_turns = zlib.compress(rows.encode(), 1)
        return list(self._accounts.values())

    def turn(self, cue: Cue, sent: bytes, usage: Usage, trace: Trace) -> None:
        """`usage` is the simulated provider's answer to `sent`."""
        followed, simulated = cue.followed, self._direct.answer(cue, cue.body, cue.context.now)
        direct = simulated.usage or Usage()
        fetched = followed.fetcher.needed(followed.direct.prompt, followed.sent.prompt, cue.reply)
        account = self._account(cue, sent)
        before, saved = self._saved_before.get(cue.name, {}), _saved(cue, trace, direct, usage)
        self._saved_before[cue.name] = saved
        if cue.is_copy:
            return
        _check(account, cue, usage if cue.recorded_in else direct, trace.mode)
        if cue.is_logged and cue.recorded:
            direct, usage = cue.recorded, _moved(cue.recorded, direct, usage)
        direct_usd, usd = cue.bill.cost_with(direct) or 0, cue.bill.cost_with(usage) or 0
        _share_out(account, cue, direct, direct_usd - usd, saved, before)
        carried, new = (round(tokens * cue.size.scale.ratio) for tokens in fetched)
        extra_usd = _charge_fetching(account, cue.model, usage, carried, new)
        account.started = account.started if account.models else cue.context.now
        account.models[cue.model.name] += 1
        account.logged_turns += cue.is_logged
        account.direct_tokens += direct.prompt
        account.tokens += usage.prompt
        account.result_tokens += cue.size.new_result_tokens
        account.direct_usd += direct_usd
        account.usd += usd + extra_usd
        account.warnings.update((*trace.warnings, *cue.doubts))
        if cue.bill.cost is None:
            account.unpriced[cue.model.name] += 1
        fees = round(direct_usd - _usd(cue.model, direct), 9)
        model, now = cue.model, cue.context.now
        bill = TurnBill(now, model.name, direct, usage, extra_usd, model.terms.tier, fees)
        self._turns[cue.name].append(bill)

    def refresh(self, cue: Cue, sent: bytes, usage: Usage) -> None:
        """`cue` is the request whose cache thinwire kept warm."""
        account, model = self._account(cue, sent), cue.model
        if cue.is_copy:
            return
        bill = TurnBill(cue.context.now, model.name, None, usage, tier=model.terms.tier)
        self._turns[cue.name].append(bill)
        account.refreshes += 1
        account.tokens += usage.prompt
        account.usd += _usd(model, usage)
        account.stage_tokens[KEEP_WARM] -= usage.prompt
        account.stage_usd[KEEP_WARM] -= _usd(model, usage)

    def _account(self, cue: Cue, sent: bytes) -> ConversationBill:
        if cue.name not in self._accounts:
            self._accounts[cue.name] = ConversationBill(cue.name, cue.route.dialect.name, cue.about)
        account = self._accounts[cue.name]
        if self._hashes_bytes:
            account.sent = hashlib.sha256(account.sent.encode() + sent).hexdigest()[:12]
        return account


def _usage(counts: Sequence[int]) -> Usage:
    return Usage(**dict(zip(Usage.model_fields, counts, strict=True)))


def _usd(model: Model, usage: Usage) -> float:
    return model.usd(usage) or 0


def _saved(cue: Cue, trace: Trace, direct: Usage, usage: Usage) -> dict[str, int]:
    """In o200k tokens, by stage. A call in the log was made direct too, so it is no recall."""
    saved = {stage: tokens for stage, tokens in trace.saved_by_stage.items() if stage != "recall"}
    if "prune" in saved:  # with reasoning, whose size the engine has to guess and a replay knows
        others = sum(saved.values()) - saved["prune"]
        in_all = round((direct.prompt - usage.prompt) / cue.size.scale.ratio)
        saved["prune"] = max(0, in_all - others)
    return saved


def _check(account: ConversationBill, cue: Cue, simulated: Usage, mode: str) -> None:
    """Notes the simulated bill beside the log's, where both are of the same request."""
    if cue.recorded and cue.bill.cost and cue.recorded_in in ("", mode):
        account.checked_turns += 1
        account.recorded_usd += cue.bill.cost_with(cue.recorded) or 0
        account.simulated_usd += cue.bill.cost_with(simulated) or 0


def _moved(logged: Usage, direct: Usage, sent: Usage) -> Usage:
    """`logged`, changed as thinwire changed the simulated `direct` into `sent`."""

    def moved(name: str, most: int) -> int:
        tokens: int = getattr(logged, name) + getattr(sent, name) - getattr(direct, name)
        return max(0, min(tokens, most))

    prompt = max(0, logged.prompt + sent.prompt - direct.prompt)
    read = moved("cache_read", prompt)
    has_writes = logged.cache_write or sent.cache_write > direct.cache_write
    plain = moved("input", prompt - read) if has_writes else prompt - read
    written = prompt - read - plain
    return Usage(
        input=plain,
        cache_read=read,
        cache_write=written,
        cache_write_long=moved("cache_write_long", written),
        output=logged.output,
    )


def _share_out(
    account: ConversationBill,
    cue: Cue,
    direct: Usage,
    usd: float,
    saved: dict[str, int],
    before: dict[str, int],
) -> None:
    """A stage gets what its tokens cost in the direct request. The rest is the cache's doing."""
    ratio, whole = cue.size.scale.ratio, _usd(cue.model, direct)
    for stage, tokens in saved.items():
        first_seen = max(0, tokens - before.get(stage, 0))
        # A pruning takes text from the history, and every other stage from the new turn.
        new = 0 if stage == "prune" else round(first_seen * ratio)
        old = round(tokens * ratio) - new
        was_read = direct.cache_read > cue.size.scale.shared and direct.cache_read >= old
        worth = whole - _usd(cue.model, with_tokens(direct, -old, -new, was_read))
        account.stage_tokens[stage] += old + new
        account.stage_usd[stage] += worth
        account.withheld[stage] += first_seen * (stage in _WITHHOLDING)
        usd -= worth
    account.stage_usd[CACHE] += usd


def _charge_fetching(
    account: ConversationBill, model: Model, usage: Usage, carried: int, new: int
) -> float:
    """A fetch is one more request, and its text stays in every later prompt."""
    if not carried and not new:
        return 0
    is_hit = 2 * usage.cache_read > usage.prompt
    longer = with_tokens(usage, carried, new, is_hit)
    usd, tokens = _usd(model, longer) - _usd(model, usage), carried + new
    if new:
        again = usage.prompt + carried
        tier = "cache_read" if usage.cache_read or usage.cache_write else "input"
        usd += _usd(model, Usage(**{tier: again}, output=_FETCH_OUTPUT))
        tokens += again
        account.fetches += 1
    account.tokens += tokens
    account.stage_tokens[FETCHING] -= tokens
    account.stage_usd[FETCHING] -= usd
    return usd
