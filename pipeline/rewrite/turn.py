"""A request with all that was decided before it: the value that the later steps work on."""

from typing import NamedTuple

from ...stages.habits import Habits
from ..ledger import facts
from ..ledger.facts import Fact
from ..ledger.ledger import Ledger, Past
from ..ledger.lineage import tail_of
from ..ledger.losses import MISSING_TURNS, Change, Loss, find_loss
from ..ledger.records import ConversationState, Group, Pruning, Record, Suspension
from ..options import NOTHING_FOUND, Context, Options, Rule
from ..prices import Model
from ..request.request import Request
from ..wire.splice import Edit
from . import reasoning, restoring
from .cache_state import CacheState, cache_state, prefix_of
from .older_rules import has_uncounted_hour
from .view import View

_REASONING_DROPPED = "the model's earlier reasoning is left out, as it followed another history"


class Turn(NamedTuple):
    """Nothing here depends on this request's commit, so it holds even if that fails."""

    request: Request  # with the keys that its results have in this conversation
    context: Context
    options: Options
    model: Model
    past: Past
    cache: CacheState
    habits: Fact[Habits]
    suspension: Suspension | None
    was_refused: bool  # so it goes without thinwire's marks and fields
    state: ConversationState  # as inherited
    records: dict[str, Record]  # that are in force
    warnings: tuple[str, ...] = ()

    @property
    def refuted(self) -> frozenset[Rule]:
        """The provider's rules that a live check has found not to hold."""
        place = (self.context.host, self.model.name)
        return self.options.findings.get(place, NOTHING_FOUND).refuted

    @property
    def are_fields_refused(self) -> bool:
        return self.was_refused or bool(self.suspension and self.suspension.edit_rejected)

    @property
    def was_sent(self) -> bool:
        """Whether this very history has gone upstream before."""
        return self.past.parent is not None and self.past.parent.chain == self.state.chain

    @property
    def drop_block(self) -> Edit | None:
        """The field that keeps a history of which thinwire is unsure from being refused."""
        if not (self.state.is_in_doubt and self.model.takes_marks and self.model.binds_reasoning):
            return None
        if self.are_fields_refused or self.context.is_through_cloud:
            return None
        return reasoning.drop_block_edit(self.request)

    def changed(self, *warnings: str, **state: object) -> "Turn":
        changed = self.state.model_copy(update=state)
        return self._replace(state=changed, warnings=self.warnings + warnings)

    def without_reasoning_after(self, changed: int) -> "Turn":
        """The history has changed at this entry. Earlier reasoning goes too, to leave no gap."""
        request = self.request
        may_drop = not self.context.is_continued and reasoning.may_drop(request, self.model)
        if may_drop and reasoning.has_reasoning(request, changed):
            return self.changed(_REASONING_DROPPED, **reasoning.boundary(request, 0))
        return self


def begin_turn(
    request: Request, context: Context, options: Options, ledger: Ledger, model: Model
) -> Turn:
    """Finds the request's conversation in the ledger, and inherits its state."""
    habits = facts.habits(context, has_tools=bool(request.tool_names))
    wanted = (
        habits.name,
        facts.suspension(model.name).name,
        facts.observed_expiry(model.name).name,
    )
    past = ledger.past(context.user, request, context.now, wanted)
    request, refused = past.request, past.refused
    suspension = past.fact(facts.suspension(model.name))
    was_refused = False
    if refused and refused.until > context.now:
        was_refused = not refused.is_cleared or refused.request == request.identity
    state = past.parent or ConversationState(
        conversation=past.conversation, chain="", group=_group_of(past, options.holdout)
    )
    turn = Turn(
        request=request,
        context=context,
        options=options,
        model=model,
        past=past,
        cache=cache_state(past, model, context.now),
        habits=habits,
        suspension=suspension if suspension and suspension.until > context.now else None,
        was_refused=was_refused,
        state=state,
        records=restoring.without_cuts(past.records) if state.is_restored else past.records,
    )
    return _after_loss(_inheriting(turn), find_loss(past, ledger, context.user))


def with_text_restored(turn: Turn, settled: View) -> Turn:
    """The turn with nothing withheld, if it leaves the model no way to recall what was."""
    request, parent, pruned = turn.request, turn.past.parent, turn.state.pruned
    is_same = parent and parent.prefix.get("tools") == turn.state.prefix.get("tools")
    if is_same and request.traits.callable_tools is None and not request.inline_tools:
        return turn
    if not turn.records:
        return turn
    view = View.of(request, pruned, turn.records, settled)
    withheld = restoring.out_of_reach(request, view, turn.records, turn.options.own_tools)
    if not withheld:
        return turn
    if turn.context.is_continued:
        return turn.changed(f"{restoring.NOT_RESTORED}the provider holds the history")
    if not restoring.fits(request, withheld):
        return turn.changed(f"{restoring.NOT_RESTORED}the whole might not fit its window")
    kept = None if pruned and pruned.method is Pruning.MARKER else pruned
    turn = turn._replace(records=restoring.without_cuts(turn.records))
    turn = turn.changed(restoring.RESTORED, is_restored=True, pruned=kept)
    return turn.without_reasoning_after(withheld[0].placed.position)


def _group_of(past: Past, holdout: float) -> Group | None:
    """A conversation that was joined late would count only in part, so it is in neither."""
    if not holdout or past.request.replies or past.request.results:
        return None
    lot = 100 * int(past.conversation[:8], 16) / 16**8
    return "holdout" if lot < holdout else "treated"


def _inheriting(turn: Turn) -> Turn:
    """The parent's state, brought up to this request."""
    request, model, past, state = turn.request, turn.model, turn.past, turn.state
    if request.dialect.takes_marks or (model.takes_marks and request.end_lifetime):
        lifetime = request.end_lifetime
    else:
        lifetime = model.long_lifetime if request.traits.long_lifetime else model.lifetime
    pruned, boundary = state.pruned, {}
    if pruned and pruned.method is Pruning.BY_PROVIDER:
        pruned = None if turn.are_fields_refused or request.traits.provider_clears else pruned
    if state.kept_replies is not None:
        kept = max(0, state.kept_replies + past.replies_since)
        boundary = reasoning.boundary(request, kept, state.last_dropped)
    return turn.changed(
        chain=request.chain_at(len(request.entries)),
        at=turn.context.now,
        model=model.name,
        prefix=prefix_of(request),
        instructions=request.instructions,
        tail=tail_of(request, len(request.entries)),
        twins=past.repeats,
        lifetime=lifetime,
        pruned=pruned,
        marks=None,
        split=None if turn.was_refused and not request.replies else state.split,
        long_entries=turn.cache.long_entries if past.is_unbroken else 0,
        has_old_bet=has_uncounted_hour(state, lifetime) and not turn.cache.is_cold,
        **boundary,
    )


def _after_loss(turn: Turn, loss: Loss) -> Turn:
    """Keeps a conversation going whose earlier forms may be unknown here."""
    if loss.unreadable != turn.state.unreadable:
        turn = turn.changed(unreadable=loss.unreadable)
    if loss.change in (Change.POSSIBLE, Change.LIKELY) and reasoning.has_reasoning(turn.request):
        turn = turn.changed(is_in_doubt=True)
    if loss.warning:
        turn = turn.changed(loss.warning)
    if loss.has_missing_turns or turn.state.has_missing_turns:
        turn = turn.changed(MISSING_TURNS, has_missing_turns=True)
    if loss.change is Change.CERTAIN or (loss.change is Change.LIKELY and not turn.drop_block):
        turn = turn.without_reasoning_after(0)
    return turn
