"""One request's way through the pipeline, from its records to its edits."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..stages.contract import BlockStage, Mode, Unable
from ..stages.habits import Habits
from ..stages.history import History, HistoryStage, Marks, OldResult, Plan, Pruning
from . import pruning
from .cache_state import cache_state, likely_cause, prefix_of
from .dialects.contract import PartKind
from .entries import digest
from .keep_warm import can_refresh
from .ledger import Ledger
from .marks import MarkMap
from .new_blocks import NewBlocks
from .options import Context, Options
from .outcome import Pending
from .prices import Model
from .records import Group, Measured, Original, Pruned, Record, Seen, Suspension, Turn
from .request import Request
from .splice import Edit
from .stage_log import StageLog
from .store import StoreError
from .view import View
from .way_back import way_back


@dataclass(frozen=True, slots=True)
class Stages:
    block: Sequence[BlockStage] = ()
    history: Sequence[HistoryStage] = ()


class Rewrite:
    """Built with what was decided before. `decide` adds to that, and `edits` carries it out."""

    def __init__(
        self, request: Request, context: Context, options: Options, ledger: Ledger, model: Model
    ) -> None:
        self.request = request
        self._context = context
        self._options = options
        self._ledger = ledger
        self._model = model
        self.past = ledger.past(context.user, request, context.now)
        self._cache = cache_state(self.past, model, context.now)
        self._marks = MarkMap(request) if request.dialect.takes_marks else None
        self._suspension = self._current_suspension()
        self._inherited = self._inherit()
        self.turn = self._inherited
        self.records = dict(self.past.records)
        self.new_records: dict[str, Record] = {}
        self.log = StageLog(observing=options.mode is Mode.OBSERVE)
        self.store_error: StoreError | None = None
        self._mark_edits: list[Edit] = []
        self._view: View | None = None

    @property
    def view(self) -> View:
        if self._view is None:
            self._view = View.of(self.request, self.turn.pruned, self.records)
        return self._view

    @property
    def is_left_alone(self) -> bool:
        return self._context.bypass or self.turn.group == "holdout"

    def decide(self, stages: Stages) -> None:
        """Pruning comes first, so that no new block is made to point at what it takes."""
        back = way_back(self.request, self._options.recall_folder)
        method = pruning.method_for(
            self.request, self._model, self._options.mode, self.turn, back, self._suspension
        )
        records: dict[str, Record] = {}
        originals: list[Original] = []
        history = self._history(method) if stages.history else None
        for stage in stages.history:
            if history is None:
                self.log.unable(stage.name, "the model's prices are unknown")
            elif plan := self.log.run(stage.name, stage.run, history):
                self.log.applied(stage.name, plan.note, plan.metrics)
                self._plan_marks(plan)
                if plan.prune and back and isinstance(method, Pruning):
                    records, originals = pruning.record_pruning(self.view, plan.prune, method, back)
                    keys = plan.prune | (self.turn.pruned.keys if self.turn.pruned else set())
                    self._update(pruned=Pruned(method=method, keys=keys))
        blocks = NewBlocks(self.request, self.turn, self._options, stages.block, back, self.log)
        blocks.decide(self.records)
        self.turn, self._view = blocks.turn, blocks.view
        self._update(fallbacks=len(blocks.view.fallbacks))
        self._commit(records | blocks.records, originals + blocks.originals)

    def edits(self) -> list[Edit]:
        edits = [*self.view.edits(self.records), *self._mark_edits]
        if self.turn.pruned:
            edits += pruning.pruning_edits(self.request, self.turn.pruned)
        return edits

    @property
    def expected_clearing(self) -> int | None:
        pruned = self.turn.pruned
        if pruned is None or pruned.method is not Pruning.BY_PROVIDER:
            return None
        return pruning.expected_clearing(self.request, pruned) or None

    @property
    def newly_pruned(self) -> int:
        now, before = self.turn.pruned, self._inherited.pruned
        return len(now.keys if now else ()) - len(before.keys if before else ())

    def pending(self) -> Pending:
        request, past, turn = self.request, self.past, self.turn
        new = [item for item in self.view.items if item.placed.position >= request.first_new]
        parts = (part for entry in request.entries[request.first_new :] for part in entry.parts)
        suspect = likely_cause(past, self._cache, turn.model, turn.prefix, turn.fallbacks)
        if past.parent and past.parent.pruned and not turn.pruned:
            suspect.cause, suspect.by = "thinwire withdrew a pruning", "thinwire"
        return Pending(
            context=self._context,
            model=self._model,
            turn=turn,
            parent_chain=past.parent.chain if past.parent else None,
            is_first_turn=not request.replies,
            is_unbroken=past.is_unbroken,
            habits_name=self._habits_name,
            pause=self._cache.idle,
            was_refreshed=self._cache.was_refreshed,
            client_lifetime=self._inherited.lifetime,
            has_client_marks=self._marks is None or bool(self._marks.lifetimes),
            marks_changed=bool(self._mark_edits),
            suspect=suspect,
            new_tokens_saved=self.view.saved(since=request.first_new).total(),
            new_observed_tokens=self.view.saved(observed=True, since=request.first_new).total(),
            expected_clearing=self.expected_clearing,
            is_only_recall=bool(new) and all(item.record.asked_back for item in new),
            can_refresh=self._is_kept_warm,
            new_texts=[
                part.text if part.kind is not PartKind.OTHER and part.only_text else ""
                for part in parts
            ],
        )

    def _current_suspension(self) -> Suspension | None:
        found = self._ledger.fact(self._context.user, f"suspension:{self._model.name}", Suspension)
        return found if found and found.until > self._context.now else None

    def _inherit(self) -> Turn:
        request, model = self.request, self._model
        if self._marks:
            lifetime = self._marks.end_lifetime
        else:
            lifetime = model.long_lifetime if request.traits.long_lifetime else model.lifetime
        chain = request.chain_at(len(request.entries))
        turn = self.past.parent or Turn(
            conversation=self.past.conversation, chain=chain, group=self._draw_group()
        )
        pruned = turn.pruned
        if pruned and pruned.method is Pruning.BY_PROVIDER:
            rejected = self._suspension and self._suspension.edit_rejected
            pruned = None if rejected or request.traits.provider_clears else pruned
        changes = {"chain": chain, "model": model.name, "prefix": prefix_of(request)}
        return turn.model_copy(update=changes | {"lifetime": lifetime, "pruned": pruned})

    def _draw_group(self) -> Group | None:
        """A conversation that was joined late would count only in part, so it is in neither."""
        if not self._options.holdout or self.request.replies or self.request.results:
            return None
        lot = 100 * int(self.past.conversation[:8], 16) / 16**8
        return "holdout" if lot < self._options.holdout else "treated"

    def _update(self, **changes: object) -> None:
        self.turn = self.turn.model_copy(update=changes)

    @property
    def _is_kept_warm(self) -> bool:
        wanted = self._options.keep_warm and self._model.takes_marks and not self.is_left_alone
        return wanted and can_refresh(self.request, self._context)

    @property
    def _habits_name(self) -> str:
        """Sub-agents and one-off requests pause in other ways than a person's conversation."""
        role = "subagent" if self._context.is_subagent else "main"
        return f"habits:{self._context.caller}:{role if self.request.tool_names else 'plain'}"

    def _history(self, method: Pruning | Unable) -> History | None:
        quote = self._model.quote
        if quote is None:
            return None
        user, idle = self._context.user, self._cache.idle
        habits = self._ledger.fact(user, self._habits_name, Habits) or Habits()
        # The pause that has just ended is evidence too.
        if self._cache.is_cold and (tokens := self._previous_tokens()):
            habits = habits.after(idle, tokens, 0)

        def results() -> list[OldResult]:
            assert isinstance(method, Pruning)
            return pruning.old_results(self.request, self.view, method, self._options)

        return History(
            mode=self._options.mode,
            quote=quote,
            is_first_turn=not self.request.replies,
            idle=idle,
            is_cold=self._cache.is_cold,
            habits=habits,
            marks=self._describe_marks(),
            kept_warm=self._is_kept_warm,
            pruning=method,
            results=results,
        )

    def _describe_marks(self) -> Marks | None:
        if (
            not self._marks
            or not self._model.takes_marks
            or self.request.traits.server_holds_history
        ):
            return None
        if self._suspension and self._suspension.marks_rejected:
            return None
        reused = not self._marks.lifetimes and self._preamble_is_reused()
        before = self.past.parent.lifetime if self.past.parent else 0
        tokens = 0 if self._marks.lifetimes else self._previous_tokens()
        return self._marks.describe(self.past.is_unbroken, reused, before, tokens)

    def _previous_tokens(self) -> int:
        """As the provider counted them, or 0."""
        if self.past.parent is None:
            return 0
        found = self._ledger.fact(
            self._context.user, f"measured:{self.past.parent.chain}", Measured
        )
        return found.prompt if found else 0

    def _preamble_is_reused(self) -> bool:
        context, prefix = self._context, self.turn.prefix
        if self.past.parent and self.request.replies:
            return True
        parts = (
            context.caller,
            self._model.name,
            prefix.get("tools", ""),
            prefix.get("system", ""),
        )
        name = f"preamble:{digest(*parts)}"
        seen = self._ledger.fact(context.user, name, Seen)
        self._ledger.note(context.user, {name: Seen(at=context.now)})
        return seen is not None and context.now - seen.at <= self._model.lifetime

    def _plan_marks(self, plan: Plan) -> None:
        if self._marks is None or not (plan.lifetime or plan.mark_previous_end):
            return
        self._mark_edits = list(self._marks.edits(plan))
        if plan.lifetime and (plan.mark_end or self._marks.end_lifetime):
            self._update(lifetime=plan.lifetime)

    def _commit(self, records: dict[str, Record], originals: list[Original]) -> None:
        user, now = self._context.user, self._context.now
        again = self.past.records if self.past.is_unsaved else {}
        originals = [*originals, *self.view.originals(again)]
        if not self._options.keeps_text:
            originals = [original for original in originals if original.withheld]
        try:
            held = self._ledger.commit(
                user, self.request, self.turn, now, again | records, originals
            )
        except StoreError as error:
            # Marks stay: they change no text, and dropping them would lose the cache.
            self.turn = self._inherited.model_copy(update={"lifetime": self.turn.lifetime})
            new = [
                p.result.leaves
                for p in self.request.results
                if p.position >= self.request.first_new
            ]
            keys = [leaf.key for leaves in new for leaf in leaves if leaf.key in records]
            self._ledger.remember_unchanged(user, self.request, self.turn, now, keys)
            self.log.withdraw("the store could not be written", but="cache_marks")
            self.store_error, self._view = error, None
            return
        self.records |= held
        self.new_records = {key: record for key, record in records.items() if held[key] is record}
        if len(self.new_records) < len(records):
            self._view = None
