"""What a replay is asked to assume."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from ..gateway.assembly import assemble
from ..pipeline.engine import Engine
from ..pipeline.options import Options
from ..pipeline.prices import ModelOverride, PriceList

# A marker names the folder, so its length counts. This one is as long as a usual one.
RECALL_FOLDER = "/home/user/.local/state/thinwire/recall/project-3f9a1c07"


@dataclass(frozen=True, slots=True)
class Assumptions:
    today: date
    options: Options = field(default_factory=lambda: Options(recall_folder=RECALL_FOLDER))
    models: Mapping[str, str] = field(default_factory=dict)  # by dialect, in place of the log's
    lifetime: int | None = None  # of an Anthropic client's marks, in place of the log's
    overrides: Mapping[str, ModelOverride] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    subscription: bool | None = None  # in place of what the log says

    def prices(self) -> PriceList:
        return PriceList(self.today, self.overrides, self.aliases)

    def engine(self) -> Engine:
        """With a ledger of its own, in memory."""
        return assemble(self.options, self.prices())
