"""Turn a lane into the requests that its client sent, in the order of their times."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..pipeline.dialects import Route
from ..pipeline.options import Context
from ..pipeline.prices import Model, PriceList
from ..pipeline.request.request import RequestReader
from ..pipeline.usage import Reply, Usage
from ..pipeline.wire.spans import Json
from ..pipeline.wire.splice import encode
from .assumptions import Assumptions
from .client_marks import marked_fields, marked_history
from .lanes import Lane, Shelved
from .recording import About, Recording, Turn, endpoint
from .simulation.cache import Scale, SimulatedCache
from .sizing import FittedSize, sizes_of

_FILLER = " the"  # one token, and as many bytes as an average one


@dataclass(frozen=True, slots=True)
class Cue:
    """One request, and what a provider needs to answer it."""

    name: str  # of its conversation
    about: About
    path: str
    route: Route
    body: bytes
    reader: RequestReader  # the conversation's own, so that what it remembers goes with it
    context: Context
    model: Model
    size: FittedSize
    is_copy: bool  # played for the state that it leaves, and not counted
    recorded: Usage | None  # None too where the replay assumes another model or lifetime
    recorded_in: str  # thinwire's mode, where that usage is not of a direct request


class Provider:
    """Answers the cues of one lane."""

    def __init__(self) -> None:
        self._cache = SimulatedCache()

    def answer(self, cue: Cue, body: bytes, now: float) -> Reply:
        request = cue.reader.read(body, cue.route.dialect, "")
        output = 0 if request.value("max_tokens") == 0 else cue.size.output
        return self._cache.answer(request, cue.model, now, cue.size.scale, output)


def script(lane: Lane, assumed: Assumptions, prices: PriceList) -> Iterator[Cue]:
    """A recording is in memory only from its first request to its last."""
    waiting: list[tuple[float, int, Cue | None, Iterator[Cue]]] = [
        (shelved.start, number, None, _cues(shelved, assumed, prices))
        for number, shelved in enumerate(lane)
    ]
    heapq.heapify(waiting)
    while waiting:
        _, number, cue, rest = heapq.heappop(waiting)
        if cue:
            yield cue
        if following := next(rest, None):
            heapq.heappush(waiting, (following.context.now, number, following, rest))


def _cues(shelved: Shelved, assumed: Assumptions, prices: PriceList) -> Iterator[Cue]:
    recording = shelved.load()
    dialect, sizes = recording.dialect, sizes_of(recording)
    offset = shelved.start - recording.turns[0].at
    subscription = recording.subscription if assumed.subscription is None else assumed.subscription
    caller = Context(
        caller=recording.caller,
        is_subagent=recording.is_subagent,
        subscription=bool(subscription),
    )
    about = recording.about(sizes[0].scale.ratio)
    reader, filler = RequestReader(), _filler_tokens(recording, sizes)
    head, head_of = b"", (0, "", -1)
    for number, (turn, history) in enumerate(recording.histories()):
        model = assumed.models.get(dialect.name, turn.model)
        mark = turn.mark if assumed.lifetime is None else assumed.lifetime
        mark = mark if dialect.takes_marks else None
        if head_of != (key := (id(turn.fields), model, -1 if mark is None else mark)):
            head, head_of = _head(turn, model, mark, filler, dialect.history_key), key
        entries = history if mark is None else marked_history(history, mark)
        is_as_recorded = model == turn.model and mark in (None, turn.mark)
        path, route = endpoint(dialect, model)
        yield Cue(
            name=shelved.name,
            about=about,
            path=path,
            route=route,
            body=b"".join((head, b",".join(entries), b"]}")),
            reader=reader,
            context=replace(caller, now=round(turn.at + offset, 3)),
            model=prices.model(model),
            size=replace(sizes[number], scale=_less(sizes[number].scale, filler)),
            is_copy=number in shelved.copies,
            recorded=turn.usage if is_as_recorded else None,
            recorded_in=turn.shrunk_in,
        )


def _filler_tokens(recording: Recording, sizes: list[FittedSize]) -> int:
    """Marks are planned by a request's size, so the part that a log leaves out gets a stand-in."""
    if not recording.dialect.takes_marks or any(t.mark is None for t in recording.turns):
        return 0
    return int(min(size.scale.unseen_preamble / size.scale.ratio for size in sizes))


def _less(scale: Scale, filler: int) -> Scale:
    shown = int(filler * scale.ratio)
    return replace(
        scale, unseen=scale.unseen - shown, unseen_preamble=scale.unseen_preamble - shown
    )


def _head(turn: Turn, model: str, mark: int | None, filler: int, history_key: str) -> bytes:
    """The body up to the opening of its history."""
    fields: Json = turn.fields | ({"model": model} if "model" in turn.fields else {})
    system = fields.get("system", "")
    if filler and isinstance(system, str):
        fields["system"] = system + _FILLER * filler
    elif filler and isinstance(system, list):
        fields["system"] = [*system, {"type": "text", "text": _FILLER * filler}]
    if mark is not None:
        fields = marked_fields(fields, mark)
    return encode(fields | {history_key: []})[:-2]
