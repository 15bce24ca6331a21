"""What lay behind a cache miss, and what would prevent the next one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import ceil
from typing import Any

from ...pipeline.accounting.keep_warm import interval
from ...pipeline.ledger.records import parsed
from ...pipeline.survey.pieces import Bucket
from ...pipeline.survey.summary import Phase, summary_fact
from ...stages.history import LONG_MARK, SHORT_MARK
from ...store.config.settings import Settings
from ...store.storage import Storage
from .sources import Growth, growth_of

_NAMED = 4
_EXACT_PHASES = 7  # the audit's next phase stands for all the later ones too
_PREVIOUS = (
    "SELECT model, cache_write_long > 0 FROM traces"
    " WHERE conversation = ? AND user = ? AND is_turn AND at < ? ORDER BY at DESC LIMIT 1"
)

_START_AFRESH = "Compact before a long break, or start a new conversation after it."
_REMEDIES = {
    "model": "Each model has its own cache. Switch early, or hand the task to a sub-agent.",
    "history": (
        "Everything after an edit is written again. After a rewind or a compaction that is"
        " expected. An agent of your own should only append to its history."
    ),
    "tools": (
        "Tools stand at the start of the prompt, so a change loses the whole cache."
        " Connect MCP servers and choose tools before the conversation begins."
    ),
    "system": (
        "Keep the system prompt the same throughout a conversation, and put what varies,"
        " such as the time, in the latest message."
    ),
    "setting": "The cache depends on this setting. Choose it before the conversation begins.",
    "thinwire": 'With `mode = "observe"` thinwire makes no new changes that could cause this.',
    "unknown": (
        "Providers sometimes evict a cache early. If this is frequent, check that a proxy behind"
        " thinwire keeps each conversation on one account and region."
    ),
}


def explained(storage: Storage, settings: Settings, trace: dict[str, Any]) -> dict[str, Any]:
    """The fields of a trace, with `changed` and `remedy` added to its cache miss."""
    if not trace["cache_miss"]:
        return trace
    changed, remedy = _MissedTurn(storage, settings, trace).explanation()
    return trace | {"cache_miss": trace["cache_miss"] | {"changed": changed, "remedy": remedy}}


@dataclass
class _MissedTurn:
    storage: Storage
    settings: Settings
    trace: dict[str, Any]

    def explanation(self) -> tuple[str | None, str]:
        by, cause = self.trace["cache_miss"]["by"], self.trace["cache_miss"]["cause"]
        if by == "expiry":
            return None, self._against_expiry()
        if by != "client":
            return None, _REMEDIES[by]
        if cause.endswith("the model"):
            before = self._previous[0]
            return before and f"From `{before}` to `{self.trace['model']}`.", _REMEDIES["model"]
        if cause.endswith("the history"):
            return self._growth.edit if self._growth else None, _REMEDIES["history"]
        if any(word in cause for word in ("`tools`", "`toolConfig`")):
            return self._opening_changes(), _REMEDIES["tools"]
        if any(word in cause for word in ("`system", "`instructions`")):
            return self._opening_changes(), _REMEDIES["system"]
        return None, _REMEDIES["setting"]

    def _against_expiry(self) -> str:
        if self.trace.get("subscription"):
            return f"thinwire never refreshes a subscription's cache. {_START_AFRESH}"
        if self._growth is None:
            return _START_AFRESH
        if not self._growth.can_refresh:
            return (
                "Keep-warm can't help: it needs Anthropic's own API, and a request with no"
                f" thinking budget, forced tool or output format. {_START_AFRESH}"
            )
        if not self._would_refreshes_pay():
            return f"Refreshes for so long would cost more than this miss. {_START_AFRESH}"
        if self.settings.keep_warm:
            return (
                f"Keep-warm stops at its daily limit, or when a return is unlikely. {_START_AFRESH}"
            )
        return (
            "With `keep_warm = true`, thinwire can bridge such a pause for less."
            " `thinwire tune` prices that over all your pauses."
        )

    def _would_refreshes_pay(self) -> bool:
        quote = self.settings.prices().model(self.trace["model"] or "").quote
        if quote is None:
            return False
        pause = self.trace["pause_seconds"] or 0
        is_long = self._previous[1] and pause > LONG_MARK
        lifetime, write = (LONG_MARK, quote.write_long) if is_long else (SHORT_MARK, quote.write)
        return bool(ceil((pause - lifetime) / interval(lifetime)) * quote.read < write - quote.read)

    def _opening_changes(self) -> str | None:
        """From the audit's summary, which has the name and size of each tool and section."""
        fact = summary_fact(self.trace["conversation"])
        stored = self.storage.ledger.facts(self.trace["user"], [fact.name])
        summary = parsed(stored.get(fact.name), fact.shape)
        for before, after in pairwise(summary.phases[:_EXACT_PHASES] if summary else ()):
            if after.since == self.trace["at"]:
                return " ".join(_differences(_sizes(before), _sizes(after))) or None
        return None

    @cached_property
    def _previous(self) -> tuple[str | None, bool]:
        """The model of the turn before, and whether that turn cached for an hour."""
        scope = (self.trace["conversation"], self.trace["user"], self.trace["at"])
        rows = self.storage.traces.database.read(_PREVIOUS, scope)
        return (rows[0][0], bool(rows[0][1])) if rows else (None, False)

    @cached_property
    def _growth(self) -> Growth | None:
        user, conversation, trace_id = (self.trace[key] for key in ("user", "conversation", "id"))
        return growth_of(self.storage.ledger, user, conversation, [trace_id]).get(trace_id)


def _sizes(phase: Phase) -> dict[str, int]:
    shares = (s for s in phase.shares if s.item and s.bucket is not Bucket.DEFERRED)
    return {share.item: share.tokens for share in shares}


def _differences(before: dict[str, int], after: dict[str, int]) -> Iterator[str]:
    growth = {name: after[name] - size for name, size in before.items() if name in after}
    kinds = {
        "Added": [f"`{name}`" for name in after if name not in before],
        "Removed": [f"`{name}`" for name in before if name not in after],
        "Changed": [f"`{name}` ({more:+,} tokens)" for name, more in growth.items() if more],
    }
    for verb, names in kinds.items():
        rest = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        if names:
            yield f"{verb} {', '.join(names[:_NAMED])}{rest}."
