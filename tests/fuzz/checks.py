"""What must hold for any bytes at all. The fuzzer and the test suite call the same functions.

An input's first byte chooses the dialect and the settings, and the rest is the payload.
"""

import gzip
import json
from itertools import cycle

from tests.support.agent import PRICES, RECALL_FOLDER
from tests.support.conversation import DIALECTS as SPOKEN
from tests.support.conversation import Conversation
from thinwire.pipeline.dialects import DIALECTS, Route, route_of
from thinwire.pipeline.dialects.tap import Tap
from thinwire.pipeline.engine import Engine
from thinwire.pipeline.ledger.ledger import Ledger
from thinwire.pipeline.options import Context, Options
from thinwire.pipeline.request.reading import RequestReader
from thinwire.pipeline.wire.spans import NOT_JSON, NOT_UTF8, Node, Unreadable
from thinwire.stages.contract import Mode

MODES = (Mode.BALANCED, Mode.MAX, Mode.LOSSLESS, Mode.OBSERVE)
CONTENT_TYPES = ("application/json", "text/event-stream", "application/vnd.amazon.eventstream")
CALLS = (
    ("Bash", {"command": "make"}),
    ("Bash", {"command": "rg -n name"}),
    ("Read", {"file_path": "app.py"}),
    ("Read", {"file_path": "app.ts"}),
    ("WebFetch", {"url": "http://localhost/"}),
)
_MARKING = {"cache_control", "context_management"}


def choose(data, *options):
    """One of each list of options, then the payload."""
    number, chosen = data[0] if data else 0, []
    for each in options:
        number, index = divmod(number, len(each))
        chosen.append(each[index])
    return *chosen, data[1:]


def check_index(data):
    """The index agrees with `json` on what is valid and where it stands, warm or cold."""
    dialect, body = choose(data, DIALECTS)
    reader = RequestReader()
    cold = _index(reader, body, dialect)
    assert _index(reader, body, dialect) == cold
    assert _index(_LONG_LIVED, body, dialect) == cold
    try:
        value = _parse(body)
    except (ValueError, RecursionError):
        assert isinstance(cold, str), "the index took what json refuses"
        return
    assert cold not in (NOT_JSON, NOT_UTF8), "the index refused what json takes"
    if isinstance(cold, str):
        return
    request, members = reader.read(body, dialect, ""), _members(value, dialect.wrappers)
    assert body[request.closing_brace :].strip() == b"}"
    assert set(request.field_starts) == set(members)
    for name, field in request.fields.items():
        assert body.startswith(field.raw, request.field_starts[name])
        assert field.value == members[name]
        _check_node(field.raw, field.node, members[name])
    history = [] if dialect.history_key in request.fields else members[dialect.history_key]
    for entry, start, item in zip(request.entries, request.starts, history, strict=True):
        assert body.startswith(entry.raw, start)
        _check_node(entry.raw, Node.of(entry.raw), item)
        for block in (block for result in entry.results for block in result.blocks):
            assert _parse(entry.raw[slice(*entry.spans[block.path])]) == block.text


def check_splice(data):
    """Any body: sent twice, and again once the cache is cold."""
    dialect, mode, body = choose(data, DIALECTS, MODES)
    engine, route = _engine(mode), Route(dialect, generates=True)
    first = _send(engine, body, route, now=0)
    assert _without_marks(_send(engine, body, route, now=1)) == _without_marks(first)
    _send(engine, body, route, now=200_000)


def check_stages(data):
    """Any text as a tool's output, and then most of it again, so that a delta is tried."""
    dialect, mode, call, output = choose(data, SPOKEN, MODES[:3], CALLS)
    text = output.decode(errors="surrogateescape")
    engine, conversation = _engine(mode), Conversation(dialect)
    route, before = route_of(conversation.path), []
    for now, each in enumerate((text, text[len(text) // 4 :] + text[:40])):
        sent = _send(engine, conversation.call(*call, each).body(), route, now)
        history = _without_marks(sent)[conversation.key]
        assert history[: len(before)] == before, "a form changed after it was sent"
        before = history


def check_tap(data):
    """The reply is the same in any chunking and encoding, and damage never raises."""
    dialect, content_type, payload = choose(data, DIALECTS, CONTENT_TYPES)

    def read(stream, sizes, encoding=""):
        tap, position, sizes = Tap(dialect, 200, content_type, encoding), 0, cycle(sizes)
        while position < len(stream):
            tap.feed(stream[position : (position := position + next(sizes))])
        return tap.finish()

    whole, uneven = read(payload, [len(payload)]), [1 + byte % 61 for byte in b"\x00" + data[-5:]]
    assert read(payload, [1]) == whole
    assert read(payload, uneven) == whole
    assert read(gzip.compress(payload, 1), uneven, "gzip") == whole
    for encoding in ("gzip", "zstd", "br"):
        read(payload, uneven, encoding)


CHECKS = {"index": check_index, "splice": check_splice, "stages": check_stages, "tap": check_tap}
_LONG_LIVED = RequestReader()  # its memo holds the neighbours of each input


def _parse(raw):
    def refuse(constant):
        raise ValueError(constant)

    return json.loads(raw.decode(), parse_constant=refuse)


def _index(reader, body, dialect):
    """All that later steps use of a request, or why it is unreadable."""
    try:
        request = reader.read(body, dialect, "")
    except Unreadable as error:
        return str(error)
    results = [
        (p.position, p.result.key, p.result.asked.key, [(x.key, x.text) for x in p.result.blocks])
        for p in request.results
    ]
    fields = {name: field.raw for name, field in request.fields.items()}
    entries = [(entry.raw, entry.chain) for entry in request.entries]
    return fields, request.field_starts, entries, request.starts, request.replies, results


def _members(value, wrappers):
    found = dict(value)
    for name in wrappers:
        if isinstance(value.get(name), dict):
            found |= _members(value[name], wrappers)
    return found


def _check_node(raw, node, value):
    assert _parse(raw[node.start : node.end]) == value
    if isinstance(value, dict | list):
        assert len(node.children) == len(value)
        for step, child in node.children.items():
            _check_node(raw, child, value[step])


def _engine(mode):
    return Engine(Options(mode=mode, recall_folder=RECALL_FOLDER), Ledger(), PRICES)


def _send(engine, body, route, now):
    outcome = engine.optimize(body, route, Context(now=now))
    trace, sent = outcome.trace, outcome.body
    assert not [warning for warning in trace.warnings if "failed with" in warning]
    assert not [stage.note for stage in trace.stages if "raised" in stage.note]
    if not trace.spans:
        assert sent == body
        return sent
    edges = [0, *(edge for span in trace.spans for edge in span[:2]), len(body)]
    first, *between, last = (body[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
    assert edges == sorted(edges) and sent.startswith(first) and sent.endswith(last)
    position = len(first)
    for kept in between:
        position = sent.index(kept, position, len(sent) - len(last)) + len(kept)
    if not trace.pruned_results and all(span.cause != "prune" for span in trace.spans):
        assert _beside_results(sent, route.dialect) == _beside_results(body, route.dialect)
    _parse(sent)
    return sent


def _beside_results(body, dialect):
    """The request without the texts of its tool results, which alone may be rewritten."""
    value = _parse(body)
    history = _members(value, dialect.wrappers)[dialect.history_key]
    for entry in history if isinstance(history, list) else []:
        paths = [path for part in dialect.read_entry(entry)[1] for path, _ in part.blocks]
        for *steps, last in paths:
            holder = entry
            for step in steps:
                holder = holder[step]
            assert isinstance(holder[last], str)
            holder[last] = ""
    return _unmarked(value)


def _without_marks(body):
    try:
        return _unmarked(_parse(body))
    except (ValueError, RecursionError):
        return body


def _unmarked(value):
    """A mark may turn a string into a list of one text block."""
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key not in _MARKING}
    if not isinstance(value, list):
        return value
    match items := [_unmarked(item) for item in value]:
        case [{"type": "text", "text": str(text), **rest}] if not rest:
            return text
    return items
