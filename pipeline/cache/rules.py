"""What may be done to a turn's cache marks, given its provider, its client and its loss budget."""

from dataclasses import dataclass, replace
from math import inf

from ...stages.habits import Habits
from ...stages.history import MAX_MARKS, LossBudget, Quote
from ..dialects.contract import MarkForm
from ..ledger.records import Account, Pruning
from ..options import Rule
from ..prices import Model
from ..rewrite.policy import Policy
from ..rewrite.turn import Turn
from .choice import Limits
from .odds import Lifetimes
from .prompt import Prompt

_LEAST_CHARACTERS_PER_TOKEN = 2.5  # a mark on too short a prefix is free, so this errs low
_TOKENS_PER_BYTE = 1 / 3
_PLAUSIBLE_TOKENS_PER_BYTE = (0.1, 1.0)
_CONVERSATIONS_DOUBTED = 2  # a caller's record counts as if so many more had been tiny
_DOCUMENT_MARKS = {MarkForm.CONTROL: ("OpenRouter",), MarkForm.BREAKPOINT: ("OpenAI", "OpenRouter")}
_CACHE_OPTIONS = ("prompt_cache_options", "prompt_cache_retention")


@dataclass(frozen=True, slots=True)
class Rules:
    form: MarkForm | None  # None where no mark is known to be taken
    limits: Limits
    may_change: bool

    @property
    def is_automatic(self) -> bool:
        """Whether the provider writes by itself, and charges for it, unless it is told not to."""
        return self.form is MarkForm.BREAKPOINT


def form_for(turn: Turn) -> MarkForm | None:
    """Anyone can serve OpenAI's dialects, so there the host must be known, or the user say so."""
    request, model, form = turn.request, turn.model, turn.request.dialect.mark_form
    if form is not MarkForm.BREAKPOINT:
        return form if model.takes_marks else None
    if model.takes_marks:
        form = MarkForm.CONTROL if request.dialect.history_key == "messages" else None
    elif not model.takes_breakpoints or any(name in request.fields for name in _CACHE_OPTIONS):
        return None
    if form is None or turn.context.subscription:
        return None
    return form if model.has_stated_marks or turn.context.issuer in _DOCUMENT_MARKS[form] else None


def rules_for(turn: Turn, prompt: Prompt, quote: Quote, policy: Policy, may_change: bool) -> Rules:
    model, form, pruned = turn.model, form_for(turn), turn.state.pruned
    if form is MarkForm.BREAKPOINT and prompt.marks:  # the client places its own
        form = None
    if form and not turn.request.dialect.takes_marks:
        # A mark in a place that we don't know would count against the provider's limit.
        may_change &= turn.request.body.count(f'"{form.value}"'.encode()) <= len(prompt.marks)
    is_suspended = turn.was_refused or bool(turn.suspension and turn.suspension.marks_rejected)
    may_change = may_change and form is not None and not is_suspended
    may_change = may_change and not (pruned and pruned.method is Pruning.WHOLE_PAIRS)
    has_long = form is not MarkForm.BREAKPOINT and quote.has_long_lifetime
    lifetimes = Lifetimes(model.lifetime, model.long_lifetime if has_long else model.lifetime)
    may_lengthen = may_change and has_long and Rule.LENGTHENED_MARKS not in turn.refuted
    is_on_plan = turn.context.subscription and not (
        turn.past.measured and turn.past.measured.overage
    )
    may_lengthen = may_lengthen and not (is_on_plan or policy.keeps_warm)
    given: dict[int, int] = {}
    for mark in prompt.marks if form else ():
        given[mark.block] = max(mark.lifetime, given.get(mark.block, 0))
    may_add = may_change and Rule.ADDED_MARKS not in turn.refuted
    # The provider counts what the body doesn't show, such as a linked file. A client that marks
    # its own end may know better than we do.
    is_large = prompt.last_place in given
    if not is_large and (before := turn.past.measured):
        is_large = before.prompt >= 2 * quote.minimum_tokens + len(turn.request.body)
    limits = Limits(
        # OpenAI finds an entry only at a breakpoint.
        quote=replace(quote, look_back=1) if form is MarkForm.BREAKPOINT else quote,
        lifetimes=lifetimes,
        least_size=1 if is_large else least_size(quote),
        given=given,
        free=max(0, MAX_MARKS - len(prompt.marks)) * may_add,
        last_long=len(prompt.blocks) - 1 if may_lengthen else -1,
    )
    return Rules(form, limits, may_change)


def least_size(quote: Quote) -> int:
    """Of a prefix that may be long enough to be cached, in characters."""
    return max(1, round(quote.minimum_tokens * _LEAST_CHARACTERS_PER_TOKEN))


def loss_budget_of(account: Account, habits: Habits, conversation: str, model: Model) -> LossBudget:
    bills = [cost.bill for cost in habits.others(conversation).values()]
    least = min(bills, default=0) * len(bills) / (len(bills) + _CONVERSATIONS_DOUBTED)
    return LossBudget(
        bill=model.in_input_tokens(account.direct_usd),
        lost=model.in_input_tokens(account.usd - account.direct_usd),
        least_bill=least,
    )


def size_covered(turn: Turn, prompt: Prompt, quote: Quote, held: int) -> float:
    """How many characters the conversation's loss budget lets us cache for the long lifetime.

    So far that is done up to the block `held`.
    """
    past, idle = turn.past, turn.cache.idle
    habits = past.fact(turn.habits) or Habits()
    if not (past.parent or habits.opening):  # the provider may count far more than the body shows
        return 0
    budget = loss_budget_of(past.account, habits, turn.state.conversation, turn.model)
    tokens, rate = _tokens(
        len(turn.request.body), past.account, 0 if past.parent else habits.opening
    )
    size = prompt.blocks[-1].size
    kept = max(0, tokens - (size - prompt.size(held)) * rate) if held >= 0 else 0
    ours = kept * quote.read + (tokens - kept) * quote.write
    has_lapsed = idle is None or idle > turn.model.lifetime
    room = budget.room(direct=tokens * quote.write if has_lapsed else ours, ours=ours)
    premium = quote.write_long - quote.write
    covered = kept + max(0, room) / premium if premium > 0 else inf
    return size - (tokens - covered) / rate


def _tokens(size: int, account: Account, usual: int) -> tuple[float, float]:
    """Of a body of this size, and for each further byte, from the provider's own counts."""
    if account.latest is None or account.opening is None:
        return max(usual, size * _TOKENS_PER_BYTE), _TOKENS_PER_BYTE
    latest, opening, (low, high) = account.latest, account.opening, _PLAUSIBLE_TOKENS_PER_BYTE
    rate = _TOKENS_PER_BYTE
    if (grown := latest.bytes - opening.bytes) > 0:
        rate = min(max((latest.tokens - opening.tokens) / grown, low), high)
    return max(0, latest.tokens + (size - latest.bytes) * rate), rate
