"""Codex's rollout logs: the items of a Responses history in order, between events."""

import glob
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from pathlib import Path

from ...pipeline.dialects import OPENAI_RESPONSES
from ...pipeline.dialects.billing import as_tier
from ...pipeline.dialects.contract import as_count, as_object, as_objects
from ...pipeline.request.entries import digest
from ...pipeline.usage import Billing, Usage
from ...pipeline.wire.spans import Json
from ...pipeline.wire.splice import encode
from ..errors import BadInput
from ..recording import About, Recording, Turn
from .lines import Line, LogFile, moment, project_of, whole

_KINDS = (
    "session_meta", "response_item", "event_msg", "turn_context", "compacted", "world_state",
    "token_usage_record", "inter_agent_communication_metadata",
)  # fmt: skip
_NEVER_SENT = ("ghost_snapshot",)
_NOT_THE_USERS = ("<", "# AGENTS.md")  # the client sends these in the user's role
_MAX_FORKS = 50
_FASTEST_REPLY = 0.5  # seconds. Copies are written in a burst, with no time for one.


def recognises(value: Json) -> bool:
    return value.get("type") in _KINDS and isinstance(value.get("payload"), dict)


def read(records: Iterable[Line], source: LogFile) -> Iterator[Recording]:
    rollout = _Rollout(source)
    for record, is_own in with_ownership(records):
        rollout.add(record, is_own)
    yield rollout.finish()


class _Rollout:
    def __init__(self, source: LogFile, forks: int = 0) -> None:
        self.history: list[bytes] = []
        self.user_turns: list[int] = []  # where the user's own messages stand in the history
        self._source = source
        self._forks = forks
        self._recording = Recording(source.name, OPENAI_RESPONSES.name, About("codex"), "codex")
        self._meta: Json | None = None
        self._model = ""
        self._tier = ""
        self._tools = {"exec_command"}
        self._declares_tools = False
        self._input_at: float | None = None
        self._reply: list[bytes] | None = None  # of the last turn, while more may come
        self._unanswered: dict[str, str] = {}  # the type of each missing output, by call
        self._has_usage_records = False
        self._total: object = None
        self._usage_comes_first = False
        self._early_usage: Usage | None = None

    def add(self, record: Line, is_own: bool = True) -> None:
        line, value = record
        kind, payload = value.get("type"), as_object(value.get("payload"))
        at = self._source.time(line, value.get("timestamp"))
        match kind, payload.get("type"):
            case "session_meta", _ if self._meta is None:
                self._start(line, payload)
            case ("turn_context", _) | ("event_msg", "thread_settings_applied"):
                self._model = str(settings_in(value).get("model") or self._model)
                self._tier = tier_after(value, self._tier)
            case "response_item", item_type if payload and item_type not in _NEVER_SENT:
                self._add_item(payload, at, is_own)
            case "compacted", _:
                self._compact(payload)
            case "token_usage_record", _ if is_own:
                self._has_usage_records = True
                self._add_usage(as_object(payload.get("usage")), at)
            case "event_msg", "token_count":
                self._add_count(payload, at, is_own)
            case "event_msg", "thread_rolled_back":
                self._roll_back(_count(payload.get("num_turns")))
            case _:
                self._source.skip_entry(line, kind, is_known=kind in _KINDS)

    def finish(self) -> Recording:
        meta, preamble = self._meta or {}, Json()
        if not self._declares_tools:  # newer versions log the prompt and the tools as items
            preamble["tools"] = [{"type": "function", "name": name} for name in sorted(self._tools)]
            if words := as_object(meta.get("base_instructions")).get("text"):
                preamble["instructions"] = str(words)
        fields: dict[str, Json] = {}
        for turn in self._recording.turns:
            turn.model = turn.model or self._model
            turn.fields = fields.setdefault(turn.model, {"model": turn.model} | preamble)
            if turn.usage:
                turn.id = digest(*(raw.decode() for raw in turn.reply), repr(turn.usage))
        self._recording.about.is_subagent = "subagent" in as_object(meta.get("source"))
        self._recording.about.project = project_of(meta.get("cwd"))
        return self._recording

    def _start(self, line: int, meta: Json) -> None:
        """A fork's log begins where its source's left off."""
        self._meta = meta
        if not (base := as_object(meta.get("history_base"))):
            return
        path = _rollout_of(str(base.get("thread_id")), self._source.path)
        end = _count(base.get("end_ordinal_exclusive"))
        try:
            if path is None or self._forks >= _MAX_FORKS:
                raise BadInput("no log of the source")
            source = LogFile(path, path.name)
            earlier = _Rollout(source, self._forks + 1)
            records = source.records()
            for record in takewhile(lambda r: _count(r.value.get("ordinal")) < end, records):
                earlier.add(record)
        except BadInput:
            self._source.skip(line, "the history before a fork, whose log was not found")
            self._source.lacks_another_log = True
            return
        self.history, self.user_turns = earlier.history, earlier.user_turns
        self._declares_tools = earlier._declares_tools

    def _add_item(self, item: Json, at: float | None, is_own: bool) -> None:
        from_model, parts = OPENAI_RESPONSES.read_entry(item)
        raw, listed = encode(item), list(parts)
        self._tools.update(part.call.name for part in listed if part.call)
        self._declares_tools |= item.get("type") == "additional_tools"
        if from_model and is_own:
            reply = self._begin_turn(at) if self._reply is None else self._reply
            reply.append(raw)
            if billing := self._recording.turns[-1].billing:
                note_fee(item, billing)
        else:
            self._reply, self._input_at = None, at
        if item.get("role") == "user" and listed and not listed[0].text.startswith(_NOT_THE_USERS):
            self.user_turns.append(len(self.history))
        self.history.append(raw)
        for part in listed:
            if part.call:
                self._unanswered[part.call.id] = f"{item.get('type')}_output"
            self._unanswered.pop(part.call_id, None)

    def _begin_turn(self, at: float | None) -> list[bytes]:
        recording, at = self._recording, self._input_at or at
        while self._unanswered:  # the client answers an interrupted call itself, and logs nothing
            call_id, kind = self._unanswered.popitem()
            self.history.append(encode({"type": kind, "call_id": call_id, "output": "aborted"}))
        recording.about.is_dated = recording.about.is_dated if recording.turns else at is not None
        self._reply, self._input_at = [], None
        usage, self._early_usage = self._early_usage, None
        turn = Turn(recording.next_time(at), self._model, {}, usage, self._reply)
        turn.billing = Billing(tier=self._tier)
        recording.add(turn, self.history)
        return self._reply

    def _add_count(self, event: Json, at: float | None, is_own: bool) -> None:
        """The event repeats whenever the rate limits change, with the same total."""
        info = as_object(event.get("info"))
        if states_subscription(event):
            self._recording.about.subscription = True
        if info and not self._has_usage_records and info.get("total_token_usage") != self._total:
            self._total = info.get("total_token_usage")
            if is_own:
                self._add_usage(as_object(info.get("last_token_usage")), at)

    def _add_usage(self, counts: Json, at: float | None) -> None:
        if (usage := usage_of(counts)) is None:
            return
        turns = self._recording.turns
        # Some older versions log a reply's items only after its usage.
        self._usage_comes_first |= not turns and not self._has_usage_records
        if self._usage_comes_first:
            self._early_usage = usage
        else:
            if not turns or turns[-1].usage:  # a request that left no items, as a compaction does
                self._begin_turn(at)
            turns[-1].usage = usage
        self._reply = None

    def _compact(self, compaction: Json) -> None:
        if items := as_objects(compaction.get("replacement_history")):
            self.history = [encode(item) for item in items]
        else:
            summary = {"role": "user", "content": str(compaction.get("message") or "")}
            self.history = [*(self.history[at] for at in self.user_turns), encode(summary)]
        self.user_turns, self._reply, self._early_usage = [], None, None
        self._unanswered.clear()

    def _roll_back(self, count: int) -> None:
        if count := min(count, len(self.user_turns)):
            del self.history[self.user_turns[-count] :], self.user_turns[-count:]
            self._unanswered.clear()
        self._reply = None


def settings_in(entry: Json) -> Json:
    """The settings of the requests that follow, if it states any."""
    payload = as_object(entry.get("payload"))
    is_context = entry.get("type") == "turn_context"
    return payload if is_context else as_object(payload.get("thread_settings"))


def tier_after(entry: Json, tier: str) -> str:
    """A thread's settings are whole. Of its turns' contexts, only older versions' have the tier."""
    settings = settings_in(entry)
    if entry.get("type") == "turn_context" and "service_tier" not in settings:
        return tier
    stated = as_tier(settings.get("service_tier")) or ""
    return "priority" if stated == "fast" else stated  # as Codex's own config may call it


def states_subscription(event: Json) -> bool:
    """Only a plan has a quota."""
    limits = as_object(event.get("rate_limits"))
    return bool(limits.get("plan_type") or limits.get("primary"))


def note_fee(item: Json, billing: Billing) -> None:
    """Of a tool that the provider ran, such as a search."""
    OPENAI_RESPONSES.read_billing({"type": "response.output_item.done", "item": item}, billing)


def usage_of(counts: Json) -> Usage | None:
    if not (prompt := _count(counts.get("input_tokens"))):
        return None
    read = _count(counts.get("cached_input_tokens"))
    written = _count(counts.get("cache_write_input_tokens"))
    output, fresh = _count(counts.get("output_tokens")), max(0, prompt - read - written)
    return Usage(input=fresh, cache_read=read, cache_write=written, output=output)


def _count(value: object) -> int:
    return as_count(whole(value))


def _rollout_of(thread: str, beside: Path) -> Path | None:
    """Logs lie in folders by year, month and day."""
    pattern, day = f"rollout-*{glob.escape(thread)}.jsonl*", beside.absolute().parent
    if not thread.replace("-", "").isalnum():
        return None
    found = list(day.glob(pattern))
    if not found and all(name.isdigit() for name in day.parts[-3:]):
        found = list(day.parents[2].glob(f"*/*/*/{pattern}"))
    return min(found, default=None)


def with_ownership(records: Iterable[Line]) -> Iterator[tuple[Line, bool]]:
    """Each entry, and whether it is the thread's own or was copied when it was forked or spawned.

    The copies include the token counts of requests that its parent has paid for.
    """
    rest = iter(records)
    if (first := next(rest, None)) is None:
        return
    meta = as_object(first.value.get("payload"))
    if may_hold_unmarked_copies(meta):
        listed = [first, *rest]
        inherited = max(_inherited(listed, meta), _older_than_thread(listed))
        yield from ((record, at >= inherited) for at, record in enumerate(listed))
    else:
        start = _count(meta.get("subagent_history_start_ordinal"))
        yield from ((record, is_from(start, record)) for record in chain([first], rest))


def may_hold_unmarked_copies(meta: Json) -> bool:
    is_marked = meta.get("subagent_history_start_ordinal") is not None or meta.get("history_base")
    has_parent = "subagent" in as_object(meta.get("source")) or meta.get("forked_from_id")
    return bool(has_parent and not is_marked)


def is_from(start: int, record: Line) -> bool:
    return not start or _count(record.value.get("ordinal", start)) >= start


def _older_than_thread(records: list[Line]) -> int:
    """How many entries are copies that have kept their first times."""
    began, *times = (moment(record.value.get("timestamp")) for record in records)
    older = takewhile(lambda time: not (began and time) or time <= began, times)
    ends = (at + 1 for at, time in enumerate(older, 1) if began and time and time < began)
    return max(ends, default=0)


def _inherited(records: list[Line], meta: Json) -> int:
    """How many entries are copies, by what they are and how quickly they were written."""
    is_subagent = "subagent" in as_object(meta.get("source"))
    is_fork = bool(meta.get("forked_from_id"))
    burst = _burst(records)
    # A sub-agent is handed what was said, and none of its parent's reasoning or calls.
    working = (at for at, record in enumerate(records) if is_subagent and _is_work(record))
    first_work = next(working, len(records))
    ends = [at + 1 for at, record in enumerate(records[:first_work]) if _ends_a_reply(record)]
    if in_burst := [end for end in ends if end <= burst]:
        return in_burst[-1]
    return ends[-1] if ends and is_fork and first_work < len(records) else 0


def _burst(records: list[Line]) -> int:
    """How many entries were written at once, at the start. A copy may keep its earlier time."""
    latest = moment(records[0].value.get("timestamp"))
    if latest is None:
        return 0
    for at, record in enumerate(records):
        time = moment(record.value.get("timestamp")) or latest
        if time - latest >= _FASTEST_REPLY:
            return at
        latest = max(latest, time)
    return 0  # times that never move are no evidence


def _is_work(record: Line) -> bool:
    kind = str(as_object(record.value.get("payload")).get("type"))
    is_item = record.value.get("type") == "response_item"
    return is_item and (kind == "reasoning" or kind.endswith("_call"))


def _ends_a_reply(record: Line) -> bool:
    kind, payload = record.value.get("type"), as_object(record.value.get("payload"))
    if kind == "response_item":
        return payload.get("role") == "assistant" and payload.get("phase") == "final_answer"
    return kind == "token_usage_record" or bool(
        payload.get("type") == "token_count" and payload.get("info")
    )
