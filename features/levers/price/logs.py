"""Turn a user's logs into traffic to price, by having `replay` play them in each variant."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path

from ....corpus.assumptions import RECALL_FOLDER, Assumptions
from ....corpus.recordings import Progress, Recordings
from ....corpus.replay import replay
from ....corpus.totals import Replayed
from ....gateway.config.sources import Config
from ....gateway.reports.adviser import modes_beside
from ....pipeline import charges
from ...clients.registry import client_for
from ..catalogue import CLIENT_LEVERS, lifetime_levers
from .traffic import (
    DIRECT,
    REFRESHABLE,
    Charge,
    Conversation,
    Sample,
    Variant,
    client_of,
    long_writes_of,
    payers_of,
)


def log_folders() -> list[Path]:
    """Where the clients that have levers keep their logs. They need not exist."""
    return [folder for name in CLIENT_LEVERS if (folder := client_for([name]).log_folder)]


def sample_of_logs(
    recordings: Recordings, source: str, config: Config, stated: bool | None, progress: Progress
) -> Sample:
    return _Plays(recordings, config, progress).sample(source, stated)


class _Plays:
    def __init__(self, recordings: Recordings, config: Config, progress: Progress) -> None:
        self._recordings, self._config, self._progress = recordings, config, progress
        self._conversations: dict[str, Conversation] = {}

    def sample(self, source: str, stated: bool | None) -> Sample:
        """Who pays shows only in the usage, so a first play takes everyone for a subscriber."""
        modes = [Variant(mode) for mode in modes_beside(self._config.settings.mode)]
        self._play(self._recordings, modes, subscription=stated is not False)
        sample = Sample(source, list(self._conversations.values()))
        sample.payers = payers_of(sample, stated, self._config)
        if stated is None:
            for conversation in sample.conversations:
                if (
                    not sample.is_subscriber(conversation.client)
                    and conversation.dialect == REFRESHABLE
                ):
                    conversation.runs = {DIRECT: conversation.runs[DIRECT]}
        sample.play = partial(self._play_missing, sample)
        return sample

    def _play_missing(self, sample: Sample, variants: Sequence[Variant]) -> None:
        wanted: dict[tuple[bool, tuple[Variant, ...]], set[str]] = {}
        for name, conversation in self._conversations.items():
            is_subscriber = sample.is_subscriber(conversation.client)
            bearing = (_bearing_on(conversation, is_subscriber, variant) for variant in variants)
            if missing := tuple(t for t in dict.fromkeys(bearing) if t not in conversation.runs):
                wanted.setdefault((is_subscriber, missing), set()).add(name)
        for (is_subscriber, missing), names in wanted.items():
            headers = [header for header in self._recordings.headers if header.name in names]
            self._play(replace(self._recordings, headers=headers), missing, is_subscriber)

    def _play(
        self, recordings: Recordings, variants: Sequence[Variant], subscription: bool
    ) -> None:
        settings = self._config.settings
        options = replace(settings.options(RECALL_FOLDER), holdout=0)
        assumed = [
            Assumptions(
                date.today(),
                replace(options, mode=variant.mode, keep_warm=variant.keep_warm),
                lifetime=variant.lifetime,
                subscription=subscription,
                overrides=settings.models,
                aliases=settings.aliases,
            )
            for variant in variants
        ]
        for variant, bills in zip(
            variants, replay(recordings, assumed, self._progress), strict=True
        ):
            for bill in bills:
                if bill.name not in self._conversations:
                    self._conversations[bill.name] = _conversation(bill)
                self._conversations[bill.name].runs[variant] = partial(_through_thinwire, bill)


def _bearing_on(conversation: Conversation, is_subscriber: bool, variant: Variant) -> Variant:
    if is_subscriber or conversation.dialect != REFRESHABLE:
        return Variant(variant.mode)
    is_set_by_lever = lifetime_levers(conversation.client) and not conversation.is_subagent
    return variant if is_set_by_lever else variant._replace(lifetime=None)


def _conversation(bill: Replayed) -> Conversation:
    about = bill.about
    return Conversation(
        client=client_of(about.client, bill.dialect, about.calls),
        dialect=bill.dialect,
        requests=bill.models.total(),
        is_subagent=about.is_subagent,
        subscription=about.subscription,
        calls=about.calls,
        ratio=about.ratio,
        long_writes=long_writes_of(charge.usage for charge in _direct(bill)),
        runs={DIRECT: partial(_direct, bill)},
    )


def _direct(bill: Replayed) -> list[Charge]:
    return [_charge(direct, direct) for direct, _ in bill.charges() if direct]


def _through_thinwire(bill: Replayed) -> list[Charge]:
    return [_charge(sent, direct) for direct, sent in bill.charges()]


def _charge(row: charges.Charge, direct: charges.Charge | None) -> Charge:
    assert row.usage
    fees = round((row.cost_usd or 0) - (row.rates.usd(row.usage) if row.rates else 0), 9)
    size = direct.context_tokens if direct else None
    return Charge(row.model or "", row.usage, size, fees, row.terms.tier)
