"""Set each saved lever's prediction beside what was measured, whichever command saved it.

A lever is passed on only through thinwire, so the traces are its evidence, and not the logs. Their
figure is what that traffic would have cost more with the lever taken out, so it is an estimate.
"""

from collections.abc import Iterator
from functools import cache, partial

from pydantic import BaseModel

from ...stages.contract import Mode
from ...store.config.sources import Config
from ...store.storage import Storage
from ..clients.levers import Lever, is_among
from .catalogue import CLIENT_LEVERS, KEEP_WARM, find_lever, removes_any
from .price.compaction import Compacting
from .price.pricer import Pricer
from .price.traces import sample_of_traces
from .price.traffic import DIRECT, Conversation, Sample, Variant, base_mode


class Followed(BaseModel):
    """A lever that is applied. Percentages are of the bill, and tokens of the opening request."""

    name: str
    client: str
    applied_at: float | None
    predicted_tokens: int | None
    measured_tokens: int | None
    predicted: float | None
    observed: float | None = None  # in the traces since
    reason: str | None = None  # why that is null
    conversations: int = 0


def follow_up(config: Config, storage: Storage | None) -> Iterator[Followed]:
    @cache
    def traffic(since: float) -> tuple[Sample, Pricer]:
        sample = sample_of_traces(storage, config, since)
        return sample, Pricer(sample)

    for client, levers in config.settings.levers.items():
        for name, saved in levers.items():
            row = Followed(
                name=name,
                client=client,
                applied_at=saved.applied_at,
                predicted_tokens=saved.predicted_tokens,
                measured_tokens=saved.measured_tokens,
                predicted=saved.predicted_percent,
            )
            if saved.is_withdrawn:
                row.reason = f"no longer passed on; `thinwire audit undo {name}` takes it out"
            elif saved.applied_at is None or not (lever := find_lever(client, name)):
                row.reason = "you wrote it yourself"
            else:
                _observe(row, lever, *traffic(saved.applied_at), base_mode(config))
            yield row


def _observe(row: Followed, lever: Lever, sample: Sample, pricer: Pricer, mode: Mode) -> None:
    own = sample.conversations if lever.settings else sample.of(row.client)
    row.conversations = sum(not conversation.is_subagent for conversation in own)
    savings = [_saved_usd(each, lever, row.predicted_tokens, pricer, mode) for each in own]
    if not own:
        row.reason = "no such traffic has gone through thinwire since"
    elif None in savings:
        row.reason = "traces can't tell what the traffic would have cost without it"
    else:
        usd, direct = sum(filter(None, savings)), pricer.direct_usd()
        without = direct if lever.settings else direct + usd
        row.observed = round(100 * usd / without, 2) + 0.0 if without else 0.0


def _saved_usd(
    conversation: Conversation, lever: Lever, tokens: int | None, pricer: Pricer, mode: Mode
) -> float | None:
    plain, warmed = Variant(mode), Variant(mode, keep_warm=True)
    bill = partial(pricer.bill, conversation)
    if "mode" in lever.settings:
        return bill(DIRECT).usd - bill(plain).usd
    if lever is KEEP_WARM:
        was_refreshed = any(step.history is None for step in conversation.runs[warmed]())
        return bill(plain).usd - bill(warmed).usd if was_refreshed else 0
    if at := lever.compacts_at:
        default = CLIENT_LEVERS[conversation.client].compaction_of(bill(plain).model).default
        if not is_among(bill(plain).model, lever.models):
            return 0
        if max(step.usage.prompt for step in conversation.runs[plain]()) > (at + default) / 2:
            return 0  # the lever did not reach this client
        return bill(plain, Compacting(default, at)).usd - bill(plain, Compacting(at, at)).usd
    if not tokens:
        return None
    sent = conversation.offered
    if (
        conversation.is_subagent
        or sent is None
        or removes_any(conversation.client, lever.name, sent)
    ):
        return 0
    return round(tokens * conversation.ratio) * bill(plain).tool_token_usd
