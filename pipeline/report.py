"""Describe a finished rewrite: its trace, and what the accountant needs once the reply is in."""

from ..stages.contract import Mode
from ..stages.markers import MARKER
from ..stages.wording import counted
from . import pruning
from .cache_state import likely_cause
from .dialects.contract import PartKind
from .pending import Pending
from .records import Turn
from .request import Request
from .rewrite import Rewrite
from .shape import context_of, repeated_calls
from .splice import Edit
from .trace import Span, Trace


def report(trace: Trace, rewrite: Rewrite, edits: list[Edit]) -> Pending | None:
    """Fills the trace in. There is nothing pending on a route that generates nothing."""
    new, view = rewrite.new_records, rewrite.view
    saved = view.saved()
    if rewrite.turn.pruned:
        saved[pruning.STAGE] = pruning.tokens_freed(view, rewrite.records)
    trace.conversation = rewrite.past.conversation
    trace.group = rewrite.turn.group
    trace.outcome = "optimized" if edits else "verbatim"
    trace.stages = rewrite.log.traces()
    trace.spans = [
        Span(start, end, cause, record, record is None or record in new)
        for start, end, _, cause, record in sorted(edits, key=lambda edit: edit[:2])
    ]
    trace.saved_by_stage, trace.tokens_saved = dict(saved), saved.total()
    trace.drift = max((record.drift for record in new.values() if not record.observed), default=0)
    trace.conversation_drift = rewrite.turn.drift
    trace.fallbacks = view.fallbacks
    trace.pruned_results = rewrite.newly_pruned
    trace.recalls = sum(record.asked_back > 0 for record in new.values())
    trace.reason = _reason(trace, rewrite)
    if rewrite.options.mode is Mode.OBSERVE:
        trace.observed = [key for key, record in new.items() if record.observed]
        trace.would_save_tokens = view.saved(observed=True).total()
    if rewrite.store_error:
        trace.warnings.append(f"the store could not be written: {rewrite.store_error}")
    if trace.kind != "turn":
        return None
    if _quotes_marker(rewrite.request):
        trace.warnings.append("a thinwire marker is in a tool call's input")
    trace.context = context_of(rewrite.request)
    trace.repeated_calls = repeated_calls(rewrite.request)
    trace.pause_seconds = rewrite.cache.idle
    return _pending(rewrite)


def _reason(trace: Trace, rewrite: Rewrite) -> str:
    if trace.kind != "turn":
        why = "this route only repeats recorded forms"
    elif rewrite.why_left_alone:
        why = rewrite.why_left_alone
    elif rewrite.store_error:
        why = "the store could not be written"
    elif rewrite.options.mode is Mode.OBSERVE:
        why = "observe mode changes nothing new"
    elif changed := [stage.name for stage in trace.stages if stage.changed]:
        why = f"changed by {', '.join(changed)}"
    else:
        why = "nothing new to save" if trace.spans else "nothing to save"
    repeated = sum(not span.is_new for span in trace.spans)
    return f"{why}; repeated {counted(repeated, 'recorded form')}" if repeated else why


def _quotes_marker(request: Request) -> bool:
    """The model may be about to write one into a file, in place of the text it stands for."""
    latest = request.entries[request.replies[-1] :] if request.replies else []
    calls = (asked.call for entry in latest for asked in entry.calls.values())
    return any(MARKER.search(text) for call in calls for text in call.texts)


def _is_same(parent: Turn | None, turn: Turn) -> bool:
    return parent is not None and (parent.model, parent.prefix) == (turn.model, turn.prefix)


def _pending(rewrite: Rewrite) -> Pending:
    request, past, turn, view = rewrite.request, rewrite.past, rewrite.turn, rewrite.view
    new = [item for item in view.items if item.placed.position >= request.first_new]
    parts = (part for entry in request.entries[request.first_new :] for part in entry.parts)
    return Pending(
        context=rewrite.context,
        model=rewrite.model,
        turn=turn,
        parent=past.parent,
        is_first_turn=not request.replies,
        is_unbroken=past.is_unbroken,
        habits=rewrite.habits,
        pause=rewrite.cache.idle,
        was_refreshed=rewrite.cache.was_refreshed,
        client_lifetime=rewrite.inherited.lifetime,
        has_client_marks=rewrite.marks is None or bool(rewrite.marks.lifetimes),
        marks_changed=bool(rewrite.mark_edits),
        suspect=likely_cause(past, rewrite.cache, turn),
        new_tokens_saved=view.saved(since=request.first_new).total(),
        new_observed_tokens=view.saved(observed=True, since=request.first_new).total(),
        expected_clearing=rewrite.expected_clearing,
        identity=rewrite.identity,
        refused=past.refused if rewrite.was_refused else None,
        is_same_prefix=past.is_unbroken
        and not rewrite.newly_pruned
        and _is_same(past.parent, turn),
        size=len(request.body),
        is_fresh_start=turn.kept_replies == 0 and rewrite.newly_pruned > 0,
        is_only_recall=bool(new) and all(item.record.asked_back for item in new),
        can_refresh=rewrite.is_kept_warm,
        prunable_tokens=pruning.prunable_tokens(view)
        if rewrite.is_kept_warm and rewrite.may_prune
        else 0,
        new_texts=[p.text if p.kind is not PartKind.OTHER and p.only_text else "" for p in parts],
    )
