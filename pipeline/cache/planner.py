"""The planner: it marks each request by what earlier ones have shown, and learns from its reply."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from math import inf

from ...stages.contract import Mode, Unable
from ...stages.history import Quote
from ...stages.registry import CACHE_MARKS as STAGE
from ...stages.text.wording import counted
from ..bounded import Bounded
from ..conversation import Conversation
from ..ledger.ledger import Ledger, Lessons
from ..rewrite.decision import Decision
from ..rewrite.turn import Turn
from ..tokens import BYTES_PER_TOKEN
from ..usage import Reply
from .bursts import LEAST_GAIN_USD, SEEN_START, UNSEEN_START, Wait, Write
from .edits import mark_edits, split_edits
from .kinds import of_any_size
from .marking import Marker, Marking, as_it_came
from .memory import Announced, Memory
from .odds import Experience, Kind, Odds
from .prefixes import Branch, Entries
from .prompt import Prompt
from .rules import form_for, least_size, rules_for
from .visit import Visit, after, caller_key

_MAX_MISSES = 2  # one may be the provider's bad moment
_REST_AFTER_MISSES = 900  # seconds without marks, after which two requests try again
# Seconds between looks at a conversation that its client caches well. The next look catches up.
_LOOK_EVERY = 30
_DAY = 86_400
_MAX_WRITES = 4096  # that are under way

_Pending = tuple[Callable[[], bool | None], float]  # how to ask after a write, and for how long


@dataclass(eq=False, slots=True)
class Plan:
    """A request's marks, and all that its reply will be judged against."""

    visit: Visit
    ours: Marking
    direct: Marking  # what the request would have done as it came, in a cache without our marks
    branches: list[Branch]
    write: Write
    wait: Wait | None = None
    unaided: Marking | None = None  # for when the write that it waits for can't be read
    is_unaided: bool = False
    abandoned: set[int] = field(default_factory=set)  # writes that were planned, and not sent
    announced: list[Announced] = field(default_factory=list)

    def go_unaided(self) -> None:
        if self.unaided:
            self.is_unaided = True
            self.abandoned = self.ours.lifetimes.keys() - self.unaided.lifetimes.keys()
            self.ours, self.unaided = replace(self.unaided, split=self.ours.split), None

    def applied_to(self, decision: Decision) -> Decision:
        """The decision with these marks, in its edits, its state and its log."""
        visit, marking, state = self.visit, self.ours, decision.state
        prompt, form, added = visit.prompt, visit.rules.form, marking.added
        changes: dict[str, object] = {"planned_at": visit.now}
        if added is None or form is None:
            return decision._replace(state=state.model_copy(update=changes))
        split = state.split or marking.split
        changes |= {"marks": added, "split": split}
        if not visit.rules.is_automatic and prompt.last_place in marking.lifetimes:
            changes["lifetime"] = marking.lifetimes[prompt.last_place]
        if added.long_end > visit.rules.limits.given_long:
            holder = prompt.blocks[added.long_end].holder
            changes["long_entries"] = holder + 1 if isinstance(holder, int) else 0
        edits = mark_edits(decision.turn.request, form, prompt, added, split)
        return decision._replace(state=state.model_copy(update=changes), mark_edits=edits)

    def log_in(self, decision: Decision) -> None:
        visit, added, log = self.visit, self.ours.added, decision.log
        log.forget(STAGE)
        if added is None:
            if (
                visit.rules.form
                and self.ours.layout.read < max(visit.ours, default=-1)
                and visit.rules.may_change
                and not self.is_unaided
            ):
                log.unable(STAGE, "a cached prefix is out of reach, and no mark can be added")
            return
        short, long = visit.rules.limits.lifetimes
        given = (mark for mark in visit.prompt.marks if mark.lifetime == short)
        lengthened = sum(mark.block <= added.long_end for mark in given)
        longs = sum(place <= added.long_end for place in added.places)
        counts = ((long, longs), (short, len(added.places) - longs))
        done = [f"added {counted(n, 'mark')} of {seconds} s" for seconds, n in counts if n]
        done += [f"lengthened {counted(lengthened, 'mark')} to {long} s"] * bool(lengthened)
        done += ["stopped the provider's own writes"] * added.is_explicit
        done += ["split a text"] * bool(self.ours.split)
        log.applied(
            STAGE, ", and ".join(done), {"added": len(added.places), "lengthened": lengthened}
        )


class Planner:
    """Threads may share it."""

    def __init__(self, ledger: Ledger, wait_seconds: float) -> None:
        self.memory = Memory(ledger)
        self._ledger, self._wait_seconds = ledger, wait_seconds
        self._writes = Bounded[str, Write](_MAX_WRITES)
        self._lock = threading.Lock()  # so that each request of a burst sees those before it

    def plan(self, decision: Decision, live: Conversation) -> Plan | Unable | None:
        """A request that may not change is still learnt from."""
        turn, request, quote = decision.turn, decision.turn.request, decision.turn.model.quote
        if quote is None:
            return Unable("the model's prices are unknown")
        if request.traits.server_holds_history or request.traits.in_thread:
            return None
        since = inf if turn.state.planned_at is None else turn.context.now - turn.state.planned_at
        if 0 <= since < _LOOK_EVERY and _needs_nothing(turn):
            return None
        prompt = live.notes[Prompt] = prompt_of(turn, live.notes.get(Prompt))
        if not prompt.blocks:
            return None
        is_left_alone = decision.policy.why_left_alone or turn.context.is_continued
        may_change = not is_left_alone and turn.options.mode is not Mode.OBSERVE
        return self._look_and_plan(decision, prompt, quote, may_change)

    def _look_and_plan(
        self, decision: Decision, prompt: Prompt, quote: Quote, may_change: bool
    ) -> Plan:
        turn, memory = decision.turn, self.memory
        visit = Visit(turn, prompt, rules_for(turn, prompt, quote, decision.policy, may_change))
        last_use, fetched = turn.past.last_use, dict[int, Branch | None]()
        # This process knows all that matters of a conversation that it has just served.
        is_current = bool(
            last_use and last_use.replica == self._ledger.replica and not turn.cache.is_cold
        )

        def fetch(block: int) -> Branch | None:
            user = turn.context.user if block >= prompt.opening else None
            return fetched.setdefault(block, memory.fetch_branch(visit.hash_at(block), user))

        def find(block: int) -> Branch | None:
            known = (memory.branches.get(visit.hash_at(block)), fetched.get(block))
            return max(filter(None, known), key=lambda branch: branch.at, default=None)

        # The store may be slow, so it is asked before the lock is taken.
        elsewhere = {} if is_current else self._elsewhere(visit, visit.look(fetch)[0])
        caller, program = (memory.experience(key) for key in (visit.caller, visit.program))
        if caller.misses >= _MAX_MISSES and visit.now - caller.missed_at < _REST_AFTER_MISSES:
            visit.rules = rules_for(turn, prompt, quote, decision.policy, may_change=False)
        continued = memory.experience(caller_key(turn)) if visit.rules.is_automatic else caller
        may_stop = continued.continued_at is None or visit.now - continued.continued_at > _DAY

        @cache
        def credited() -> tuple[Experience, Experience]:
            """This request is evidence too, and after a pause it is the latest that there is."""
            terms = visit.rules.limits.lifetimes
            return (
                caller.after(visit.now, {}, visit.returns(None), terms),
                program.after(visit.now, {}, visit.returns(visit.program), terms),
            )

        def odds(kind: Kind) -> Odds:
            (wide, narrow), terms = credited(), (visit.now, visit.rules.limits.lifetimes)
            general = wide.odds(of_any_size(kind.name), kind.assumed, *terms)
            return narrow.odds(kind.name, general, *terms) if kind.is_of_program else general

        with self._lock:
            visit.arrive(find)
            return self._plan(visit, Marker(visit, odds, may_stop), elsewhere)

    def announce(self, plan: Plan) -> None:
        """Tells the other processes of a large write before it leaves, so that they can wait."""
        if plan.announced:
            lessons = self._ledger.lessons(plan.visit.turn.context.user)
            self._store(plan, lessons, [*plan.announced])
            self._ledger.learn(lessons)

    def _note_continued(self, turn: Turn) -> None:
        """The provider holds this history, so a prefix has come again that no request shows."""
        known, now = self.memory.experience(caller_key(turn)), turn.context.now
        if known.continued_at is None or now - known.continued_at > _DAY / 2:
            lessons = self._ledger.lessons(turn.context.user)
            self.memory.store(lessons, "", (), [known.model_copy(update={"continued_at": now})])
            self._ledger.learn(lessons)

    def learn(self, plan: Plan | None, sent: Decision, reply: Reply, lessons: Lessons) -> None:
        """Call it once the reply has ended, or has failed."""
        turn = sent.turn
        is_continued = turn.request.traits.server_holds_history or turn.context.is_continued
        if is_continued and turn.model.takes_breakpoints:
            self._note_continued(turn)
        if plan is None:
            return
        visit, is_served = plan.visit, reply.status == 200
        plan.write.end(is_served)
        written = {n for n in plan.ours.lifetimes if n > plan.ours.layout.read}
        with self._lock:
            for key in map(visit.hash_at, written | plan.abandoned):
                if self._writes.get(key) is plan.write:
                    self._writes.pop(key)
            unwritten = plan.abandoned if is_served else plan.abandoned | written
            self._retract(plan, unwritten - visit.ours.keys(), is_served)
        facts: list[Experience | Announced]
        facts = [each.model_copy(update={"has_begun": is_served}) for each in plan.announced]
        if visit.rules.form:
            lifetimes = visit.rules.limits.lifetimes
            for key, program in ((visit.caller, None), (visit.program, visit.program)):
                known = self.memory.experience(key, is_current=True)
                trials = visit.trials(plan.branches, program)
                known = known.after(visit.now, trials, visit.returns(program), lifetimes)
                facts.append(known if program else _with_outcome(known, plan, sent, reply))
        self._store(plan, lessons, facts)

    def _plan(self, visit: Visit, marker: Marker, elsewhere: dict[str, float]) -> Plan:
        now, request = visit.now, visit.turn.request
        pending = {n: each for n in visit.ours if (each := self._under_way(visit, n, elsewhere))}
        ready = {n: entry for n, entry in visit.ours.items() if n not in pending}
        ours = marker.best(visit.ours)
        direct = as_it_came(visit, {n: e for n, e in visit.direct.items() if n not in pending})
        branches = visit.leave(
            after(visit.ours, ours.layout, ours.lifetimes, now),
            after(visit.direct, direct.layout, direct.lifetimes, now),
        )
        for leg in visit.legs:  # of which some have been joined
            self.memory.branches.pop(leg.branch.key)
        for branch in (*visit.left, *branches):
            self.memory.keep(branch)
        is_seen_to_start = request.value("stream") is True
        write = Write(
            now, SEEN_START if is_seen_to_start else max(UNSEEN_START, self._wait_seconds)
        )
        plan, (read, _, end) = Plan(visit, ours, direct, branches, write), ours.layout
        written = [visit.hash_at(n) for n in ours.lifetimes if n > read]
        for key in written:
            self._writes.put(key, write)
        if read in pending:
            has_begun, presumed_in = pending[read]
            plan.unaided = marker.best(ready, writes=False)
            is_worth = _gain(visit, plan.unaided.layout.read, read) >= LEAST_GAIN_USD
            plan.wait = Wait(has_begun, self._wait_seconds * is_worth, presumed_in)
        elif not visit.goes_on and _gain(visit, read, end) >= LEAST_GAIN_USD:
            plan.announced = [Announced(key=key, at=now) for key in written]
        return plan

    def _under_way(self, visit: Visit, block: int, elsewhere: dict[str, float]) -> _Pending | None:
        """The write of an entry, if its reply has not begun. `elsewhere` are other processes'."""
        key = visit.hash_at(block)
        if write := self._writes.get(key):
            left = write.at + write.presumed_after - visit.now
            return (lambda: write.has_begun, left) if left > 0 and not write.has_begun else None
        if key not in elsewhere:
            return None
        return partial(self._has_begun_elsewhere, key), elsewhere[key]

    def _elsewhere(self, visit: Visit, path: list[Branch]) -> dict[str, float]:
        """The announced writes that are under way, each with the seconds that it may still take."""
        entries = (each for branch in path for each in branch.ours.items())
        keys = (
            visit.hash_at(n) for n, entry in entries if visit.now - entry.used_at < UNSEEN_START
        )
        found = filter(
            None, (self.memory.announced(key) for key in keys if key not in self._writes)
        )
        left = {
            each.key: each.at + UNSEEN_START - visit.now for each in found if not each.has_begun
        }
        return {key: seconds for key, seconds in left.items() if seconds > 0}

    def _has_begun_elsewhere(self, key: str) -> bool | None:
        found = self.memory.announced(key)
        return found.has_begun if found else False

    def _retract(self, plan: Plan, blocks: set[int], is_served: bool) -> None:
        """Takes back the entries that a request was expected to write, and did not."""
        for planned in plan.branches if blocks or not is_served else ():
            if branch := self.memory.branches.get(planned.key):
                lost = plan.direct.lifetimes.keys() - plan.visit.direct.keys()
                held: dict[str, Entries] = {
                    "ours": {n: e for n, e in branch.ours.items() if n not in blocks},
                    "direct": {
                        n: e for n, e in branch.direct.items() if is_served or n not in lost
                    },
                }
                self.memory.keep(branch.model_copy(update=held))

    def _store(self, plan: Plan, lessons: Lessons, facts: list[Experience | Announced]) -> None:
        visit = plan.visit
        keys = [(each.key, visit.is_opening(each)) for each in (*visit.left, *plan.branches)]
        self.memory.store(lessons, visit.turn.state.conversation, keys, facts)


def prompt_of(turn: Turn, earlier: Prompt | None = None) -> Prompt:
    fields = turn.request.dialect.preamble_fields
    if turn.model.instructions_come_last:
        fields = tuple(name for name in fields if name != "instructions")
    return Prompt.of(turn.request, fields, turn.options.splits_text, earlier)


def as_before(decision: Decision) -> Decision:
    """With what a request must repeat: a split, and the marks of one that it has to equal."""
    turn, state, parent = decision.turn, decision.state, decision.turn.past.parent
    request, edits = turn.request, split_edits(turn.request, state.split)
    added = parent.marks if parent and request.traits.must_repeat and turn.was_sent else None
    if parent and added and (form := form_for(turn)):
        prompt = prompt_of(turn)
        if max((added.long_end, *added.places)) < len(prompt.blocks):
            edits = mark_edits(request, form, prompt, added, state.split)
            state = state.model_copy(update={"marks": added, "lifetime": parent.lifetime})
    return decision._replace(state=state, mark_edits=edits) if edits else decision


def _needs_nothing(turn: Turn) -> bool:
    """Whether the client's own mark at the end will read all that the last request sent."""
    request, past, parent, state = turn.request, turn.past, turn.past.parent, turn.state
    if not (parent and past.found and past.is_unbroken and request.replies) or parent.marks:
        return False
    is_same = (parent.model, parent.prefix, parent.lifetime) == (
        state.model,
        state.prefix,
        state.lifetime,
    )
    if not is_same or turn.cache.is_cold or turn.cache.was_refreshed or not state.lifetime:
        return False
    added = [part for entry in request.entries[past.found.end :] for part in entry.parts]
    is_marked = request.traits.end_mark or not added or added[-1].marks
    return bool(is_marked) and len(added) < turn.model.look_back


def _gain(visit: Visit, start: int, end: int) -> float:
    """US dollars, about, that a request saves by reading these blocks."""
    rates, size = visit.turn.model.rates, visit.prompt.size
    tokens = (size(end) - size(start)) / BYTES_PER_TOKEN
    return tokens * (rates.input - rates.cache_read) / 1e6 if rates else 0


def _with_outcome(known: Experience, plan: Plan, sent: Decision, reply: Reply) -> Experience:
    """Counts the requests in a row that wrote again what they should have read."""
    usage, now, visit = reply.usage, plan.visit.now, plan.visit
    is_clear = visit.prompt.size(plan.ours.layout.read) > 2 * least_size(visit.rules.limits.quote)
    if usage and usage.cache_read:
        return known.model_copy(update={"misses": 0}) if known.misses else known
    if not (usage and usage.cache_write and is_clear and plan.ours.added):
        return known
    if now - known.missed_at < UNSEEN_START or sent.likely_cause.by == "thinwire":
        return known  # a burst misses only once
    return known.model_copy(update={"misses": known.misses + 1, "missed_at": now})
