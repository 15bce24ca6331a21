"""Watch replies for signs that a rule taken from a provider's documents does not hold."""

import re

from ...stages.text.wording import counted
from ..ledger.records import Refused, Suspension
from ..usage import Reply
from .pending import Pending

_DAY = 86_400
_BINDING = re.compile(
    r"bound to a different conversation|without its required (?:following|'?reas)"
)
_OUR_EDIT = re.compile(r"context[_-]management|clear_tool_uses|exclude_tools")
_OUR_MARKS = re.compile(r"cache_control|cachePoint|\bttl\b")
_NOT_OURS = re.compile(r"prompt is too long|Invalid `signature`|credit balance")
REFUSALS = (400, 422)


def refusal_of(pending: Pending, reply: Reply) -> Refused | None:
    """What to note of a refused request, so that the client's retry goes as the client sent it.

    Hosts word their errors as they like, so thinwire's additions are blamed until cleared.
    """
    if reply.status not in REFUSALS or shows_other_forms(pending, reply):
        return None
    if pending.refused:  # it was refused without them too
        return pending.refused.model_copy(update={"request": pending.identity, "is_cleared": True})
    if not (pending.marks_changed or pending.has_added_fields):
        return None
    is_cleared = bool(_NOT_OURS.search(reply.error_message))
    return Refused(
        request=pending.identity, until=pending.context.now + _DAY, is_cleared=is_cleared
    )


def shows_other_forms(pending: Pending, reply: Reply) -> bool:
    """Whether the provider confirms that a history in doubt is not the one that it saw before."""
    is_refused = reply.status in REFUSALS and _BINDING.search(reply.error_message)
    return pending.state.is_in_doubt and bool(is_refused or reply.reasoning_dropped)


def suspension_for(pending: Pending, reply: Reply) -> Suspension | None:
    """An absent field is no evidence, and neither is a 400 about something else."""

    def suspend(reason: str, edit: bool = False, marks: bool = False) -> Suspension:
        until = pending.context.now + _DAY
        return Suspension(
            model=pending.model.name,
            until=until,
            reason=reason,
            edit_rejected=edit,
            marks_rejected=marks,
        )

    if shows_other_forms(pending, reply):
        return None
    expected, cleared = pending.expected_clearing, reply.results_cleared
    if reply.status in REFUSALS:
        if _BINDING.search(reply.error_message):
            return suspend("the provider refused reasoning as bound to another history")
        if expected and _OUR_EDIT.search(reply.error_message):
            return suspend("the provider rejected the context edit", edit=True)
        if pending.marks_changed and _OUR_MARKS.search(reply.error_message):
            return suspend("the provider rejected the cache marks", marks=True)
    refused = pending.refused
    is_plain_retry = refused and refused.request == pending.identity and not refused.is_cleared
    if reply.status == 200 and is_plain_retry:
        return suspend("the provider took a request only without thinwire's additions", True, True)
    if expected and cleared is not None and cleared != expected:
        return suspend(
            f"the provider cleared {counted(cleared, 'result')}, not {expected}", edit=True
        )
    # After a fresh start, a provider may drop what thinwire had to leave in.
    if pending.state.pruned and reply.reasoning_dropped and pending.state.kept_replies is None:
        return suspend("the provider dropped reasoning from a pruned history")
    return None
