"""Turn recordings into the requests that their client sent, in the order of their times."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from ..pipeline.accounting.bill import Bill, bill_for
from ..pipeline.conversation import Conversation
from ..pipeline.dialects import Route
from ..pipeline.dialects.contract import PartKind
from ..pipeline.options import Context
from ..pipeline.prices import Model
from ..pipeline.request.reading import RequestReader
from ..pipeline.request.request import Request
from ..pipeline.usage import Billing, Reply, Usage
from ..pipeline.wire.spans import Json
from ..pipeline.wire.splice import Edit, encode
from .assumptions import Assumptions
from .client_marks import marked_entry, marked_fields
from .fetching import Fetcher
from .recording import Recording, Turn, endpoint
from .recordings import Header
from .simulation.cache import BY_THE_RULES, Observed, SimulatedCache
from .simulation.prompt import PromptReader
from .simulation.segments import STAND_IN, Segment, SizedEntries
from .sizing import FittedSize, Observations, sizes_of

_READ_AHEAD = 16  # requests. One kind of work at a time stays in the processor's cache.
_FILLER = " the"  # one token, and as many bytes as an average one
_EARLY_COUNT = "the log counted the output before the reply had ended, so it is estimated"
_NO_CACHE_COUNTS = (
    "the log has no cache counts, so it can't show what was cached, and the saving is in doubt"
)


class Prepared:
    """A recording with all that is worked out once, whatever a replay then assumes."""

    def __init__(self, header: Header) -> None:
        self.recording = recording = header.load()
        self.sized = SizedEntries(recording.dialect)
        self.sizes = sizes_of(recording, self.sized)
        self.observations = Observations(recording, self.sizes)


@dataclass(slots=True)
class Side:
    """One conversation as one provider has got it so far, direct or through thinwire."""

    reader: PromptReader
    conversation: Conversation = field(default_factory=Conversation)  # as the engine has it
    fetcher: Fetcher = field(default_factory=Fetcher)
    saved: dict[str, int] = field(default_factory=dict)  # on its last turn, by stage


@dataclass(slots=True)
class ClientRequest:
    """One request as its client sent it, and what a provider needs to answer it."""

    header: Header
    sides: defaultdict["Provider", Side]  # shared by its conversation, and forgotten with it
    path: str
    route: Route
    parsed: Request
    caller: Context
    bill: Bill  # on the log's terms: its tier, its fees and its other steps
    size: FittedSize
    reply: list[Segment]
    observed: Observed
    is_copy: bool  # played for the state that it leaves, and not counted
    recorded: Usage | None  # None too where the replay assumes another model or lifetime
    recorded_in: str  # thinwire's mode, where that usage is not of a direct request
    is_logged: bool  # `recorded` is the direct bill
    doubts: list[str]
    first_byte: float  # seconds before it in which a reply to another request has not yet begun
    direct: Usage = field(init=False)  # simulated, had it gone straight to the provider
    direct_results: list[Segment] = field(init=False)  # that the model would then see

    @property
    def model(self) -> Model:
        return self.bill.model

    @property
    def at(self) -> float:
        return self.caller.now

    def context(self, assumed: Assumptions) -> Context:
        if assumed.subscription in (None, self.caller.subscription):
            return self.caller
        return replace(self.caller, subscription=bool(assumed.subscription))


class Provider:
    """A simulated provider, with one account's cache."""

    def __init__(self) -> None:
        self._cache = SimulatedCache()

    def answer(
        self,
        request: ClientRequest,
        sent: Request,
        edits: Iterable[Edit],
        now: float,
        is_refresh: bool = False,
        first_byte: float = 0,
    ) -> Reply:
        """What arrives is `sent` with these edits: the request itself, or a refresh of it."""
        reader, model, size = request.sides[self].reader, request.model, request.size
        reader.read(sent, edits, model.instructions_come_last)
        observed, is_refresh = request.observed, is_refresh or reader.frame.value("max_tokens") == 0
        if is_refresh and not observed.is_absent:
            observed = BY_THE_RULES
        output = 0 if is_refresh else size.output
        usage = self._cache.serve(reader, model, now, size.scale, output, observed, first_byte)
        calls = not is_refresh and any(block.kind is PartKind.CALL for block in request.reply)
        return Reply(200, usage, results_cleared=reader.results_cleared, awaits_tool=calls)


def script(
    headers: list[Header], assumed: Assumptions, prepare: Callable[[Header], Prepared] = Prepared
) -> Iterator[ClientRequest]:
    """Each request, with its direct usage. A recording is in memory only while it is played."""
    direct, requests = Provider(), _in_time(headers, assumed, prepare)
    while ahead := list(islice(requests, _READ_AHEAD)):
        for request in ahead:
            reply = direct.answer(
                request, request.parsed, (), request.at, False, request.first_byte
            )
            request.direct = reply.usage or Usage()
            request.direct_results = request.sides[direct].reader.prompt.results.copy()
        yield from ahead


def _in_time(
    headers: list[Header], assumed: Assumptions, prepare: Callable[[Header], Prepared]
) -> Iterator[ClientRequest]:
    waiting: list[tuple[float, int, ClientRequest | None, Iterator[ClientRequest]]] = [
        (header.start, number, None, _requests(header, assumed, prepare))
        for number, header in enumerate(headers)
    ]
    heapq.heapify(waiting)
    while waiting:
        _, number, request, rest = heapq.heappop(waiting)
        if request:
            yield request
        if following := next(rest, None):
            heapq.heappush(waiting, (following.at, number, following, rest))


def _requests(
    header: Header, assumed: Assumptions, prepare: Callable[[Header], Prepared]
) -> Iterator[ClientRequest]:
    prepared, prices = prepare(header), assumed.prices()
    recording, sized = prepared.recording, prepared.sized
    dialect, offset = recording.dialect, header.start - recording.turns[0].at
    caller = Context(
        caller=recording.caller,
        issuer=recording.issuer,
        is_subagent=recording.about.is_subagent,
        subscription=bool(header.about.subscription),
    )
    reader = RequestReader(assumed.options.own_tools)
    sides = defaultdict[Provider, Side](lambda: Side(PromptReader(sized)))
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
            doubts += [_NO_CACHE_COUNTS] * prepared.observations.is_in_doubt(number, bill.model)
        last = recording.turns[number - 1]
        if observed.outlived and dialect.takes_marks and last.mark and number > header.early:
            # Requests that a log leaves out have kept the cache alive, and a gateway sees those.
            offset -= max(0, turn.at - last.at - last.mark + 1)
        if observed.outlived and (mark or 0) < (turn.mark or 0) * dialect.takes_marks:
            observed = BY_THE_RULES
        if turn.usage and turn.usage.output != size.output:
            doubts.append(_EARLY_COUNT)
            usage = usage and usage.model_copy(update={"output": size.output})
        recorded = usage if mark in (None, turn.mark) else None
        yield ClientRequest(
            header=header,
            sides=sides,
            path=path,
            route=route,
            parsed=reader.read(body, dialect, ""),
            caller=replace(caller, now=round(turn.at + offset, 3)),
            bill=bill,
            size=size,
            reply=[block for raw in turn.reply for block in sized[raw]],
            observed=observed,
            is_copy=number < header.early or number in header.copies,
            recorded=recorded,
            recorded_in=turn.shrunk_in,
            is_logged=is_direct and recorded is not None,
            doubts=doubts,
            first_byte=turn.first_byte if recording.about.is_whole and not size.is_continued else 0,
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
