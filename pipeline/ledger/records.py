"""What the ledger keeps. A new field needs a default, so that older records still open."""

import json
from enum import StrEnum
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

from pydantic import BaseModel, Field, ValidationError

from ...stages.text.kinds import Kind

RECALL_ID_LENGTH = 12

Group = Literal["holdout", "treated"]
Stored = TypeVar("Stored", bound=BaseModel)


def parsed(stored: str | bytes | None, shape: type[Stored]) -> Stored | None:
    """A stored value, less any field that can't be read. None if too little is left."""
    if stored is None:
        return None
    try:
        return shape.model_validate_json(stored)
    except ValidationError as error:
        unreadable = {problem["loc"][0] for problem in error.errors() if problem["loc"]}
    try:
        fields = json.loads(stored).items()
        return shape.model_validate({k: v for k, v in fields if k not in unreadable})
    except (ValueError, AttributeError, RecursionError):
        return None


class Form(BaseModel, frozen=True):
    """The text that is sent in a block's place."""

    literal: str  # the JSON string exactly as it is sent, quotes included
    saved: dict[str, int] = Field(default_factory=dict)  # tokens, by stage

    @cached_property
    def data(self) -> bytes:
        return self.literal.encode()

    @property
    def text(self) -> str:
        return _text_of(self.literal)


def _text_of(literal: str) -> str:
    if not isinstance(text := json.loads(literal), str):
        raise ValueError("a form is a JSON string")
    return text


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
    made_for: str = ""  # a check on the block, for what its key leaves out
    place: str = ""  # in the history, where the call has no id of its own
    names_latest: bool = False  # False for a reference that counts calls back to its target

    @classmethod
    def parse(cls, stored: str | bytes) -> "Record":
        """One that can't be read costs only its own block, which goes unchanged."""
        record = parsed(stored, cls)
        if record is None or (record.form is None and _names_form(stored)):
            return UNREADABLE
        if record.form is None or record.observed:
            return record
        try:
            for form in filter(None, (record.form, record.standalone)):
                _text_of(form.literal)
        except ValueError:
            return UNREADABLE
        # A reference whose targets are lost could not be checked.
        return UNREADABLE if "content_hash" in record.form.saved and not record.targets else record

    @property
    def stored(self) -> str:
        return "{}" if self is UNCHANGED else self.model_dump_json(exclude_defaults=True)


UNCHANGED = Record()
UNREADABLE = Record()  # it acts as `UNCHANGED`, and is told from that by its identity


def pruned_key(key: str) -> str:
    """Of the record that holds a block's marker, once the block is pruned."""
    return f"{key}-pruned"


def _names_form(stored: str | bytes) -> bool:
    return b'"form"' in stored if isinstance(stored, bytes) else '"form"' in stored


class Original(NamedTuple):
    key: str
    text: str
    withheld: bool  # a marker names it, so the agent must be able to get it

    @property
    def recall_id(self) -> str:
        return self.key[:RECALL_ID_LENGTH]


class Pruning(StrEnum):
    """New prunings leave markers. The other two go on in the conversations that have them."""

    MARKER = "marker"
    BY_PROVIDER = "provider"  # it clears all results before a boundary, but for excluded tools
    WHOLE_PAIRS = "pairs"


class KeepCount(BaseModel, frozen=True):
    """Which results the `keep` of Anthropic's `clear_tool_uses` was found to count."""

    excluded_tools: bool = True
    short_results: bool = True

    def counts(self, is_excluded: bool, is_short: bool) -> bool:
        return (self.excluded_tools or not is_excluded) and (self.short_results or not is_short)


class Pruned(BaseModel, frozen=True):
    """The results that are pruned. A stored state only names them, to keep each turn small."""

    method: Pruning
    keys: frozenset[str] = frozenset()
    name: str = ""  # of the `PrunedKeys` that hold them, once they are stored
    keep: KeepCount | None = None  # as confirmed; the first release took it to count everything


class PrunedKeys(BaseModel, frozen=True):
    """The results that one pruning took."""

    keys: frozenset[str]
    earlier: str = ""  # names the pruning that it added to


class AddedMarks(BaseModel, frozen=True):
    """What thinwire did to a request's cache marks."""

    places: tuple[int, ...] = ()  # the blocks that got one
    long_end: int = -1  # all marks up to this block have the long lifetime
    is_explicit: bool = False  # the provider was told to write nowhere else


class Split(BaseModel, frozen=True):
    """A text that is sent as two parts, so that a cache mark can stand between them."""

    text: str  # a hash
    at: int


class ConversationState(BaseModel, frozen=True):
    """The state of a conversation after one request. The next request inherits it."""

    conversation: str
    chain: str
    model: str = ""
    # A hash of each field that the provider's cache depends on.
    prefix: dict[str, str] = Field(default_factory=dict)
    lifetime: int = 0  # of the cache entry that the request asked for
    pruned: Pruned | None = None
    fallbacks: int = 0  # references that have lost their target
    drift: float = 0
    asked_back: dict[Kind, int] = Field(default_factory=dict)
    recall_failed: bool = False
    group: Group | None = None  # if it began while a share of conversations was held out
    at: float = 0
    instructions: str = ""  # a hash of the system prompt, wherever the dialect has it
    tail: tuple[str, ...] = ()  # hashes of the last results, where calls have no ids of their own
    # The numbers of results that recur, by their identity.
    twins: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    marks: AddedMarks | None = None
    planned_at: float | None = None  # when its cache marks were last planned
    split: Split | None = None
    long_entries: int = 0  # how many of its first entries thinwire has cached for an hour
    has_old_bet: bool = False  # the first release lengthened its marks, and kept no account
    # Once reasoning was dropped: how many of the last replies keep theirs. Below 0, so many of
    # the replies to come lose theirs too.
    kept_replies: int | None = None
    last_dropped: str = ""  # a hash of the reasoning at that boundary, which outranks the count
    is_restored: bool = False  # the way back has gone, so nothing is withheld any more
    has_missing_turns: bool = False  # another store may serve it, which would know no new form
    is_in_doubt: bool = False  # some of it may have been sent in forms that this store doesn't know
    unreadable: int = 0  # records that were found damaged


class LastUse(BaseModel, frozen=True):
    """When any branch of a conversation last used the provider's cache."""

    sent_at: float
    refreshed_at: float = 0
    replica: str = ""  # the one that served it, which alone may keep it warm
    pruned_at: float = 0  # a branch that is older has lost its cache too


class Measured(BaseModel, frozen=True):
    """The provider's counts for one request."""

    prompt: int
    cached: int
    output: int
    shared: int  # what the conversation's first request read: others keep that part warm
    direct: int = 0  # the prompt without thinwire: an estimate
    overage: bool = False  # a subscriber was past the plan's limit, and paid for it
    awaits_tool: bool = False  # the reply ended in a call
    reasoning_dropped: int = 0  # tokens, by fresh starts so far: an estimate


class Size(NamedTuple):
    bytes: int
    tokens: int  # by the provider's count


class Account(BaseModel, frozen=True):
    """A conversation's running totals, which limit what may be risked on its cache."""

    usd: float = 0
    direct_usd: float = 0
    opening: Size | None = None  # of the first request that was priced
    latest: Size | None = None


class ObservedExpiry(BaseModel, frozen=True):
    """How long a provider was seen to keep its cache, past the time that it promises."""

    longest_hit: float = 0
    shortest_miss: float | None = None


class Refused(BaseModel, frozen=True):
    """The provider refused a request to which thinwire had added marks or a field."""

    request: str
    until: float
    is_cleared: bool = False  # the cause lay elsewhere, so only that request goes without them


class Mismatch(BaseModel, frozen=True):
    """The provider found that a request's reasoning had followed another history."""

    chain: str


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


class Sessions(BaseModel, frozen=True):
    """The client's sessions that a conversation belongs to, so that `purge` needs no trace."""

    ids: frozenset[str] = frozenset()  # a client can resume or fork under a new id


class Job(BaseModel, frozen=True):
    """What was known when a response or a batch began, for the requests that name its id."""

    model: str = ""
    tier: str = ""
    conversation: str | None = None
    group: Group | None = None
    session: str | None = None
    project: str | None = None
    is_priced: bool = False  # by the request that began it
    estimate_usd: float = 0  # which budgets count until its usage comes


class Spending(BaseModel, frozen=True):
    """On keeping caches warm, by one caller in one day."""

    day: int = 0
    usd: float = 0
