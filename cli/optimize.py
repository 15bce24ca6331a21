"""`thinwire optimize`."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from ..features.files.documents import Goal
from ..features.files.optimize import Optimized
from ..features.files.sources import STDIN, Skipped, read_sources
from ..features.files.storing import optimize
from ..gateway.reports.changes import diff_lines
from ..store.config.sources import load_config
from ..store.errors import UserError
from .output import json_option, print_json
from .wording import harmless

_NAMES_SHOWN = 3
_TRACE_START = re.compile(r'\{\s+"mode": "\w+",\s+"tokens_in"')


def _share(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        number = -1
    share = number / 100 if number >= 1 or "%" in text else number
    if not 0 <= share < 1:
        raise click.BadParameter(f'"{text}" is not a share below 100%, such as 40, 40% or 0.4')
    return share


@click.command("optimize")
@click.argument("paths", nargs=-1, metavar="[PATH... | -]")
@click.option("--mode", metavar="M", help="observe, lossless, balanced or max. [default: balanced]")
@click.option("--language", metavar="L", help="Read every input as this. [default: detected]")
@click.option(
    "--max-input-tokens", metavar="N", type=click.IntRange(min=1), help="Fit in N tokens."
)
@click.option("--target-reduction", metavar="PERCENT", callback=_share, help="Remove this share.")
@click.option("--pin", "pins", metavar="PATH", multiple=True, help="Keep these files whole.")
@click.option("--exclude", metavar="PATTERN", multiple=True, help="Skip these, as .gitignore does.")
@click.option("--keep-docstrings", is_flag=True, help="Keep docstrings and doc comments.")
@click.option("--diff", "as_diff", is_flag=True, help="Print what changed instead of the result.")
@click.option("--trace", metavar="FILE", type=Path, help="Write what each stage did, as JSON.")
@json_option
def command(
    paths: tuple[str, ...],
    mode: str | None,
    language: str | None,
    max_input_tokens: int | None,
    target_reduction: float | None,
    pins: tuple[str, ...],
    exclude: tuple[str, ...],
    keep_docstrings: bool,
    as_diff: bool,
    trace: Path | None,
    as_json: bool,
) -> None:
    """Shrink files, folders or standard input, and print the result.

    Logs and JSON are folded. Code loses its function bodies in max mode, or to meet a budget.
    Prose stays as it is. `thinwire recall ID` restores anything that was withheld.
    Exits 1 if a budget was not met.
    """
    if as_diff and as_json:
        raise click.UsageError("--diff and --json each replace the output; choose one.")
    if not paths and sys.stdin.isatty():
        raise click.UsageError("Name a file or a folder, or pipe text in.")
    config = load_config({"mode": mode})
    sources = read_sources(paths or (STDIN,), sys.stdin.buffer, pins, exclude)
    # The trace of an earlier run on this folder is no input, and may be overwritten.
    earlier = sources.by_location.pop(trace.resolve().as_posix(), None) if trace else None
    if earlier and not _TRACE_START.match(earlier.text):
        raise UserError(f"--trace would overwrite {trace}, which is one of the inputs")
    skipped = list(sources.skipped.values())
    _tell(_skipped_notes(skipped))
    if not sources.documents:
        raise UserError(f"found no text files in {', '.join(paths)}")
    goal = Goal(config.settings.mode, language, max_input_tokens, target_reduction, keep_docstrings)
    result = optimize(config, sources.documents, goal)
    passed_over = {"skipped": [each._asdict() for each in skipped]}
    if trace:
        _write_trace(trace, result.as_json(with_text=False) | passed_over)
    if as_json:
        print_json(result.as_json() | passed_over)
    else:
        text = "".join(f"{line}\n" for line in _diff(result)) if as_diff else result.text
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        sys.stdout.buffer.flush()
    _tell(_notes(result))
    sys.exit(1 if result.shortfall else 0)


def _write_trace(path: Path, trace: object) -> None:
    try:
        path.write_text(json.dumps(trace, indent=2) + "\n", encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot write the trace to {path}: {error.strerror}") from error


def _diff(result: Optimized) -> Iterator[str]:
    for file in result.files:
        if file.outcome != "unchanged":
            yield from (f"--- {file.name}", f"+++ {file.name} ({file.outcome})")
            lines = diff_lines(file.original, file.text)
            yield from map(harmless, lines) if sys.stdout.isatty() else lines


def _skipped_notes(skipped: Sequence[Skipped]) -> Iterator[str]:
    names = defaultdict(list)
    for name, reason in skipped:
        names[reason].append(name)
    for reason, found in names.items():
        shown = found if "secret" in reason else found[:_NAMES_SHOWN]
        more = f" and {len(found) - len(shown)} more" if len(found) > len(shown) else ""
        yield f"skipped {', '.join(shown)}{more} ({reason})"


def _notes(result: Optimized) -> Iterator[str]:
    for file in result.files:
        if file.outcome == "left out":
            details = "; ".join(filter(None, (f"{file.tokens_in} tokens", file.note)))
            yield f"left out {file.name} ({details}): thinwire recall {file.recall_id}"
    whole = [file for file in result.files if file.note and file.outcome != "left out"]
    for file in whole[:_NAMES_SHOWN]:
        yield f"{'the input' if file.name == STDIN else file.name} goes out whole: {file.note}"
    if len(whole) > _NAMES_SHOWN:
        yield f"{len(whole) - _NAMES_SHOWN} more files go out whole; --trace FILE says why"
    yield f"{result.tokens_in} tokens in, {result.tokens_out} out ({result.tokens_saved}% saved)"
    if result.would_save_tokens is not None:
        yield f"balanced mode would save {result.would_save_tokens} tokens"
    elif result.mode != "max" and result.budget is None and any(f.is_code for f in result.files):
        yield "code is kept exact; --mode max or a budget elides function bodies"
    elif not whole and [(f.outcome, f.pinned) for f in result.files] == [("unchanged", False)]:
        language = result.files[0].language
        yield f"it was read as {language}, and {result.mode} mode found nothing to take out"
    if result.shortfall:
        yield result.shortfall


def _tell(notes: Iterator[str]) -> None:
    for note in notes:
        click.echo(f"thinwire: {harmless(note)}", err=True)
