"""Find a user's logs for `tune`, and have `replay` play them under each treatment."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path

from ..corpus.assumptions import RECALL_FOLDER, Assumptions
from ..corpus.logs import find_logs
from ..corpus.replay import Progress, Shelf, replay, shelf_of
from ..corpus.shelf import COPY
from ..corpus.totals import ConversationBill
from ..features.tune.candidates import base_mode, chose_lifetime
from ..features.tune.traffic import (
    DIRECT,
    Charge,
    Sample,
    Specimen,
    Treatment,
    client_by_tools,
    payers_of,
)
from ..gateway.config.sources import Config
from ..stages.contract import Mode
from .replay_output import as_user_errors, progress_bar, skipped_lines

# The dialect whose caches thinwire can refresh, and whose lifetime is a lever.
_MARKED = "anthropic"


def log_folders() -> list[Path]:
    """Where Claude Code and Codex keep their logs. They need not exist."""
    claude = os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
    codex = os.environ.get("CODEX_HOME") or Path.home() / ".codex"
    return [Path(claude, "projects"), Path(codex, "sessions")]


@contextmanager
def sample_of_logs(
    paths: Sequence[Path], config: Config, since: float | None, stated: bool | None
) -> Iterator[Sample]:
    with (
        as_user_errors(),
        progress_bar() as progress,
        shelf_of(find_logs(paths), progress, since, config.home.state) as shelf,
    ):
        yield _Plays(shelf, config, progress).sample(" and ".join(map(str, paths)), stated)


class _Plays:
    def __init__(self, shelf: Shelf, config: Config, progress: Progress) -> None:
        self._shelf, self._config, self._progress = shelf, config, progress
        self._specimens: dict[str, Specimen] = {}

    def sample(self, source: str, stated: bool | None) -> Sample:
        """Who pays shows only in the usage, so a first play takes everyone for a subscriber."""
        modes = [Treatment(base_mode(self._config)), Treatment(Mode.MAX)]
        self._play(self._shelf, modes, subscription=stated is not False)
        sample = Sample(source, list(self._specimens.values()))
        sample.payers = payers_of(sample.conversations, stated, chose_lifetime(self._config))
        if stated is None:
            for specimen in sample.conversations:
                if not sample.is_subscriber(specimen.client) and specimen.dialect == _MARKED:
                    specimen.runs = {DIRECT: specimen.runs[DIRECT]}
        sample.caveats += _what_was_not_read(self._shelf)
        sample.play = partial(self._play_missing, sample)
        return sample

    def _play_missing(self, sample: Sample, treatments: Sequence[Treatment]) -> None:
        wanted: dict[tuple[bool, tuple[Treatment, ...]], set[str]] = {}
        for name, specimen in self._specimens.items():
            is_subscriber = sample.is_subscriber(specimen.client)
            bearing = (_bearing_on(specimen, is_subscriber, treatment) for treatment in treatments)
            if missing := tuple(t for t in dict.fromkeys(bearing) if t not in specimen.runs):
                wanted.setdefault((is_subscriber, missing), set()).add(name)
        for (is_subscriber, missing), names in wanted.items():
            recordings = [shelved for shelved in self._shelf.recordings if shelved.name in names]
            self._play(replace(self._shelf, recordings=recordings), missing, is_subscriber)

    def _play(self, shelf: Shelf, treatments: Sequence[Treatment], subscription: bool) -> None:
        settings = self._config.settings
        options = replace(settings.options(RECALL_FOLDER), holdout=0)
        variants = [
            Assumptions(
                date.today(),
                replace(options, mode=treatment.mode, keep_warm=treatment.keep_warm),
                lifetime=treatment.lifetime,
                subscription=subscription,
                overrides=settings.models,
                aliases=settings.aliases,
            )
            for treatment in treatments
        ]
        for treatment, bills in zip(
            treatments, replay(shelf, variants, self._progress), strict=True
        ):
            for bill in bills:
                if bill.name not in self._specimens:
                    self._specimens[bill.name] = _specimen(bill)
                self._specimens[bill.name].runs[treatment] = partial(_through_thinwire, bill)


def _what_was_not_read(shelf: Shelf) -> list[str]:
    """A copied request is counted in its source, so it is no loss."""
    lost = [skipped for skipped in shelf.skipped if skipped.reason != COPY]
    lines = (line.split(maxsplit=1) for line in skipped_lines(lost))
    return [f"{count} skipped: {reason}." for count, reason in lines]


def _bearing_on(specimen: Specimen, is_subscriber: bool, treatment: Treatment) -> Treatment:
    if is_subscriber or specimen.dialect != _MARKED:
        return Treatment(treatment.mode)
    is_set_by_lever = specimen.client == "claude" and not specimen.is_subagent
    return treatment if is_set_by_lever else treatment._replace(lifetime=None)


def _specimen(bill: ConversationBill) -> Specimen:
    about = bill.about
    return Specimen(
        client=about.client or client_by_tools(bill.dialect, about.calls),
        dialect=bill.dialect,
        requests=bill.models.total(),
        is_subagent=about.is_subagent,
        unattended=about.unattended,
        subscription=about.subscription,
        calls=about.calls,
        ratio=about.ratio,
        runs={DIRECT: partial(_direct, bill)},
    )


def _direct(bill: ConversationBill) -> list[Charge]:
    return [
        Charge(turn.model, turn.direct, turn.direct.prompt, turn.fees_usd, turn.tier)
        for turn in bill.turns
        if turn.direct
    ]


def _through_thinwire(bill: ConversationBill) -> list[Charge]:
    return [
        Charge(
            t.model, t.sent, t.direct.prompt if t.direct else None, t.extra_usd + t.fees_usd, t.tier
        )
        for t in bill.turns
    ]
