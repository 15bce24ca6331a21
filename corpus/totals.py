"""Add up a lane as it is played, by either route: each conversation direct and through thinwire."""

import hashlib
from collections import Counter, defaultdict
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

CACHE, KEEP_WARM = "cache", "keep_warm"  # they stand beside the stages in a breakdown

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


@dataclass(slots=True)
class ConversationBill:
    """One conversation. Money covers its priced turns only."""

    name: str
    dialect: str
    about: About = field(default_factory=About)
    turns: list[TurnBill] = field(default_factory=list)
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
    checked_turns: int = 0  # that have the provider's own usage
    recorded_usd: float = 0
    simulated_usd: float = 0  # of the same turns
    warnings: Counter[str] = field(default_factory=Counter)
    sent: str = ""  # a hash of every byte that went upstream


class LaneTotals:
    def __init__(self) -> None:
        self.accounts: dict[str, ConversationBill] = {}
        self._direct = Provider()
        self._saved_before: dict[str, dict[str, int]] = {}

    def turn(self, cue: Cue, sent: bytes, usage: Usage, trace: Trace) -> None:
        direct = self._direct.answer(cue, cue.body, cue.context.now).usage or Usage()
        account = self._account(cue, sent)
        before, saved = self._saved_before.get(cue.name, {}), trace.saved_by_stage
        self._saved_before[cue.name] = saved
        if cue.is_copy:
            return
        account.turns.append(TurnBill(cue.context.now, cue.model.name, direct, usage))
        account.models[cue.model.name] += 1
        account.direct_tokens += direct.prompt
        account.tokens += usage.prompt
        account.result_tokens += cue.size.new_result_tokens
        account.warnings.update(trace.warnings)
        direct_usd, usd = _usd(cue.model, direct), _usd(cue.model, usage)
        account.direct_usd += direct_usd
        account.usd += usd
        unexplained, ratio = direct_usd - usd, cue.size.scale.ratio
        for stage, tokens in saved.items():
            new = max(0, tokens - before.get(stage, 0))
            worth = _worth(cue, direct, round((tokens - new) * ratio), round(new * ratio))
            account.stage_tokens[stage] += round(tokens * ratio)
            account.stage_usd[stage] += worth
            account.withheld[stage] += new * (stage in _WITHHOLDING)
            unexplained -= worth
        account.stage_usd[CACHE] += unexplained
        if cue.model.rates is None:
            account.unpriced[cue.model.name] += 1
        elif cue.recorded and cue.recorded_in in ("", trace.mode):
            output = {"output": direct.output}  # which is the log's, unless that is too low
            account.checked_turns += 1
            account.recorded_usd += _usd(cue.model, cue.recorded.model_copy(update=output))
            account.simulated_usd += usd if cue.recorded_in else direct_usd

    def refresh(self, cue: Cue, sent: bytes, usage: Usage) -> None:
        """`cue` is the request whose cache thinwire kept warm."""
        account = self._account(cue, sent)
        account.turns.append(TurnBill(cue.context.now, cue.model.name, None, usage))
        account.refreshes += 1
        account.tokens += usage.prompt
        account.usd += _usd(cue.model, usage)
        account.stage_tokens[KEEP_WARM] -= usage.prompt
        account.stage_usd[KEEP_WARM] -= _usd(cue.model, usage)

    def _account(self, cue: Cue, sent: bytes) -> ConversationBill:
        if cue.name not in self.accounts:
            self.accounts[cue.name] = ConversationBill(cue.name, cue.route.dialect.name, cue.about)
        account = self.accounts[cue.name]
        hasher = hashlib.sha256(account.sent.encode())
        hasher.update(sent)
        account.sent = hasher.hexdigest()[:12]
        return account


def _usd(model: Model, usage: Usage) -> float:
    cost = model.cost(usage)
    return cost.total if cost else 0


def _worth(cue: Cue, direct: Usage, old: int, new: int) -> float:
    """What these tokens cost in the direct request, at the tier where they fell."""
    history_was_read = direct.cache_read > cue.size.scale.shared and direct.cache_read >= old
    return _usd(cue.model, direct) - _usd(
        cue.model, with_tokens(direct, -old, -new, history_was_read)
    )
