"""Decide what is new in a turn, and commit it before the request leaves."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ...stages.contract import BlockStage, Mode, Unable
from ...stages.history import History, HistoryStage
from ...stages.registry import CACHE_MARKS
from ..ledger.ledger import Ledger
from ..ledger.records import ConversationState, Original, Pruned, Pruning, Record
from ..ledger.store import StoreError
from ..options import Context
from ..trace import CacheMiss
from ..wire.splice import Edit, in_order
from . import forms, older_rules, pruning, reasoning, restoring
from .cache_state import likely_cause
from .new_blocks import NewBlocks
from .policy import Policy
from .stage_log import StageLog
from .turn import Turn
from .view import View

_UNWRITTEN = "the store could not be written"
_OTHER_FORM = "a result that was sent while the store was away has another form now"


@dataclass(frozen=True, slots=True)
class Stages:
    """Those that run on a request. `decide_form` runs the block stages over one block."""

    block: Sequence[BlockStage] = ()
    history: Sequence[HistoryStage] = ()
    decide_form: forms.Decide = forms.decide_form


class Decision(NamedTuple):
    """What a turn adds to its conversation. None of it may be sent before it is committed."""

    turn: Turn
    policy: Policy
    state: ConversationState
    view: View
    log: StageLog
    records: dict[str, Record]  # the new ones
    originals: Sequence[Original] = ()
    mark_edits: Sequence[Edit] = ()
    may_prune: bool = False
    store_error: str = ""  # why all but its marks were withdrawn

    @property
    def context(self) -> Context:
        return self.turn.context

    @property
    def likely_cause(self) -> CacheMiss:
        """Of a miss, should the provider's cache turn out to have missed."""
        return likely_cause(self.turn.past, self.turn.cache, self.state)

    @property
    def is_only_recall(self) -> bool:
        """Whether all its new results only fetch back what thinwire withheld."""
        new = self.view.since(self.turn.request.first_new)
        return bool(new) and all(item.record.asked_back for item in new)

    @property
    def newly_pruned(self) -> int:
        now, before = self.state.pruned, self.turn.state.pruned
        return len(now.keys if now else ()) - len(before.keys if before else ())

    @property
    def expected_clearing(self) -> int:
        """Results that the provider is asked to clear."""
        pruned = self.state.pruned
        if pruned is None or pruned.method is not Pruning.BY_PROVIDER:
            return 0
        return older_rules.expected_clearing(self.turn.request, pruned)

    @property
    def betas(self) -> tuple[str, ...]:
        """That the added fields need."""
        clearing = (older_rules.CONTEXT_EDITING_BETA,) if self.expected_clearing else ()
        return (*clearing, reasoning.DROP_BLOCK_BETA) if self.turn.drop_block else clearing

    @property
    def depends_on_reply(self) -> bool:
        """Whether a good reply, too, can change what is done next."""
        state = self.state
        is_changed = state.pruned or state.is_in_doubt
        return bool(is_changed or self.turn.was_refused or self.policy.keeps_warm)


def history_of(turn: Turn, policy: Policy, settled: View) -> History | None:
    """The turn as the history stages see it. None if the model's prices are unknown."""
    request, quote, why = turn.request, turn.model.quote, policy.why_no_pruning
    if quote is None:
        return None
    if not why and policy.starts_afresh and not reasoning.is_users_turn(request):
        why = "a fresh start waits for the user's turn"
    return History(
        mode=turn.options.mode,
        quote=quote,
        is_cold=turn.cache.is_gone,
        obstacle_to_pruning=Unable(why) if why else None,
        results=lambda: pruning.old_results(request, _as_before(turn, settled), turn.options),
    )


def repeat(turn: Turn, policy: Policy, settled: View) -> Decision:
    """Nothing new, for a route such as token counting, which is never committed."""
    return Decision(turn, policy, turn.state, _as_before(turn, settled), StageLog(), {})


def decide(
    turn: Turn, policy: Policy, settled: View, stages: Stages, history: History | None
) -> Decision:
    """Pruning comes first, so that no new block is made to point at what it takes."""
    request, state = turn.request, turn.state
    log = StageLog(observing=turn.options.mode is Mode.OBSERVE)
    markers: dict[str, Record] = {}
    originals: list[Original] = []
    for stage in stages.history:
        if history is None:
            log.unable(stage.name, "the model's prices are unknown")
        elif plan := log.run(stage.name, stage.run, history):
            log.applied(stage.name, plan.note, plan.metrics)
            if plan.prune and policy.recall and history.obstacle_to_pruning is None:
                view = _as_before(turn, settled)
                markers, originals = pruning.record_pruning(view, plan.prune, policy.recall)
                state = _with_pruning(state, plan.prune, turn, policy)
    runs = () if policy.why_no_forms else stages.block
    if policy.why_no_forms:
        for each in stages.block:
            log.unable(each.name, policy.why_no_forms)
    blocks = NewBlocks(
        request, state, settled, turn.options, runs, policy.recall, log, stages.decide_form
    )
    blocks.decide(turn.records, turn.was_sent)
    state = blocks.state
    if len(blocks.view.fallbacks) != state.fallbacks:
        state = state.model_copy(update={"fallbacks": len(blocks.view.fallbacks)})
    prunes = any(stage.name == pruning.STAGE for stage in stages.history)
    return Decision(
        turn,
        policy,
        state,
        blocks.view,
        log,
        records=markers | blocks.records,
        originals=originals + blocks.originals,
        may_prune=prunes and not policy.why_no_pruning,
    )


def commit(decision: Decision, ledger: Ledger) -> Decision:
    """The decision as it stands in the ledger, where an earlier writer's records win."""
    turn, state, view = decision.turn, decision.state, decision.view
    user, past = turn.context.user, turn.past
    again = past.records if past.is_unsaved else {}
    originals = [*decision.originals, *view.originals(again), *view.cleared()]
    if not turn.options.keeps_text:
        originals = [original for original in originals if original.withheld]
    offered = again | decision.records
    try:
        held = ledger.commit(user, past, state, offered, originals)
    except StoreError as error:
        return _withdrawn(decision, ledger, f"{_UNWRITTEN}: {error}")
    in_force = restoring.without_cuts(held) if state.is_restored else held
    turn = turn._replace(records=turn.records | in_force)
    if any(held[key] is not record for key, record in offered.items()):
        view = View.of(turn.request, state.pruned, turn.records)
    if any(held[key].form != record.form for key, record in again.items()):
        turn = turn._replace(state=state).changed(_OTHER_FORM).without_reasoning_after(0)
        state = turn.state
        with suppress(StoreError):
            ledger.commit(user, past, state, {}, ())
    own = {key: record for key, record in decision.records.items() if held[key] is record}
    return decision._replace(turn=turn, state=state, view=view, records=own, originals=())


def edits_of(sent: Decision) -> list[Edit]:
    """The bytes to replace, in order, once the decision is committed."""
    turn, state, view = sent.turn, sent.state, sent.view
    edits = [*view.edits(turn.records), *sent.mark_edits]
    if state.pruned and state.pruned.method is not Pruning.MARKER:
        growth: Counter[str] = Counter()
        for placed, block, record, form, _ in view.items:
            if form and not record.observed:
                growth[placed.result.key] += len(form.text) - len(block.text)
        edits += older_rules.pruning_edits(turn.request, growth, state.pruned)
    if state.kept_replies is not None:
        edits += reasoning.reasoning_edits(turn.request, state.kept_replies)
    if drop_block := turn.drop_block:
        edits.append(drop_block)
    return in_order(edits)


def _as_before(turn: Turn, settled: View) -> View:
    return View.of(turn.request, turn.state.pruned, turn.records, settled)


def _with_pruning(
    state: ConversationState, keys: frozenset[str], turn: Turn, policy: Policy
) -> ConversationState:
    keys |= state.pruned.keys if state.pruned else frozenset()
    boundary = reasoning.boundary(turn.request, 0) if policy.starts_afresh else {}
    return state.model_copy(update={"pruned": Pruned(method=Pruning.MARKER, keys=keys), **boundary})


def _withdrawn(decision: Decision, ledger: Ledger, error: str) -> Decision:
    """Marks stay: they change no text, and dropping them would lose the cache."""
    turn = decision.turn
    marks = {
        name: getattr(decision.state, name)
        for name in ("lifetime", "marks", "long_entries", "split")
    }
    state = turn.state.model_copy(update=marks)
    new = (block.key for placed in turn.request.new_results for block in placed.result.blocks)
    keys = [key for key in new if key in decision.records]
    ledger.remember_unchanged(turn.context.user, turn.past, state, keys)
    decision.log.withdraw(_UNWRITTEN, but=CACHE_MARKS)
    view = View.of(turn.request, state.pruned, turn.records)
    return decision._replace(state=state, view=view, records={}, originals=(), store_error=error)
