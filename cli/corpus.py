"""`thinwire corpus`."""

import sys
from datetime import date
from pathlib import Path

import click

from ..corpus.freeze import freeze
from ..corpus.logs import logs_of
from ..corpus.manifest import BUNDLED, open_corpus
from ..corpus.recordings import read_recordings
from ..features.files.corpus import bucket_for, check_files
from ..pipeline.options import Options
from ..stages.contract import Mode
from ..stages.text.wording import counted
from .output import json_option, print_json
from .wording import harmless

_CHECKED = [Options(Mode.LOSSLESS), Options(Mode.BALANCED), Options(Mode.MAX, keep_warm=True)]


@click.group("corpus")
def command() -> None:
    """Freeze traffic as a corpus for `replay`, and check a corpus."""


@command.command("freeze")
@click.argument("paths", nargs=-1, type=Path, metavar="[PATH...]")
@click.option("--to", "folder", required=True, type=Path, metavar="DIR", help="The corpus.")
@json_option
def freeze_command(paths: tuple[Path, ...], folder: Path, as_json: bool) -> None:
    """Copy logs and files into a corpus, and hash them in its manifest.

    A folder gives the logs in it. A file that is named may also be source, prose or data.
    With no PATH, the corpus is hashed again as it stands.
    """
    manifest, left_out = freeze(paths, folder, date.today(), bucket_for)
    if as_json:
        print_json(manifest.model_dump(mode="json") | {"left_out": left_out})
        return
    buckets = ", ".join(f"{count:,} in {name}" for name, count in manifest.buckets.items())
    click.echo(f"Froze {counted(len(manifest.files), 'file')} in {folder}: {buckets}.")
    if left_out:
        example = harmless(left_out[0])
        click.echo(f"Left out {counted(len(left_out), 'file')} with no conversation, as {example}.")
    click.echo("The copies hold prompts and tool output. Read them before you share them.")
    click.echo(f"Next: thinwire replay {folder} --save-baseline baseline.json")


@command.command("check")
@click.argument("folder", required=False, type=Path, metavar="[DIR]")
@json_option
def check_command(folder: Path | None, as_json: bool) -> None:
    """Verify a corpus, the bundled one by default, and run all of it by both routes.

    Files go through `optimize` by name and on stdin. Conversations are played in-process and
    through a real gateway. Exits 1 if the routes disagree.
    """
    from ..corpus.playback import check_conversations  # spares `freeze` the server's imports

    corpus = open_corpus(folder or BUNDLED)
    with read_recordings(logs_of(corpus)) as recordings:
        checks = [
            check
            for options in _CHECKED
            for check in (*check_conversations(recordings, options), *check_files(corpus, options))
        ]
    failed = [check for check in checks if not check.agrees]
    if as_json:
        print_json({"agree": not failed, "checks": [check._asdict() for check in checks]})
    else:
        click.echo(f"{counted(len(corpus.manifest.files), 'file')} match the manifest.")
        for check in failed:
            click.echo(f"{harmless(check.name)} differs {check.routes}, in {check.mode} mode.")
        click.echo(f"The routes agree in {len(checks) - len(failed)} of {len(checks)} runs.")
    sys.exit(1 if failed else 0)
