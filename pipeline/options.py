"""What the engine is told: once by the user's settings, and with each request."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from ..stages.contract import Mode
from ..stages.tools.calls import OwnTools


class Rule(StrEnum):
    """A rule of the provider's that thinwire leans on, and that a live check can refute."""

    REWRITTEN_HISTORY = "rewritten_history"
    ADDED_MARKS = "added_marks"
    LENGTHENED_MARKS = "lengthened_marks"
    SPLIT_TEXT = "split_text"
    REFRESH = "refresh"
    FRESH_START = "fresh_start"


@dataclass(frozen=True, slots=True)
class Findings:
    """For one host and model. A documented rule holds until it is refuted."""

    refuted: frozenset[Rule] = frozenset()


FindingsByModel = Mapping[tuple[str, str], Findings]  # by host, and model
NOTHING_FOUND = Findings()


@dataclass(frozen=True, slots=True)
class Options:
    """The settings that the pipeline needs, which are the same for every request."""

    mode: Mode = Mode.BALANCED
    disabled_stages: frozenset[str] = frozenset()
    exempt_tools: frozenset[str] = frozenset()  # names or shell-style patterns
    recall_folder: str | None = None  # where the agent can read originals, if it can
    keep_warm: bool = False
    splits_text: bool = False
    wait_for_cache_seconds: float = 5
    keeps_text: bool = True  # store originals for diffs, and not only for recall
    holdout: float = 0  # percent of new conversations to leave alone
    own_tools: OwnTools = field(default_factory=OwnTools)
    keep_warm_usd_per_day: float = 5
    ends_with_client: bool = False  # as under `exec`, so a client that is there may yet go on
    findings: FindingsByModel = field(default_factory=dict)  # of `doctor --live`
    max_body: int = 64 << 20  # bytes, once decompressed


@dataclass(frozen=True, slots=True)
class Context:
    """What the pipeline knows of one request beside its body: the time, and who sent it."""

    now: float = 0
    user: str = ""  # the gateway's user, whose records no other user sees
    caller: str = ""  # whose pauses are learnt
    account: str = ""  # a salted hash of the credential, to which the provider's cache belongs
    issuer: str = ""  # whose API answers, such as "OpenAI", if the host or the key tells
    bypass: bool = False  # repeat recorded forms, and change nothing new
    is_subagent: bool = False
    subscription: bool = False
    is_through_cloud: bool = False  # to a cloud's host, and not to the model's maker
    host: str = ""  # the upstream's name, by which live checks are found
    is_continued: bool = False  # only the newest entries are sent, so the rest can't change
