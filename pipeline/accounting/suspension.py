"""Watch replies for signs that a rule taken from a provider's documents does not hold."""

import re

from ...stages.text.wording import counted
from ..ledger import facts
from ..ledger.ledger import Lessons
from ..ledger.losses import OTHER_FORMS
from ..ledger.records import Mismatch, Refused, Suspension
from ..rewrite.decision import Decision
from ..trace import Trace
from ..usage import Reply

_DAY = 86_400
_BINDING = re.compile(
    r"bound to a different conversation|without its required (?:following|'?reas)"
)
_OUR_EDIT = re.compile(r"context[_-]management|clear_tool_uses|exclude_tools")
_OUR_MARKS = re.compile(r"cache_control|cachePoint|prompt_cache_(?:breakpoint|options)|\bttl\b")
_NOT_OURS = re.compile(r"prompt is too long|Invalid `signature`|credit balance")
REFUSALS = (400, 422)


def watch(trace: Trace, sent: Decision, reply: Reply, lessons: Lessons) -> None:
    """Notes what the next request must not repeat. Unlike the rest of a trace, that can't wait."""
    conversation = sent.state.conversation
    if refused := refusal_of(sent, reply):
        lessons.note(facts.refused(conversation), refused)
    if shows_other_forms(sent, reply):
        lessons.note(facts.mismatch(conversation), Mismatch(chain=sent.state.chain))
        trace.warnings.append(OTHER_FORMS)
    if found := suspension_for(sent, reply):
        fact = facts.suspension(found.model)
        earlier = lessons.fact(fact)
        if earlier and earlier.until > sent.context.now:
            flags = ("edit_rejected", "marks_rejected")
            found = found.model_copy(update={f: True for f in flags if getattr(earlier, f)})
        lessons.note(fact, found)
        trace.suspension = found
        stopped = "prunings or cache marks" if found.marks_rejected else "prunings"
        trace.warnings.append(f"no new {stopped} for {found.model} for a day: {found.reason}")


def refusal_of(sent: Decision, reply: Reply) -> Refused | None:
    """What to note of a refused request, so that the client's retry goes as the client sent it.

    Hosts word their errors as they like, so thinwire's additions are blamed until cleared.
    """
    if reply.status not in REFUSALS or shows_other_forms(sent, reply):
        return None
    if refused := _earlier_refusal(sent):  # it was refused without them too
        return refused.model_copy(
            update={"request": sent.turn.request.identity, "is_cleared": True}
        )
    if not (sent.mark_edits or sent.betas):
        return None
    is_cleared = bool(_NOT_OURS.search(reply.error_message))
    return Refused(
        request=sent.turn.request.identity, until=sent.context.now + _DAY, is_cleared=is_cleared
    )


def shows_other_forms(sent: Decision, reply: Reply) -> bool:
    """Whether the provider confirms that a history in doubt is not the one that it saw before."""
    is_refused = reply.status in REFUSALS and _BINDING.search(reply.error_message)
    return sent.state.is_in_doubt and bool(is_refused or reply.reasoning_dropped)


def suspension_for(sent: Decision, reply: Reply) -> Suspension | None:
    """An absent field is no evidence, and neither is a 400 about something else."""

    def suspend(reason: str, edit: bool = False, marks: bool = False) -> Suspension:
        until = sent.context.now + _DAY
        return Suspension(
            model=sent.turn.model.name,
            until=until,
            reason=reason,
            edit_rejected=edit,
            marks_rejected=marks,
        )

    if shows_other_forms(sent, reply):
        return None
    expected, cleared = sent.expected_clearing, reply.results_cleared
    if reply.status in REFUSALS:
        if _BINDING.search(reply.error_message):
            return suspend("the provider refused reasoning as bound to another history")
        if expected and _OUR_EDIT.search(reply.error_message):
            return suspend("the provider rejected the context edit", edit=True)
        if sent.mark_edits and _OUR_MARKS.search(reply.error_message):
            return suspend("the provider rejected the cache marks", marks=True)
    refused = _earlier_refusal(sent)
    is_plain_retry = (
        refused and refused.request == sent.turn.request.identity and not refused.is_cleared
    )
    if reply.status == 200 and is_plain_retry:
        return suspend("the provider took a request only without thinwire's additions", True, True)
    if expected and cleared is not None and cleared != expected:
        return suspend(
            f"the provider cleared {counted(cleared, 'result')}, not {expected}", edit=True
        )
    is_ours = sent.state.marks and sent.turn.model.takes_breakpoints and not sent.state.pruned
    if is_ours and reply.reasoning_dropped and sent.turn.past.is_unbroken:
        return suspend("the provider dropped reasoning after a cache mark", marks=True)
    # After a fresh start, a provider may drop what thinwire had to leave in.
    if sent.state.pruned and reply.reasoning_dropped and sent.state.kept_replies is None:
        return suspend("the provider dropped reasoning from a pruned history")
    return None


def _earlier_refusal(sent: Decision) -> Refused | None:
    """The one for which this request went without thinwire's marks and fields."""
    return sent.turn.past.refused if sent.turn.was_refused else None
