"""`thinwire replay`."""

import signal
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import date
from pathlib import Path

import click

from ..corpus.advice import recommend_setting
from ..corpus.assumptions import RECALL_FOLDER, Assumptions
from ..corpus.baseline import Baseline, baseline_of, changes, read_baseline, write_baseline
from ..corpus.errors import BadInput
from ..corpus.logs import find_logs
from ..corpus.manifest import BUNDLED, Corpus, is_corpus, read_manifest
from ..corpus.recordings import Recordings, read_recordings, silent
from ..corpus.replay import replay
from ..corpus.report import report_of
from ..features.files.corpus import file_rows
from ..features.levers.price.logs import sample_of_logs
from ..pipeline.dialects import DIALECTS
from ..pipeline.options import Options
from ..stages.contract import Mode
from ..stages.history import LONG_MARK, SHORT_MARK
from ..stages.text.wording import counted
from ..store.config.home import Home
from ..store.config.settings import Settings
from ..store.config.sources import Config, load_config
from ..store.errors import UserError
from . import replay_output as show
from .output import json_option, print_json

_DAY = 86_400
_LIFETIMES = {"5m": SHORT_MARK, "1h": LONG_MARK, "none": 0}
_COMPARED = (Mode.LOSSLESS, Mode.BALANCED, Mode.MAX)


def _models(_c: click.Context, _p: click.Parameter, choices: tuple[str, ...]) -> dict[str, str]:
    names = [dialect.name for dialect in DIALECTS]
    models: dict[str, str] = {}
    for choice in sorted(choices, key=lambda choice: "=" in choice):
        prefix, _, model = choice.rpartition("=")
        chosen = [name for name in names if not prefix or f"{name}-".startswith(f"{prefix}-")]
        if not chosen or not model:
            raise click.BadParameter(f"expected MODEL, or one of {', '.join(names)} and =MODEL")
        models |= dict.fromkeys(chosen, model)
    return models


@click.command("replay")
@click.argument("paths", nargs=-1, type=Path, metavar="[PATH...]")
@click.option(
    "--days",
    type=click.IntRange(1, 36_500),
    metavar="N",
    help="Count only the requests of the last N days.",
)
@click.option("--mode", metavar="M", help="lossless, balanced or max. [default: your setting]")
@click.option("--keep-warm", is_flag=True, default=None, help="Refresh idle Anthropic caches.")
@click.option("--compare", is_flag=True, help="Show the modes and keep-warm side by side.")
@click.option(
    "--model",
    "models",
    metavar="[DIALECT=]MODEL",
    multiple=True,
    callback=_models,
    help="Assume this model, as in anthropic=claude-opus-5-5. [default: the log's]",
)
@click.option(
    "--cache-lifetime",
    type=click.Choice(list(_LIFETIMES)),
    help="Of an Anthropic client's own cache marks. [default: the log's]",
)
@click.option(
    "--recall",
    type=click.Choice(["file", "none"]),
    default="file",
    show_default=True,
    help="Whether the agent can read withheld text from files, as under `exec`.",
)
@click.option("--baseline", type=Path, metavar="FILE", help="Print the rows that differ from it.")
@click.option("--save-baseline", type=Path, metavar="FILE", help="Write the rows to this file.")
@click.option("--all", "shows_all", is_flag=True, help="List every conversation and skipped entry.")
@json_option
def command(
    paths: tuple[Path, ...],
    days: int | None,
    mode: str | None,
    keep_warm: bool | None,
    compare: bool,
    models: dict[str, str],
    cache_lifetime: str | None,
    recall: str,
    baseline: Path | None,
    save_baseline: Path | None,
    shows_all: bool,
    as_json: bool,
) -> None:
    """Price recorded conversations, direct and through thinwire. No provider is called.

    PATH is a file or a folder: Claude Code's logs (~/.claude/projects), Codex's
    (~/.codex/sessions), traffic from `serve --capture`, request bodies as JSON or JSON Lines, or
    a frozen corpus. With no PATH it is the bundled corpus. Exits 1 if --baseline finds a change.
    """
    # Leave by an exception, so that the temporary copies of the conversations are deleted.
    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, handler))
    config = load_config({"mode": mode, "keep_warm": keep_warm})
    settings = config.settings
    paths = tuple(path.expanduser() for path in paths) or (BUNDLED,)
    with show.progress_bar() as progress:
        before = read_baseline(baseline) if baseline else None
        _guard_overwrite(save_baseline)
        logs = find_logs(paths)
        corpora = [Corpus(path, read_manifest(path)) for path in paths if is_corpus(path)]
        assumed = _assumptions(settings, corpora, models, cache_lifetime)
        own = _options(settings, recall, is_chosen=mode is not None)
        since = time.time() - days * _DAY if days else None
        # A corpus is there to catch changes, so it is always played.
        memory = None if corpora else Home.find().state
        with read_recordings(logs, progress, since, memory) as recordings:
            _require_conversations(recordings, paths, days)
            # A corpus's figures must not depend on anyone's settings. A subscription is inferred
            # from the 1-hour cache, so a client that is assumed to have none has a key.
            if not corpora and cache_lifetime in (None, "1h"):
                _infer_payers(recordings, config)
            variants = _compared(own, recordings) if compare else [own]
            if before and not (compare or mode or keep_warm):
                variants = _as_in(before, own)
            played = replay(recordings, [replace(assumed, options=o) for o in variants], progress)
        reports = [report_of(*pair) for pair in zip(played, variants, strict=True)]
        files = [[row for c in corpora for row in file_rows(c, options)] for options in variants]
        results = [
            report.model_dump(mode="json") | {"files": [row.model_dump() for row in rows]}
            for report, rows in zip(reports, files, strict=True)
        ]
        if save_baseline:
            write_baseline(save_baseline, baseline_of(results))
    changed = changes(before, baseline_of(results)) if before else []
    main = variants.index(own) if own in variants else 0
    advice = recommend_setting(reports, own) if compare else None
    if as_json:
        extra: dict[str, object] = {"skipped": [asdict(skipped) for skipped in recordings.skipped]}
        extra |= {"comparison": results} if len(results) > 1 else {}
        extra |= {"recommendation": advice.model_dump()} if advice else {}
        extra |= {"changes": [show.change_as_json(c) for c in changed]} if before else {}
        print_json(results[main] | extra)
    elif baseline:
        show.print_changes(changed, baseline)
        show.print_skipped(recordings.skipped, shows_all)
    else:
        about = " ".join(corpus.manifest.about for corpus in corpora).strip()
        show.print_replay(reports[main], files[main], about, shows_all)
        if advice:
            show.print_comparison(reports, advice)
        show.print_skipped(recordings.skipped, shows_all)
    sys.exit(1 if changed else 0)


def _infer_payers(recordings: Recordings, config: Config) -> None:
    """As `tune` does, for the conversations whose logs do not say."""
    sample = sample_of_logs(recordings, "", config, None, silent)
    for header, conversation in zip(recordings.headers, sample.conversations, strict=True):
        if header.about.subscription is None:
            header.about.subscription = sample.is_subscriber(conversation.client)


def _guard_overwrite(path: Path | None) -> None:
    """With the file's name forgotten, the shell would hand this option the first log."""
    try:
        if path and path.is_file() and path.stat().st_size:
            read_baseline(path)
    except BadInput:
        raise UserError(f"will not overwrite {path}, which is not a baseline") from None


def _assumptions(
    settings: Settings, corpora: Sequence[Corpus], models: dict[str, str], lifetime: str | None
) -> Assumptions:
    assumed = Assumptions(
        today=corpora[0].manifest.priced_on if corpora else date.today(),
        models=models,
        lifetime=_LIFETIMES[lifetime] if lifetime else None,
        overrides=settings.models,
        aliases=settings.aliases,
    )
    for model in set(models.values()):
        if assumed.prices().model(model).rates is None:
            raise UserError(
                f'no price is known for "{model}"; state one under [models] in the config'
            )
    return assumed


def _options(settings: Settings, recall: str, is_chosen: bool) -> Options:
    """Someone who runs in `observe` wants to know what the default mode would save."""
    options = replace(settings.options(RECALL_FOLDER if recall == "file" else None), holdout=0)
    if options.mode is not Mode.OBSERVE:
        return options
    return replace(options, keep_warm=False) if is_chosen else replace(options, mode=Mode.BALANCED)


def _compared(own: Options, recordings: Recordings) -> list[Options]:
    marking = {dialect.name for dialect in DIALECTS if dialect.takes_marks}
    can_warm = any(header.dialect in marking for header in recordings.headers)
    warmth = (False, True) if can_warm or own.keep_warm else (False,)
    return [replace(own, mode=mode, keep_warm=warm) for warm in warmth for mode in _COMPARED]


def _as_in(baseline: Baseline, own: Options) -> list[Options]:
    settings = dict.fromkeys(key.setting for key in baseline)
    return [replace(own, mode=Mode(mode), keep_warm=warm) for mode, warm in settings]


def _require_conversations(recordings: Recordings, paths: Sequence[Path], days: int | None) -> None:
    if not recordings.headers:
        heading = f"found no request to a model in {', '.join(map(str, paths))}"
        heading += f", in the last {counted(days, 'day')}" if days else ""
        raise UserError("\n  ".join([heading, *show.skipped_lines(recordings.skipped)]))
