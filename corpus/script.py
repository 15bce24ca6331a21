"""Turn a lane into the requests that its client sent, in the order of their times."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ..pipeline.accounting.bill import Bill, bill_for
from ..pipeline.dialects import Route
from ..pipeline.dialects.contract import PartKind
from ..pipeline.options import Context
from ..pipeline.prices import Model, PriceList
from ..pipeline.request.entries import Entry
from ..pipeline.request.request import RequestReader
from ..pipeline.survey.calls import called_in
from ..pipeline.usage import Billing, Reply, Usage
from ..pipeline.wire.spans import Json
from ..pipeline.wire.splice import encode
from .assumptions import Assumptions
from .client_marks import marked_entry, marked_fields
from .fetching import Fetcher
from .lanes import Lane, Shelved
from .observations import NO_CACHE_COUNTS, Observations
from .recording import About, Recording, Turn, endpoint
from .simulation.cache import BY_THE_RULES, Observed, SimulatedCache
from .simulation.prompt import PromptReader
from .simulation.segments import STAND_IN, Segment, SizedEntries
from .sizing import FittedSize, sizes_of

_FILLER = " the"  # one token, and as many bytes as an average one
_EARLY_COUNT = "the log counted the output before the reply had ended, so it is estimated"


class Prepared:
    """A recording with all that is worked out once, whatever a replay then assumes."""

    def __init__(self, shelved: Shelved) -> None:
        self.recording = recording = shelved.load()
        self.sized = SizedEntries(recording.dialect)
        self.sizes = sizes_of(recording, self.sized)
        self.observations = Observations(recording, self.sizes)
        entries = (
            Entry(raw, True, [block.part for block in blocks if block.part], "")
            for raw, blocks in self.sized.items()
            if blocks and blocks[0].from_model
        )
        self.about = recording.about(frozenset(called_in(entries)), self.sizes[0].scale.ratio)


@dataclass(frozen=True, slots=True)
class Followed:
    """What follows one conversation from turn to turn, and is forgotten with it."""

    requests: RequestReader
    direct: PromptReader
    sent: PromptReader
    fetcher: Fetcher


@dataclass(frozen=True, slots=True)
class Cue:
    """One request, and what a provider needs to answer it."""

    name: str  # of its conversation
    about: About
    path: str
    route: Route
    body: bytes
    followed: Followed
    context: Context
    bill: Bill  # on the log's terms: its tier, its fees and its other steps
    size: FittedSize
    reply: list[Segment]
    observed: Observed
    is_copy: bool  # played for the state that it leaves, and not counted
    recorded: Usage | None  # None too where the replay assumes another model or lifetime
    recorded_in: str  # thinwire's mode, where that usage is not of a direct request
    is_logged: bool  # `recorded` is the direct bill
    doubts: list[str]

    @property
    def model(self) -> Model:
        return self.bill.model

    @property
    def reader(self) -> RequestReader:
        return self.followed.requests


class Provider:
    """Answers the cues of one lane, either as their client sent them or as thinwire did."""

    def __init__(self, is_direct: bool = False) -> None:
        self._is_direct = is_direct
        self._cache = SimulatedCache()

    def answer(self, cue: Cue, body: bytes, now: float) -> Reply:
        reader = cue.followed.direct if self._is_direct else cue.followed.sent
        reader.read(body, cue.model.instructions_come_last)
        scale, is_refresh = cue.size.scale, reader.frame.value("max_tokens") == 0
        if is_refresh:
            observed = cue.observed if cue.observed.is_absent else BY_THE_RULES
            usage = self._cache.serve(reader, cue.model, now, scale, 0, observed)
        else:
            usage = self._cache.serve(reader, cue.model, now, scale, cue.size.output, cue.observed)
        calls = not is_refresh and any(block.kind is PartKind.CALL for block in cue.reply)
        return Reply(200, usage, results_cleared=reader.results_cleared, awaits_tool=calls)


def script(
    lane: Lane,
    assumed: Assumptions,
    prices: PriceList,
    prepare: Callable[[Shelved], Prepared] = Prepared,
) -> Iterator[Cue]:
    """A recording is in memory only from its first request to its last."""
    waiting: list[tuple[float, int, Cue | None, Iterator[Cue]]] = [
        (shelved.start, number, None, _cues(shelved, assumed, prices, prepare))
        for number, shelved in enumerate(lane)
    ]
    heapq.heapify(waiting)
    while waiting:
        _, number, cue, rest = heapq.heappop(waiting)
        if cue:
            yield cue
        if following := next(rest, None):
            heapq.heappush(waiting, (following.context.now, number, following, rest))


def _cues(
    shelved: Shelved,
    assumed: Assumptions,
    prices: PriceList,
    prepare: Callable[[Shelved], Prepared],
) -> Iterator[Cue]:
    prepared = prepare(shelved)
    recording, sized = prepared.recording, prepared.sized
    dialect, offset = recording.dialect, shelved.start - recording.turns[0].at
    subscription = recording.subscription if assumed.subscription is None else assumed.subscription
    caller = Context(
        caller=recording.caller, is_subagent=recording.is_subagent, subscription=bool(subscription)
    )
    requests = RequestReader(assumed.options.own_tools)
    followed = Followed(requests, PromptReader(sized), PromptReader(sized), Fetcher())
    writer = _BodyWriter(recording, prepared.sizes)
    # Once thinwire has changed a request, the usage of the later ones shows its work too.
    is_direct = not any(turn.shrunk_in for turn in recording.turns)
    for number, (turn, size) in enumerate(zip(recording.turns, prepared.sizes, strict=True)):
        name = assumed.models.get(dialect.name, turn.model)
        mark = turn.mark if assumed.lifetime is None else assumed.lifetime
        mark = mark if dialect.takes_marks else None
        path, route = endpoint(dialect, name)
        body = writer.body(turn, name, mark)
        usage = turn.usage if name == turn.model else None
        asked = prices.model(name, dialect.on_bedrock, tier=writer.tier)
        bill = bill_for(
            prices, asked, usage or Usage(), (usage and turn.billing) or Billing(), turn.at
        )
        observed, doubts = BY_THE_RULES, [bill.reason] if bill.reason and bill.cost else []
        if usage and is_direct:
            observed = prepared.observations.of(number, bill.model)
            doubts += [NO_CACHE_COUNTS] * prepared.observations.is_in_doubt(number, bill.model)
        if observed.outlived and (mark or 0) < (turn.mark or 0) * dialect.takes_marks:
            observed = BY_THE_RULES
        if turn.usage and turn.usage.output != size.output:
            doubts.append(_EARLY_COUNT)
            usage = usage and usage.model_copy(update={"output": size.output})
        recorded = usage if mark in (None, turn.mark) else None
        yield Cue(
            name=shelved.name,
            about=prepared.about,
            path=path,
            route=route,
            body=body,
            followed=followed,
            context=replace(caller, now=round(turn.at + offset, 3)),
            bill=bill,
            size=size,
            reply=[block for raw in turn.reply for block in sized[raw]],
            observed=observed,
            is_copy=number < shelved.early or number in shelved.copies,
            recorded=recorded,
            recorded_in=turn.shrunk_in,
            is_logged=is_direct and recorded is not None,
            doubts=doubts,
        )


class _BodyWriter:
    """Writes the body of each turn of one recording, in order."""

    def __init__(self, recording: Recording, sizes: list[FittedSize]) -> None:
        self.tier = ""  # that the last body asks for
        self._dialect = recording.dialect
        self._history: list[bytes] = []
        self._unmarked: list[bytes] = []  # the start of it, as far as it has been asked for
        self._head, self._head_of = b"", (0, "", -1)
        # Marks are planned by a request's size, so the part that a log leaves out gets a stand-in.
        self._filler = 0
        if self._dialect.takes_marks and all(turn.mark is not None for turn in recording.turns):
            self._filler = int(min(s.scale.unseen_preamble / s.scale.ratio for s in sizes))

    def body(self, turn: Turn, model: str, mark: int | None) -> bytes:
        """`mark` is the lifetime of the marks to put in. None leaves the turn's own."""
        history, unmarked = self._history, self._unmarked
        history[turn.kept :] = turn.added
        del unmarked[turn.kept :]
        if self._head_of != (key := (id(turn.fields), model, -1 if mark is None else mark)):
            self._head, self._head_of = self._write_head(turn, model, mark), key
        entries = list(history) or [b""]
        if history and mark is not None:
            unmarked += (marked_entry(raw, 0) for raw in history[len(unmarked) :])
            entries = [*unmarked[:-1], marked_entry(history[-1], mark)]
        entries[0] = self._head + entries[0]
        entries[-1] += b"]}"
        return b",".join(entries)

    def _write_head(self, turn: Turn, model: str, mark: int | None) -> bytes:
        """The body up to the opening of its history."""
        fields: Json = turn.fields | ({"model": model} if "model" in turn.fields else {})
        system = fields.get("system") or []
        if self._filler and isinstance(system, str | list):
            blocks = system if isinstance(system, list) else [{"type": "text", "text": system}]
            stand_in = {"type": "text", "text": STAND_IN + _FILLER * self._filler}
            fields["system"] = [stand_in, *blocks]
        if mark is not None:
            fields = marked_fields(fields, mark)
        self.tier = self._dialect.read_traits(fields).tier
        return encode(fields | {self._dialect.history_key: []})[:-2]
