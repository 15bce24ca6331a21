"""One request's way through the pipeline, from its records to its edits."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from ...stages.contract import BlockStage, Mode, Unable
from ...stages.habits import Habits
from ...stages.history import LONG_MARK, History, HistoryStage, Marks, Plan
from ..accounting.keep_warm import can_refresh
from ..ledger import facts
from ..ledger.cache_state import cache_state, prefix_of
from ..ledger.ledger import Ledger
from ..ledger.lineage import tail_of
from ..ledger.losses import MISSING_TURNS, Change, find_loss
from ..ledger.records import (
    AddedMarks,
    ConversationState,
    Group,
    Measured,
    Original,
    Pruned,
    Pruning,
    Record,
    Seen,
    Suspension,
)
from ..ledger.store import StoreError
from ..options import Context, Options
from ..prices import Model
from ..request.entries import digest
from ..request.request import Request
from ..rules import NOTHING_FOUND, Rule
from ..wire.splice import Edit
from . import forms, pruning, reasoning, restoring, unmarked_pruning
from .cache_marks import MarkMap
from .cache_outlook import stake_of, with_outlook
from .new_blocks import NewBlocks
from .recall import Recall, recall_for
from .stage_log import StageLog
from .view import View

_REFUTED = "a live check has refuted that this provider takes a rewritten history"
_REASONING_DROPPED = "the model's earlier reasoning is left out, as it followed another history"


@dataclass(frozen=True, slots=True)
class Stages:
    """Those that run on a request. `decide_form` runs the block stages over one block."""

    block: Sequence[BlockStage] = ()
    history: Sequence[HistoryStage] = ()
    decide_form: forms.Decide = forms.decide_form


class Rewrite:
    """Works out what changes in one request.

    It is built with what was decided before. `decide` adds to that and commits it, and `edits`
    says which bytes to replace.
    """

    def __init__(
        self, request: Request, context: Context, options: Options, ledger: Ledger, model: Model
    ) -> None:
        self.context = context
        self.options = options
        self._ledger = ledger
        self.model = model
        self._findings = options.findings.get((context.host, model.name), NOTHING_FOUND)
        self.habits = facts.habits(context, has_tools=bool(request.tool_names))
        wanted = (
            self.habits.name,
            facts.suspension(model.name).name,
            facts.lapses(model.name).name,
        )
        self.past = ledger.past(context.user, request, context.now, wanted)
        self.request = self.past.request
        self.cache = cache_state(self.past, model, context.now)
        self.marks = MarkMap(request) if request.dialect.takes_marks else None
        self._suspension = self._current_suspension()
        self.was_refused = self._was_refused()
        self.warnings: list[str] = []
        self.state = self.inherited = self._inherit()
        self.records = self._in_force(self.past.records)
        self.new_records: dict[str, Record] = {}
        self.log = StageLog(observing=options.mode is Mode.OBSERVE)
        self.store_error: StoreError | None = None
        self.mark_edits: list[Edit] = []
        self.may_prune = False
        self._view: View | None = None
        self._allow_for_losses()

    @property
    def view(self) -> View:
        if self._view is None:
            self._view = View.of(self.request, self.state.pruned, self.records)
        return self._view

    @property
    def why_left_alone(self) -> str | None:
        """Why nothing new may be decided for this request, if that is so."""
        traits = self.request.traits
        if self.context.bypass:
            return "the client asked for a bypass"
        if self.state.group == "holdout":
            return "this conversation is in the holdout group"
        if traits.server_holds_history or traits.in_thread:
            # A change could not be repeated once the client sends the whole history again.
            return "the provider holds the history"
        return "the request must equal the one that was declined" if traits.must_repeat else None

    @property
    def identity(self) -> str:
        """The same for a request and its plain retry."""
        return f"{self.request.chain_at(len(self.request.entries))}:{len(self.request.body)}"

    def decide(self, stages: Stages) -> None:
        """Pruning comes first, so that no new block is made to point at what it takes."""
        self._restore_what_is_out_of_reach()
        recall = recall_for(self.request, self.options.recall_folder, self.options.own_tools)
        recall = None if self.state.is_restored else recall
        obstacle = self._obstacle_to_pruning(recall)
        has_stage = any(stage.name == pruning.STAGE for stage in stages.history)
        self.may_prune = has_stage and obstacle is None
        if self.may_prune and self._starts_afresh and not reasoning.is_users_turn(self.request):
            obstacle = Unable("a fresh start waits for the user's turn")
        records: dict[str, Record] = {}
        originals: list[Original] = []
        parent = self.past.parent
        was_sent = parent is not None and parent.chain == self.state.chain
        if self.request.traits.must_repeat and parent and was_sent:
            self._add_marks(parent.marks)
        history = self._history(obstacle) if stages.history else None
        for stage in stages.history:
            if history is None:
                self.log.unable(stage.name, "the model's prices are unknown")
            elif plan := self.log.run(stage.name, stage.run, history):
                self.log.applied(stage.name, plan.note, plan.metrics)
                self._add_marks(_marks_of(plan))
                if plan.prune and recall and obstacle is None:
                    records, originals = pruning.record_pruning(self.view, plan.prune, recall)
                    self._add_pruning(plan.prune)
        block_stages = stages.block
        if why := self._why_no_new_forms:
            block_stages = ()
            for each in stages.block:
                self.log.unable(each.name, why)
        blocks = NewBlocks(
            self.request,
            self.state,
            self.options,
            block_stages,
            recall,
            self.log,
            stages.decide_form,
        )
        blocks.decide(self.records, was_sent)
        self.state, self._view = blocks.state, blocks.view
        self._update(fallbacks=len(blocks.view.fallbacks))
        self._commit(records | blocks.records, originals + blocks.originals)

    def edits(self) -> list[Edit]:
        edits = [*self.view.edits(self.records), *self.mark_edits]
        if self.state.pruned:
            edits += unmarked_pruning.pruning_edits(self.request, self.view, self.state.pruned)
        if self.state.kept_replies is not None:
            edits += reasoning.reasoning_edits(self.request, self.state.kept_replies)
        return [*edits, self.drop_block] if self.drop_block else edits

    @property
    def drop_block(self) -> Edit | None:
        """The field that keeps a history of which thinwire is unsure from being refused."""
        if not (self.state.is_in_doubt and self.model.takes_marks and self.model.binds_reasoning):
            return None
        if self._are_fields_refused or self.context.is_through_cloud:
            return None
        return reasoning.drop_block_edit(self.request)

    @property
    def expected_clearing(self) -> int | None:
        pruned = self.state.pruned
        if pruned is None or pruned.method is not Pruning.BY_PROVIDER:
            return None
        return unmarked_pruning.expected_clearing(self.request, pruned) or None

    @property
    def betas(self) -> tuple[str, ...]:
        """That the added fields need."""
        clearing = (unmarked_pruning.CONTEXT_EDITING_BETA,) if self.expected_clearing else ()
        return (*clearing, reasoning.DROP_BLOCK_BETA) if self.drop_block else clearing

    @property
    def newly_pruned(self) -> int:
        now, before = self.state.pruned, self.inherited.pruned
        return len(now.keys if now else ()) - len(before.keys if before else ())

    def _allow_for_losses(self) -> None:
        """Keeps a conversation going whose earlier forms may be unknown here."""
        loss = find_loss(self.past, self._ledger, self.context.user)
        if loss.unreadable != self.state.unreadable:
            self._settle(unreadable=loss.unreadable)
        if loss.has_missing_turns:
            self._settle(has_missing_turns=True)
        if loss.change in (Change.POSSIBLE, Change.LIKELY) and reasoning.has_reasoning(
            self.request
        ):
            self._settle(is_in_doubt=True)
        self.warnings += [loss.warning] if loss.warning else []
        self.warnings += [MISSING_TURNS] if self.state.has_missing_turns else []
        if loss.change is Change.CERTAIN or (loss.change is Change.LIKELY and not self.drop_block):
            self._drop_reasoning_after(0)

    def _restore_what_is_out_of_reach(self) -> None:
        request, parent = self.request, self.past.parent
        is_same = parent and parent.prefix.get("tools") == self.state.prefix.get("tools")
        if is_same and request.traits.callable_tools is None and not request.inline_tools:
            return
        withheld = restoring.out_of_reach(request, self.view, self.records, self.options.own_tools)
        if not withheld:
            return
        if self.context.is_continued:
            self.warnings.append(f"{restoring.NOT_RESTORED}the provider holds the history")
        elif not restoring.fits(request, withheld):
            self.warnings.append(f"{restoring.NOT_RESTORED}the whole might not fit its window")
        else:
            pruned = self.state.pruned
            has_markers = pruned and pruned.method is Pruning.MARKER
            self._settle(is_restored=True, pruned=None if has_markers else pruned)
            self.records, self._view = self._in_force(self.records), None
            self.warnings.append(restoring.RESTORED)
            self._drop_reasoning_after(withheld[0].placed.position)

    def _drop_reasoning_after(self, changed: int) -> None:
        """The history has changed at this entry. Earlier reasoning goes too, to leave no gap."""
        request = self.request
        if self.context.is_continued or not reasoning.may_drop(request, self.model):
            return
        if reasoning.has_reasoning(request, changed):
            self._settle(**reasoning.boundary(request, 0))
            self.warnings.append(_REASONING_DROPPED)

    def _in_force(self, records: Mapping[str, Record]) -> dict[str, Record]:
        return restoring.without_cuts(records) if self.state.is_restored else dict(records)

    @property
    def _why_no_new_forms(self) -> str | None:
        if self.state.has_missing_turns:
            return "this store missed some turns of this conversation"
        return _REFUTED if Rule.REWRITTEN_HISTORY in self._findings.refuted else None

    @property
    def _are_fields_refused(self) -> bool:
        return self.was_refused or bool(self._suspension and self._suspension.edit_rejected)

    def _obstacle_to_pruning(self, recall: Recall | None) -> Unable | None:
        if recall is None or self.state.recall_failed:
            return Unable("the agent has no way to recall withheld text")
        if self._suspension:
            return Unable(f"pruning is suspended for this model: {self._suspension.reason}")
        if self.context.is_continued:
            return Unable("the provider holds the history")
        if why := self._why_no_new_forms:
            return Unable(why)
        return pruning.obstacle(
            self.request, self.model, self.options.mode, self.state, self._findings
        )

    @property
    def _starts_afresh(self) -> bool:
        return pruning.starts_afresh(self.request, self.model, self.options.mode, self._findings)

    def _add_pruning(self, keys: frozenset[str]) -> None:
        keys |= self.state.pruned.keys if self.state.pruned else frozenset()
        self._update(pruned=Pruned(method=Pruning.MARKER, keys=keys))
        if self._starts_afresh:
            self._update(**reasoning.boundary(self.request, 0))

    def _current_suspension(self) -> Suspension | None:
        found = self.past.fact(facts.suspension(self.model.name))
        return found if found and found.until > self.context.now else None

    def _was_refused(self) -> bool:
        """Whether this request goes without thinwire's marks and fields, after a refusal."""
        refused = self.past.refused
        if refused is None or refused.until <= self.context.now:
            return False
        return not refused.is_cleared or refused.request == self.identity

    def _inherit(self) -> ConversationState:
        request, model = self.request, self.model
        if self.marks:
            lifetime = self.marks.end_lifetime
        else:
            lifetime = model.long_lifetime if request.traits.long_lifetime else model.lifetime
        chain = request.chain_at(len(request.entries))
        state = self.past.parent or ConversationState(
            conversation=self.past.conversation, chain=chain, group=self._draw_group()
        )
        pruned, kept = state.pruned, state.kept_replies
        if pruned and pruned.method is Pruning.BY_PROVIDER:
            pruned = None if self._are_fields_refused or request.traits.provider_clears else pruned
        is_old_bet = state.has_old_bet or (not state.instructions and state.lifetime > lifetime)
        changes: dict[str, object] = {
            "chain": chain,
            "at": self.context.now,
            "model": model.name,
            "prefix": prefix_of(request),
            "instructions": request.instructions,
            "tail": tail_of(request, len(request.entries)),
            "twins": self.past.twins,
            "lifetime": lifetime,
            "pruned": pruned,
            "marks": None,
            "long_entries": self.cache.long_entries if self.past.is_unbroken else 0,
            "has_old_bet": is_old_bet and not self.cache.is_cold,
        }
        if kept is not None:
            kept = max(0, kept + self.past.replies_since)
            changes |= reasoning.boundary(request, kept, state.last_dropped)
        return state.model_copy(update=changes)

    def _draw_group(self) -> Group | None:
        """A conversation that was joined late would count only in part, so it is in neither."""
        if not self.options.holdout or self.request.replies or self.request.results:
            return None
        lot = 100 * int(self.past.conversation[:8], 16) / 16**8
        return "holdout" if lot < self.options.holdout else "treated"

    def _update(self, **changes: object) -> None:
        self.state = self.state.model_copy(update=changes)

    def _settle(self, **changes: object) -> None:
        """For what must hold even if the store can't be written."""
        self.state = self.inherited = self.inherited.model_copy(update=changes)

    @property
    def is_kept_warm(self) -> bool:
        wanted = self.options.keep_warm and self.options.mode is not Mode.OBSERVE
        wanted = wanted and self.model.takes_marks and not self.why_left_alone
        wanted = wanted and Rule.REFRESH not in self._findings.refuted
        return wanted and can_refresh(self.request, self.context)

    @property
    def depends_on_reply(self) -> bool:
        """Whether a good reply, too, can change what is done next."""
        return bool(
            self.state.pruned or self.state.is_in_doubt or self.was_refused or self.is_kept_warm
        )

    def _history(self, obstacle: Unable | None) -> History | None:
        quote = self.model.quote
        if quote is None:
            return None
        idle, habits = self.cache.idle, self.past.fact(self.habits) or Habits()
        # The pause that has just ended is evidence too.
        if self.cache.is_cold and self._before:
            habits = habits.after(idle, self._before.prompt, 0)
        return History(
            mode=self.options.mode,
            quote=quote,
            is_first_turn=not self.request.replies,
            idle=idle,
            is_cold=self.cache.is_gone,
            habits=habits,
            marks=self._describe_marks(habits),
            kept_warm=self.is_kept_warm,
            obstacle_to_pruning=obstacle,
            results=lambda: pruning.old_results(self.request, self.view, self.options),
            stake=stake_of(self.past.account, habits, self.state.conversation, self.model),
        )

    def _describe_marks(self, habits: Habits) -> Marks | None:
        if not self.marks or not self.model.takes_marks:
            return None
        if self.was_refused or (self._suspension and self._suspension.marks_rejected):
            return None
        parent = self.past.parent
        reused = not self.marks.lifetimes and self._preamble_is_reused()
        # The client's own marks, left as they are, need no look at the last reply.
        is_ours = not self.marks.lifetimes or (parent and parent.marks) or self.cache.is_cold
        before = self._before if is_ours else None
        tokens = before.prompt if before and not self.marks.lifetimes else 0
        lifetime = parent.lifetime if parent else 0
        marks = self.marks.describe(self.past.is_unbroken, reused, lifetime, tokens)
        refuted = self._findings.refuted
        may_lengthen = not self.context.subscription and Rule.LENGTHENED_MARKS not in refuted
        marks = replace(marks, may_lengthen=may_lengthen, may_add=Rule.ADDED_MARKS not in refuted)
        return with_outlook(marks, self.past, self.state, self.cache, habits, before)

    @cached_property
    def _before(self) -> Measured | None:
        """The provider's counts for the parent request."""
        if self.past.parent is None:
            return None
        return self._ledger.fact(self.context.user, facts.measured(self.past.parent))

    def _preamble_is_reused(self) -> bool:
        context, prefix = self.context, self.state.prefix
        if self.past.parent and self.request.replies:
            return True
        parts = (
            context.caller,
            self.model.name,
            prefix.get("tools", ""),
            prefix.get("system", ""),
        )
        fact = facts.preamble_seen(digest(*parts))
        seen = self._ledger.fact(context.user, fact)
        self._ledger.note(context.user, fact, Seen(at=context.now))
        return seen is not None and context.now - seen.at <= self.model.lifetime

    def _add_marks(self, added: AddedMarks | None) -> None:
        if self.marks is None or added is None:
            return
        self.mark_edits = list(self.marks.edits(added))
        self._update(marks=added)
        if added.lifetime and (added.mark_end or self.marks.end_lifetime):
            self._update(lifetime=added.lifetime)
        if added.lifetime == LONG_MARK:
            self._update(long_entries=len(self.request.entries))
        elif added.long_ends:
            self._update(long_entries=max(added.long_ends))

    def _commit(self, records: dict[str, Record], originals: list[Original]) -> None:
        user, past = self.context.user, self.past
        again = past.records if past.is_unsaved else {}
        originals = [*originals, *self.view.originals(again)]
        if not self.options.keeps_text:
            originals = [original for original in originals if original.withheld]
        offered = again | records
        try:
            held = self._ledger.commit(user, past, self.state, offered, originals)
        except StoreError as error:
            # Marks stay: they change no text, and dropping them would lose the cache.
            marks = {n: getattr(self.state, n) for n in ("lifetime", "marks", "long_entries")}
            self.state = self.inherited.model_copy(update=marks)
            new = (block.key for p in self.request.new_results for block in p.result.blocks)
            self._ledger.remember_unchanged(
                user, past, self.state, [k for k in new if k in records]
            )
            self.log.withdraw("the store could not be written", but="cache_marks")
            self.store_error, self._view = error, None
            return
        self.records |= self._in_force(held)
        self.new_records = {key: record for key, record in records.items() if held[key] is record}
        if any(held[key] is not record for key, record in offered.items()):
            self._view = None
        if any(held[key].form != record.form for key, record in again.items()):
            self._give_way_to_store()

    def _give_way_to_store(self) -> None:
        """The store has another form for a block that was sent while it was away."""
        self.warnings.append("a result that was sent while the store was away has another form now")
        self.inherited = self.state
        self._drop_reasoning_after(0)
        with suppress(StoreError):
            self._ledger.commit(self.context.user, self.past, self.state, {}, ())


def _marks_of(plan: Plan) -> AddedMarks | None:
    if not (plan.lifetime or plan.mark_previous_end or plan.long_ends):
        return None
    return AddedMarks(**{name: getattr(plan, name) for name in AddedMarks.model_fields})
