"""Turn a user's logs into traffic to price, by having `replay` play them in each variant."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from ....corpus.assumptions import RECALL_FOLDER, Assumptions
from ....corpus.recordings import Header, Progress, Recordings
from ....corpus.replay import replay
from ....corpus.totals import CACHE, FETCHING, Replayed
from ....pipeline.prices import PriceList
from ....stages.contract import Mode
from ....store.config.sources import Config
from ...clients.registry import client_for
from ..catalogue import CLIENT_LEVERS, lifetime_levers
from .traffic import (
    DIRECT,
    REFRESHABLE,
    Conversation,
    Sample,
    Step,
    Variant,
    client_of,
    payers_of,
    steps_of,
)


def log_folders() -> list[Path]:
    """Where the clients that have levers keep their logs. They need not exist."""
    return [folder for name in CLIENT_LEVERS if (folder := client_for([name]).log_folder)]


def sample_of_logs(
    recordings: Recordings, source: str, config: Config, stated: bool | None, progress: Progress
) -> Sample:
    """Nothing is played until the sample is asked to, so that all variants share one pass."""
    by_name = {header.name: _conversation(header) for header in recordings.headers}
    sample, settings = (
        Sample(source, list(by_name.values()), config.settings.prices()),
        config.settings,
    )
    sample.payers = payers_of(sample, stated, config)
    options = replace(settings.options(RECALL_FOLDER), holdout=0)
    shared = Assumptions(date.today(), options, overrides=settings.models, aliases=settings.aliases)

    def play(variants: Sequence[Variant]) -> None:
        groups = defaultdict[tuple[bool, tuple[Variant, ...]], list[Header]](list)
        for header in recordings.headers:
            conversation = by_name[header.name]
            subscribes = sample.is_subscriber(conversation.client)
            bearing = (_bearing_on(conversation, subscribes, v) for v in variants)
            if missing := tuple(v for v in dict.fromkeys(bearing) if _lacks(conversation, v)):
                groups[subscribes, missing].append(header)
        for (subscribes, missing), headers in groups.items():
            assumed = [_assuming(shared, variant, subscribes) for variant in missing]
            played = replay(replace(recordings, headers=headers), assumed, progress)
            for variant, bills in zip(missing, played, strict=True):
                for header, bill in zip(headers, bills, strict=True):
                    _add_run(by_name[bill.name], variant, header, bill, sample.prices)

    sample.play = play
    return sample


def _conversation(header: Header) -> Conversation:
    about = header.about
    return Conversation(
        client=client_of(about.client, header.dialect, about.calls),
        dialect=header.dialect,
        requests=header.counted,
        models=header.models,
        is_subagent=about.is_subagent,
        agent_type=about.agent_type,
        recaps=about.recaps,
        subscription=about.subscription,
        calls=about.calls,
        long_writes=header.long_writes,
    )


def _bearing_on(conversation: Conversation, subscribes: bool, variant: Variant) -> Variant:
    """Without the settings that can't change this conversation."""
    if subscribes or conversation.dialect != REFRESHABLE:
        return Variant(variant.mode)
    is_set_by_lever = lifetime_levers(conversation.client) and not conversation.is_subagent
    return variant if is_set_by_lever else variant._replace(lifetime=None)


def _lacks(conversation: Conversation, variant: Variant) -> bool:
    """The direct run comes with any other."""
    return variant != DIRECT and variant not in conversation.runs


def _assuming(shared: Assumptions, variant: Variant, subscribes: bool) -> Assumptions:
    options = replace(shared.options, mode=variant.mode, keep_warm=variant.keep_warm)
    return replace(shared, options=options, lifetime=variant.lifetime, subscription=subscribes)


def _add_run(
    conversation: Conversation, variant: Variant, header: Header, bill: Replayed, prices: PriceList
) -> None:
    def direct() -> list[Step]:
        rows = ((alone, alone.context_tokens) for alone, _ in bill.charges() if alone)
        asked = enumerate(header.about.next_steps)
        counted = (kind for n, kind in asked if n >= header.early and n not in header.copies)
        steps = zip(steps_of(rows, prices), counted, strict=False)  # a log may have grown since
        return [step._replace(next_step=kind) for step, kind in steps]

    def through_thinwire() -> list[Step]:
        pairs = bill.charges()
        return steps_of(
            ((sent, alone.context_tokens if alone else None) for alone, sent in pairs), prices
        )

    conversation.ratio = bill.about.ratio
    conversation.runs.setdefault(DIRECT._replace(lifetime=variant.lifetime), direct)
    conversation.runs[variant] = through_thinwire
    if variant == Variant(Mode.BALANCED):
        saved = defaultdict(float, bill.sent.saved_usd_by_stage)
        # A loss in the cache is put down to withholding, to be safe.
        gains = (saved[stage] for stage in (*bill.withheld, FETCHING))
        conversation.direct_usd = bill.direct.cost_usd or 0
        conversation.withholding_usd = sum(gains) + min(0, saved[CACHE])
