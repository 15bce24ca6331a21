"""What may be done to a turn, with the reason for everything that may not."""

from dataclasses import dataclass

from ...stages.contract import Mode
from ..dialects.contract import as_object
from ..ledger.records import Pruning
from ..options import Context, Rule
from ..request.request import Request
from .reasoning import has_reasoning, may_drop
from .recall import Recall, recall_for
from .turn import Turn

_HELD_BY_PROVIDER = "the provider holds the history"


@dataclass(frozen=True, slots=True)
class Policy:
    """Each `why_` is None where the thing is allowed."""

    why_left_alone: str | None  # nothing new at all may be decided
    why_no_forms: str | None
    why_no_pruning: str | None
    recall: Recall | None  # how the agent gets withheld text back
    starts_afresh: bool  # a pruning takes the reasoning so far with it
    keeps_warm: bool


def policy_for(turn: Turn) -> Policy:
    request, options, model = turn.request, turn.options, turn.model
    recall = None
    if not turn.state.is_restored:
        recall = recall_for(request, options.recall_folder, options.own_tools)
    left_alone, no_forms = _why_left_alone(turn), _why_no_forms(turn)
    afresh = options.mode is Mode.MAX and Rule.FRESH_START not in turn.refuted
    afresh = afresh and may_drop(request, model)
    warm = options.keep_warm and options.mode is not Mode.OBSERVE and not left_alone
    warm = warm and model.takes_marks and Rule.REFRESH not in turn.refuted
    return Policy(
        why_left_alone=left_alone,
        why_no_forms=no_forms,
        why_no_pruning=_why_no_pruning(turn, recall, no_forms, afresh),
        recall=recall,
        starts_afresh=afresh,
        keeps_warm=warm and can_refresh(request, turn.context),
    )


def can_refresh(request: Request, context: Context) -> bool:
    """The provider refuses a request for no output along with any of these."""
    return not (
        context.subscription
        or not request.dialect.takes_marks
        or context.is_through_cloud
        or request.traits.in_thread
        or "anthropic_version" in request.fields  # a cloud host's form of the request
        or "max_tokens" not in request.fields
        or as_object(request.value("thinking")).get("type") == "enabled"
        or as_object(request.value("output_config")).get("format")
        or as_object(request.value("tool_choice")).get("type") in ("any", "tool")
        or request.value("compaction")
    )


def _why_left_alone(turn: Turn) -> str | None:
    traits = turn.request.traits
    if turn.context.bypass:
        return "the client asked for a bypass"
    if turn.state.group == "holdout":
        return "this conversation is in the holdout group"
    if traits.server_holds_history or traits.in_thread:
        # A change could not be repeated once the client sends the whole history again.
        return _HELD_BY_PROVIDER
    return "the request must equal the one that was declined" if traits.must_repeat else None


def _why_no_forms(turn: Turn) -> str | None:
    if turn.state.has_missing_turns:
        return "this store missed some turns of this conversation"
    if Rule.REWRITTEN_HISTORY in turn.refuted:
        return "a live check has refuted that this provider takes a rewritten history"
    return None


def _why_no_pruning(
    turn: Turn, recall: Recall | None, why_no_forms: str | None, starts_afresh: bool
) -> str | None:
    request, pruned = turn.request, turn.state.pruned
    if recall is None or turn.state.recall_failed:
        return "the agent has no way to recall withheld text"
    if turn.suspension:
        return f"pruning is suspended for this model: {turn.suspension.reason}"
    if turn.context.is_continued:
        return _HELD_BY_PROVIDER
    if why_no_forms:
        return why_no_forms
    if request.traits.provider_trims:
        return "the provider trims the history"
    if pruned and pruned.method is not Pruning.MARKER:
        return "it was pruned by other rules"
    is_bound = turn.model.binds_reasoning and not starts_afresh
    if is_bound and (request.dialect.carries_reasoning or has_reasoning(request)):
        return "this model binds its reasoning to the history"
    return None
