"""Read only the usage in Claude Code's and Codex's logs, quickly, and from where it last ended.

The other importers rebuild what was sent. This one passes over that text without parsing it.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import IO, Any, NamedTuple

from pydantic_core import from_json

from ...pipeline.dialects import ANTHROPIC, OPENAI_RESPONSES
from ...pipeline.dialects.billing import as_model
from ...pipeline.dialects.contract import Dialect, as_count, as_object
from ...pipeline.limits import codex_limits
from ...pipeline.request.entries import digest
from ...pipeline.usage import Billing, Usage
from ...pipeline.wire.spans import Json
from ..errors import BadInput
from . import claude_code, codex
from .lines import MAX_LINE_LENGTH, Line, LogFile, moment, priced_in, whole

_RECORDS_TRIED = 200
_SHORT_LINE = 300
_CHECKED_BYTES = 4096
_PROMPT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_COUNTED = {*_PROMPT, "output_tokens", "output_tokens_details", "cache_creation", "iterations"}

Counts = tuple[int, ...]  # the fields of a `Usage`, which are quicker to make and to pass on
_counts_of = attrgetter(*Usage.model_fields)


@dataclass
class Place:
    """Where to go on reading a log, and what its later lines depend on. It holds no text.

    It is the start of the last request, since the client may not have finished logging that.
    """

    offset: int = 0
    line: int = 0
    check: int = 0  # of the bytes before `offset`, which tells if the log was rewritten
    subscription: bool | None = None
    model: str = ""
    tier: str = ""
    total: str = ""  # a digest of Codex's running count
    has_usage_records: bool = False
    tool_uses: dict[str, int] = field(default_factory=dict)

    def copy(self) -> "Place":
        return Place(**vars(self))


class LoggedRequest(NamedTuple):
    """Requests share one `billing` only if they cost nothing but their tokens, on equal terms."""

    id: str  # the same in every log that holds a copy
    at: float
    model: str
    counts: Counts  # of all its steps
    billing: Billing
    session: str
    thread: str  # a sub-agent's id, and empty for the main agent
    agent_type: str
    subscription: bool | None
    limits: dict[str, float] | None = None
    has_credits: bool = False  # which are spent once the plan's limit is reached


class UsageReader:
    """Reads one log from `place` on. Afterwards `resume` is the place for the next time."""

    dialect: Dialect
    client: str

    def __init__(self, source: LogFile, opening: Json, place: Place) -> None:
        self.folder = opening.get("cwd")  # in which the client was started
        self.resume = place.copy()
        self.first_line = 0  # the lines up to this one were not read again
        self._source, self._opening, self._place = source, opening, place
        self._shared: dict[str, Billing] = {}  # by the terms that a reply states

    def requests(self) -> Iterator[LoggedRequest]:
        raise NotImplementedError

    def _may_matter(self, line: bytes) -> bool:
        raise NotImplementedError

    def _entries(self) -> Iterator[Line]:
        """Those that may matter. A file that is not plain JSON Lines is read whole each time."""
        try:
            with self._source.path.open("rb", buffering=1 << 16) as file:
                if _parsed(file.readline(MAX_LINE_LENGTH)) is None:
                    self._place = Place()
                    yield from self._source.records()
                else:
                    yield from self._plain_entries(file)
                    self.resume.check = _check(file, self.resume.offset)
        except OSError as error:
            self._source.skip(None, f"cannot be read: {error.strerror}")
        except BadInput as error:
            self._source.skip(error.line, error.cause)

    def _plain_entries(self, file: IO[bytes]) -> Iterator[Line]:
        if _check(file, self._place.offset) != self._place.check:
            self._place, self.resume = Place(), Place()
        place, may_matter = self._place, self._may_matter
        self.first_line = place.line
        offset, lines = file.seek(place.offset), iter(partial(file.readline, MAX_LINE_LENGTH), b"")
        for number, line in enumerate(lines, place.line + 1):
            if may_matter(line) or line[:2] != b'{"' or line[-2:] != b"}\n":
                place.offset, place.line = offset, number - 1
                if (value := _parsed(line)) is not None:
                    yield Line(number, value)
                elif not line.endswith(b"\n"):
                    self._source.skip(number, "a half-written last line")
                elif not line.isspace():
                    self._source.skip(number, "a line that is not JSON")
            offset += len(line)

    def _time(self, line: int, entry: Json) -> float | None:
        at = moment(entry.get("timestamp"))
        if at is not None and 0 <= at < 2**33:
            return at
        self._source.skip(line, "a request without a valid time")
        return None


class _ClaudeReader(UsageReader):
    dialect, client = ANTHROPIC, "claude"

    def _may_matter(self, line: bytes) -> bool:
        return b'"usage"' in line or (len(line) < _SHORT_LINE and b'"credential"' in line)

    def requests(self) -> Iterator[LoggedRequest]:
        """A reply has a line for each of its blocks, and the last has its whole output."""
        replies: dict[str, tuple[int, Json, Json, bool | None]] = {}
        for line, entry in self._entries():
            if entry.get("type") != "assistant":
                if (said := claude_code.states_subscription(entry)) is not None:
                    self._place.subscription = said
                continue
            if claude_code.is_clients_own(entry):
                continue
            message = as_object(entry.get("message"))
            stated = as_object(message.get("usage"))
            request = entry.get("requestRef") or entry.get("requestId")
            key = repr((message.get("id"), request, *map(stated.get, _PROMPT)))
            message.pop("content", None)
            if (had := replies.get(key)) is None:
                self.resume = self._place.copy()
                replies[key] = line, entry, message, self._place.subscription
            elif stated == had[2].get("usage") or _output(message) >= _output(had[2]):
                replies[key] = had[0], had[1], message, self._place.subscription
        for line, entry, message, said in replies.values():
            counts, billing = self._priced(message)
            if counts and (at := self._time(line, entry)) is not None:
                name, is_side = str(message.get("id") or ""), entry.get("isSidechain") is True
                is_unique = len(name) >= claude_code.RANDOM_ID_LENGTH  # some relays count from 1
                own = billing.own_usage if len(billing.steps) > 1 else None
                prompt = own.prompt if own else sum(counts[:3])
                yield LoggedRequest(
                    id=digest(name, str(prompt), "" if is_unique else str(at)),
                    at=at,
                    model=as_model(entry.get("requestedModel")) or as_model(message.get("model")),
                    counts=counts,
                    billing=billing,
                    session=str(entry.get("sessionId") or self._source.path.stem),
                    thread=str(entry.get("agentId") or "side") if is_side else "",
                    agent_type=str(entry.get("attributionAgent") or "") if is_side else "",
                    subscription=said,
                )

    def _priced(self, message: Json) -> tuple[Counts | None, Billing]:
        """The dialect reads the first reply on each set of terms, and any that is unusual."""
        stated = as_object(message.get("usage"))
        steps = stated.get("iterations") or [stated]
        step = as_object(steps[0]) if isinstance(steps, list) and len(steps) == 1 else {}
        long = as_object(step.get("cache_creation")).get("ephemeral_1h_input_tokens", 0)
        found = (*map(step.get, _PROMPT), long, step.get("output_tokens"))
        counts = tuple(map(as_count, found))
        is_usual = counts == found and any(counts[:3]) and message.get("stop_reason") != "refusal"
        others = [item for item in stated.items() if item[0] not in _COUNTED]
        terms = repr((message.get("model"), others, step.get("type"), step.get("model")))
        if is_usual and terms in self._shared:
            return counts, self._shared[terms]
        usage, billing = priced_in(message, ANTHROPIC)
        if is_usual and billing.reported_usd is None and not any(billing.tool_uses.values()):
            self._shared[terms] = billing
        if usage and len(billing.steps) > 1:
            each = (_counts_of(step.usage) for step in billing.steps)
            return tuple(map(sum, zip(*each, strict=True))), billing
        return _counts_of(usage) if usage else None, billing


class _CodexReader(UsageReader):
    dialect, client = OPENAI_RESPONSES, "codex"

    def _may_matter(self, line: bytes) -> bool:
        head = line[:_SHORT_LINE]
        is_text = b'"type":"response_item"' in head or b'"type":"item_completed"' in head
        return not is_text or b'_search_call"' in head or b'_generation_call"' in head

    def requests(self) -> Iterator[LoggedRequest]:
        last: LoggedRequest | None = None  # the quota follows in an entry of its own
        for (line, entry), is_own in self._with_ownership():
            place, payload = self._place, as_object(entry.get("payload"))
            kind = payload.get("type") if entry.get("type") == "event_msg" else entry.get("type")
            if settings := codex.settings_in(entry):
                place.model = as_model(settings.get("model")) or place.model
                place.tier = codex.tier_after(entry, place.tier)
            elif kind == "response_item" and is_own:
                billing = Billing(tool_uses=dict(place.tool_uses))
                codex.note_fee(payload, billing)
                place.tool_uses = billing.tool_uses
            elif (usage := self._new_usage(kind, payload, is_own)) and is_own:
                yield from filter(None, [last])
                last = self._request(line, entry, usage)
            if kind == "token_count" and is_own and codex.states_subscription(payload):
                place.subscription = True
                if last:
                    quota = payload["rate_limits"]
                    has_credits = as_object(quota.get("credits")).get("has_credits") is True
                    last = last._replace(
                        subscription=True,
                        limits=codex_limits(quota) or last.limits,
                        has_credits=last.has_credits or has_credits,
                    )
        yield from filter(None, [last])

    def _with_ownership(self) -> Iterator[tuple[Line, bool]]:
        """Where a log does not say which entries are copies, it takes all of them to tell."""
        meta = self._opening
        if codex.may_hold_unmarked_copies(meta):
            self._place = Place()
            return codex.with_ownership(self._source.records())
        start = as_count(whole(meta.get("subagent_history_start_ordinal")))
        return ((each, codex.is_from(start, each)) for each in self._entries())

    def _new_usage(self, kind: object, payload: Json, is_own: bool) -> Usage | None:
        place, info = self._place, as_object(payload.get("info"))
        if kind == "token_usage_record" and is_own:
            self.resume, place.has_usage_records = place.copy(), True
            return codex.usage_of(as_object(payload.get("usage")))
        if kind != "token_count" or not info or place.has_usage_records:
            return None
        # The event repeats whenever the quota changes, with the same total.
        total = digest(repr(sorted(whole(as_object(info.get("total_token_usage"))).items())))
        if total == place.total:
            return None
        self.resume, place.total = place.copy(), total
        return codex.usage_of(as_object(info.get("last_token_usage")))

    def _request(self, line: int, entry: Json, usage: Usage) -> LoggedRequest | None:
        place, meta, payload = self._place, self._opening, entry["payload"]
        billing, place.tool_uses = Billing(tier=place.tier, tool_uses=place.tool_uses), {}
        if not billing.tool_uses:
            billing = self._shared.setdefault(place.tier, billing)
        if (at := self._time(line, entry)) is None:
            return None
        name, own = str(payload.get("response_id") or ""), str(meta.get("id"))
        source = as_object(meta.get("source")).get("subagent")
        spawn = as_object(as_object(source).get("thread_spawn"))
        is_unique = len(name) >= claude_code.RANDOM_ID_LENGTH
        return LoggedRequest(
            id=digest(name if is_unique else str(at), repr(counts := _counts_of(usage))),
            at=at,
            model=as_model(payload.get("model")) or place.model,
            counts=counts,
            billing=billing,
            session=str(meta.get("session_id") or spawn.get("parent_thread_id") or own),
            thread=own if source else "",
            agent_type=source if isinstance(source, str) else str(spawn.get("agent_role") or ""),
            subscription=place.subscription,
        )


def reader_for(source: LogFile, place: Place) -> UsageReader:
    """Raises `BadInput` for a file that is neither client's log."""
    is_claudes = False
    for _, entry in islice(LogFile(source.path, source.name).records(), _RECORDS_TRIED):
        if codex.recognises(entry):
            return _CodexReader(source, entry["payload"], place)
        is_claudes |= claude_code.recognises(entry)
        if is_claudes and "cwd" in entry:
            return _ClaudeReader(source, entry, place)
    if not is_claudes:
        raise BadInput("not a log that thinwire can read", source.path)
    return _ClaudeReader(source, {}, place)


def _parsed(line: bytes) -> Json | None:
    value: Any = None
    try:
        value = from_json(line, cache_strings="keys")
    except ValueError:  # it is quicker, but refuses half of a surrogate pair, which clients write
        with suppress(ValueError, RecursionError):
            value = json.loads(line.decode("utf-8-sig", "replace"))
    return value if isinstance(value, dict) else None


def _check(file: IO[bytes], offset: int) -> int:
    start = file.seek(max(0, offset - _CHECKED_BYTES))
    return zlib.crc32(file.read(offset - start))


def _output(message: Json) -> int:
    return as_count(whole(as_object(message.get("usage")).get("output_tokens")))
