"""What the ledger keeps. A new field needs a default, so that older records still open."""

from functools import cached_property
from typing import Literal, NamedTuple

from pydantic import BaseModel

from ..stages.history import Pruning
from ..stages.kinds import Kind

RECALL_ID_LENGTH = 12

Group = Literal["holdout", "treated"]


class Form(BaseModel, frozen=True):
    literal: str  # the JSON string exactly as it is sent, quotes included
    saved: dict[str, int]  # tokens, by stage

    @cached_property
    def data(self) -> bytes:
        return self.literal.encode()


class Record(BaseModel, frozen=True):
    """How one block was first sent. It never changes. With no form, the block went unchanged."""

    form: Form | None = None
    targets: tuple[str, ...] = ()  # the earlier texts that `form` points at
    standalone: Form | None = None  # sent instead once a target has gone
    observed: bool = False  # the forms were only measured, and the block went unchanged
    cut: Kind | None = None
    drift: float = 0
    asked_back: int = 0  # its tokens, if it only fetched again what thinwire had withheld
    freed: int = 0  # tokens, in the record of a pruning

    @property
    def stored(self) -> str:
        return "{}" if self is UNCHANGED else self.model_dump_json(exclude_defaults=True)


UNCHANGED = Record()


class Original(NamedTuple):
    key: str
    text: str
    withheld: bool  # a marker names it, so the agent must be able to get it

    @property
    def recall_id(self) -> str:
        return self.key[:RECALL_ID_LENGTH]


class Pruned(BaseModel, frozen=True):
    method: Pruning
    keys: frozenset[str]


class Turn(BaseModel, frozen=True):
    """The state of a conversation after one request. The next request inherits it."""

    conversation: str
    chain: str
    model: str = ""
    prefix: dict[str, str] = {}  # a hash of each field that the provider's cache depends on
    lifetime: int = 0  # of the cache entry that the request asked for
    pruned: Pruned | None = None
    fallbacks: int = 0  # references that have lost their target
    drift: float = 0
    asked_back: dict[Kind, int] = {}
    recall_failed: bool = False
    group: Group | None = None  # if it began while a share of conversations was held out


class Warmth(BaseModel, frozen=True):
    """When any branch of a conversation last used the provider's cache."""

    sent_at: float
    refreshed_at: float = 0
    replica: str = ""  # the one that served it, which alone may keep it warm


class Measured(BaseModel, frozen=True):
    """The provider's counts for one request."""

    prompt: int
    cached: int
    output: int
    shared: int  # what the conversation's first request read: others keep that part warm
    direct: int = 0  # the prompt without thinwire: an estimate


class Calibration(BaseModel, frozen=True):
    """The provider's tokens against ours, over text that was added between two turns."""

    theirs: float = 0
    ours: float = 0

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours if self.ours else 1.0


class Suspension(BaseModel, frozen=True):
    """A provider contradicted what its documents say, so a model gets no new prunings."""

    model: str
    until: float
    reason: str
    edit_rejected: bool = False
    marks_rejected: bool = False


class Seen(BaseModel, frozen=True):
    at: float


class Spending(BaseModel, frozen=True):
    """On keeping caches warm, by one caller in one day."""

    day: int = 0
    usd: float = 0
