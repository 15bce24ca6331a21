"""Every kind of fact that the ledger keeps beside its records, with its name and its type.

The names are part of the stored format.
"""

from typing import Generic, NamedTuple

from ...stages.habits import Habits
from ..options import Context
from ..request.entries import digest
from .records import (
    Account,
    Calibration,
    ConversationState,
    Job,
    LastUse,
    Measured,
    Mismatch,
    ObservedExpiry,
    PrunedKeys,
    Refused,
    Sessions,
    Spending,
    Stored,
    Suspension,
)


class Fact(NamedTuple, Generic[Stored]):
    name: str
    shape: type[Stored]
    conversation: str = ""  # with which it is evicted, if it belongs to one


def state_after(chain: str, instructions: str = "") -> Fact[ConversationState]:
    return Fact(
        f"turn:{chain}:{instructions}" if instructions else f"turn:{chain}", ConversationState
    )


def state_at_call(key: str) -> Fact[ConversationState]:
    return Fact(f"call:{key}", ConversationState)


def last_use(conversation: str) -> Fact[LastUse]:
    return Fact(f"warmth:{conversation}", LastUse, conversation)


def refused(conversation: str) -> Fact[Refused]:
    return Fact(f"refused:{conversation}", Refused, conversation)


def mismatch(conversation: str) -> Fact[Mismatch]:
    return Fact(f"mismatch:{conversation}", Mismatch, conversation)


def pruned_keys(name: str) -> Fact[PrunedKeys]:
    return Fact(f"pruned:{name}", PrunedKeys)


def account(conversation: str) -> Fact[Account]:
    return Fact(f"account:{conversation}", Account, conversation)


def sessions(conversation: str) -> Fact[Sessions]:
    return Fact(f"sessions:{conversation}", Sessions, conversation)


def measured(state: ConversationState) -> Fact[Measured]:
    return Fact(f"measured:{state.chain}", Measured, state.conversation)


def habits(context: Context, has_tools: bool) -> Fact[Habits]:
    """Sub-agents and one-off requests pause in other ways than a person's conversation."""
    role = "subagent" if context.is_subagent else "main"
    return Fact(f"habits:{context.caller}:{role if has_tools else 'plain'}", Habits)


def spending(caller: str) -> Fact[Spending]:
    return Fact(f"spending:{caller}", Spending)


def job(provider_id: str) -> Fact[Job]:
    return Fact(f"job:{digest(provider_id)}", Job)


def calibration(model: str) -> Fact[Calibration]:
    return Fact(f"calibration:{model}", Calibration)


def observed_expiry(model: str) -> Fact[ObservedExpiry]:
    return Fact(f"lapses:{model}", ObservedExpiry)


def suspension(model: str) -> Fact[Suspension]:
    return Fact(f"suspension:{model}", Suspension)
