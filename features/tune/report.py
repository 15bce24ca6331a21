"""What `thinwire tune` reports. Savings are percent of the direct bill."""

from pydantic import BaseModel, Field

from ...gateway.reports.advice import Tuning
from .traffic import Payer


class BillPart(BaseModel):
    name: str
    usd: float
    share: float


class Followed(BaseModel):
    """A lever that is applied, and what the traces show since."""

    name: str
    client: str
    applied_at: float | None
    predicted: float | None
    observed: float | None = None  # an estimate
    reason: str | None = None  # why that is null
    conversations: int = 0


class TuneReport(Tuning):
    reason: str | None = None  # why nothing was priced
    conversations: int = 0
    requests: int = 0
    payers: list[Payer] = Field(default_factory=list)
    bill: list[BillPart] = Field(default_factory=list)
    subagent_share: float | None = None
    worst_saved: float | None = None
    harsh_saved: float | None = None  # if compactions cost far more than is assumed
    more_compactions: int = 0
    already_saved: float | None = None  # the part of `bill_saved` that the applied levers make
    applied: list[Followed] = Field(default_factory=list)
    saved: list[str] = Field(default_factory=list)  # the levers that this run saved
    caveats: list[str] = Field(default_factory=list)
