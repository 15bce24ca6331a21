"""Price each conversation as it is played, direct and through thinwire.

Where the log has the usage of a direct request, that is the direct bill. The bill through thinwire
is then the same usage, moved by the difference between the two sides of the simulation.
"""

import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from ..pipeline.accounting.direct_cost import with_tokens
from ..pipeline.charges import Charge, Totals
from ..pipeline.prices import Model
from ..pipeline.trace import Trace
from ..pipeline.usage import Usage
from ..stages.contract import Mode
from ..stages.registry import BLOCK_STAGES, HISTORY_STAGES
from .recording import About
from .recordings import Recordings
from .script import ClientRequest, Provider

# A request's charge direct, which a refresh lacks, and its charge through thinwire.
Pair = tuple[Charge | None, Charge]

# They stand beside the stages in a breakdown.
CACHE, KEEP_WARM, FETCHING = "cache", "keep_warm", "fetching"

_FETCH_OUTPUT = 100  # tokens of the call that reads withheld text
_WITHHOLDING = {
    *(stage.name for stage in BLOCK_STAGES if stage.withholds),
    *(stage.name for stage in HISTORY_STAGES if Mode.LOSSLESS not in stage.modes),
}
_PAIRS = TypeAdapter(list[Pair])


@dataclass(slots=True)
class Replayed:
    """One conversation after a replay. Its tokens are the provider's, unless it says otherwise."""

    name: str
    dialect: str
    about: About
    started: float = 0  # its first counted request
    direct: Totals = field(default_factory=Totals)
    sent: Totals = field(default_factory=Totals)  # its costs include fetching withheld text
    models: Counter[str] = field(default_factory=Counter)  # turns
    unpriced: Counter[str] = field(default_factory=Counter)  # turns, by model
    result_tokens: int = 0  # o200k tokens
    withheld: Counter[str] = field(default_factory=Counter)  # o200k tokens, once, by stage
    refresh_tokens: int = 0
    logged_turns: int = 0  # whose direct bill is the log's own usage
    checked_turns: int = 0  # that have the provider's own usage
    recorded_usd: float = 0
    simulated_usd: float = 0  # of the same turns
    warnings: Counter[str] = field(default_factory=Counter)
    bytes_hash: str = ""  # of every byte that went upstream, if one was asked for
    packed: bytes = b""  # a year's charges would not fit in memory as objects

    def charges(self) -> list[Pair]:
        return _PAIRS.validate_json(zlib.decompress(self.packed)) if self.packed else []


def in_order(bills: Iterable[Replayed], recordings: Recordings) -> list[Replayed]:
    by_name = {bill.name: bill for bill in bills}
    return [by_name[header.name] for header in recordings.headers]


class Accounts:
    """The bills of conversations that go through one thinwire to one simulated provider."""

    def __init__(self) -> None:
        self.provider = Provider()
        self._bills: dict[str, Replayed] = {}
        self._pairs: defaultdict[str, list[Pair]] = defaultdict(list)

    def finish(self) -> list[Replayed]:
        for name, pairs in self._pairs.items():
            bill = self._bills[name]
            bill.direct = Totals.of(direct for direct, _ in pairs if direct)
            bill.sent = Totals.of(sent for _, sent in pairs)
            bill.packed = zlib.compress(_PAIRS.dump_json(pairs, exclude_unset=True), 1)
        return list(self._bills.values())

    def add_turn(self, request: ClientRequest, usage: Usage, trace: Trace) -> None:
        """`usage` is the provider's answer to what thinwire sent."""
        bill, side, direct = self._bill(request), request.sides[self.provider], request.direct
        fetched = side.fetcher.needed(request.direct_results, side.reader.prompt, request.reply)
        before, side.saved = side.saved, _saved(request, trace, usage)
        if request.is_copy:
            return
        _check(bill, request, usage if request.recorded_in else direct, trace.mode)
        if request.is_logged and request.recorded:
            direct, usage = request.recorded, _moved(request.recorded, direct, usage)
        alone = _charge(request, direct, request.bill.cost_with(direct))
        sent = _charge(request, usage, request.bill.cost_with(usage))
        sent.direct_cost_usd = alone.cost_usd
        first_seen = {stage: max(0, n - before.get(stage, 0)) for stage, n in side.saved.items()}
        _share_out(sent, request, direct, side.saved, first_seen)
        carried, new = (round(tokens * request.size.scale.ratio) for tokens in fetched)
        if carried or new:
            _charge_fetching(sent, request.model, usage, carried, new)
        self._pairs[bill.name].append((alone, sent))
        bill.started = bill.started if bill.models else request.at
        bill.models[request.model.name] += 1
        bill.logged_turns += request.is_logged
        bill.result_tokens += request.size.new_result_tokens
        for stage in _WITHHOLDING.intersection(first_seen):
            bill.withheld[stage] += first_seen[stage]
        for warning in (*trace.warnings, *request.doubts):
            bill.warnings[warning] += 1
        if request.bill.cost is None:
            bill.unpriced[request.model.name] += 1

    def add_refresh(self, request: ClientRequest, usage: Usage) -> None:
        """`request` is the one whose cache thinwire kept warm."""
        if not request.is_copy:
            charge = _charge(request, usage, request.model.usd(usage))
            charge.kind, charge.direct_cost_usd = "keep_warm", charge.cost_usd and 0
            charge.saved_usd_by_stage = {KEEP_WARM: -(charge.cost_usd or 0)}
            self._pairs[request.header.name].append((None, charge))
            self._bill(request).refresh_tokens += usage.prompt

    def add_bytes(self, request: ClientRequest, sent: bytes) -> None:
        bill = self._bill(request)
        bill.bytes_hash = hashlib.sha256(bill.bytes_hash.encode() + sent).hexdigest()[:12]

    def _bill(self, request: ClientRequest) -> Replayed:
        header = request.header
        if header.name not in self._bills:
            about = replace(header.about, ratio=request.size.scale.ratio)
            self._bills[header.name] = Replayed(header.name, header.dialect, about)
        return self._bills[header.name]


def _charge(request: ClientRequest, usage: Usage, usd: float | None) -> Charge:
    return Charge(
        at=request.at,
        kind="turn",
        status=200,
        model=request.model.name.encode(errors="replace").decode(),  # or it has no JSON form
        usage=usage,
        context_tokens=usage.prompt,
        terms=request.model.terms,
        rates=request.model.rates_for(usage),
        cost_usd=usd,
    )


def _usd(model: Model, usage: Usage) -> float:
    return model.usd(usage) or 0


def _saved(request: ClientRequest, trace: Trace, usage: Usage) -> dict[str, int]:
    """In o200k tokens, by stage. A call in the log was made direct too, so it is no recall."""
    saved = {stage: tokens for stage, tokens in trace.saved_by_stage.items() if stage != "recall"}
    if "prune" in saved:  # with reasoning, whose size the engine has to guess and a replay knows
        others = sum(saved.values()) - saved["prune"]
        in_all = round((request.direct.prompt - usage.prompt) / request.size.scale.ratio)
        saved["prune"] = max(0, in_all - others)
    return saved


def _check(bill: Replayed, request: ClientRequest, simulated: Usage, mode: str) -> None:
    """Notes the simulated bill beside the log's, where both are of the same request."""
    if request.recorded and request.bill.cost and request.recorded_in in ("", mode):
        bill.checked_turns += 1
        bill.recorded_usd += request.bill.cost_with(request.recorded) or 0
        bill.simulated_usd += request.bill.cost_with(simulated) or 0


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
    sent: Charge,
    request: ClientRequest,
    direct: Usage,
    saved: dict[str, int],
    first_seen: dict[str, int],
) -> None:
    """A stage gets what its tokens cost in the direct request. The rest is the cache's doing."""
    scale, whole = request.size.scale, _usd(request.model, direct)
    tokens, usd = {}, {}
    for stage in saved:
        tokens[stage] = round(saved[stage] * scale.ratio)
        # A pruning takes text from the history, and every other stage from the new turn.
        new = 0 if stage == "prune" else round(first_seen[stage] * scale.ratio)
        old = tokens[stage] - new
        was_read = direct.cache_read > scale.shared and direct.cache_read >= old
        usd[stage] = whole - _usd(request.model, with_tokens(direct, -old, -new, was_read))
    usd[CACHE] = (sent.direct_cost_usd or 0) - (sent.cost_usd or 0) - sum(usd.values())
    sent.saved_by_stage, sent.saved_usd_by_stage = tokens, usd


def _charge_fetching(sent: Charge, model: Model, usage: Usage, carried: int, new: int) -> None:
    """A fetch is one more request, and its text stays in every later prompt."""
    is_hit = 2 * usage.cache_read > usage.prompt
    longer = with_tokens(usage, carried, new, is_hit)
    usd, tokens = _usd(model, longer) - _usd(model, usage), carried + new
    if new:
        again = usage.prompt + carried
        tier = "cache_read" if usage.cache_read or usage.cache_write else "input"
        usd += _usd(model, Usage(**{tier: again}, output=_FETCH_OUTPUT))
        tokens += again
        sent.recalls = 1
    sent.saved_by_stage[FETCHING], sent.saved_usd_by_stage[FETCHING] = -tokens, -usd
    if sent.cost_usd is not None:
        sent.cost_usd += usd
