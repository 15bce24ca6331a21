"""A replay's rows, saved so that a later replay can show which of them changed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..pipeline.dialects.contract import as_objects
from ..pipeline.wire.spans import Json
from ..stages.contract import Mode
from .errors import BadInput
from .importers.lines import LogFile

_FIGURES = (
    "turns", "outcome", "direct_cost_usd", "cost_usd", "bill_saved", "direct_tokens", "tokens",
    "tokens_saved", "withheld",
)  # fmt: skip


class Key(NamedTuple):
    mode: str
    keep_warm: bool
    name: str

    @property
    def setting(self) -> tuple[str, bool]:
        return self.mode, self.keep_warm


class RowChange(NamedTuple):
    key: Key
    before: Json | None  # None for a row that is new
    after: Json | None  # None for a row that has gone

    @property
    def figures(self) -> list[str]:
        before, after = self.before or {}, self.after or {}
        return [name for name in _FIGURES if before.get(name) != after.get(name)]


Baseline = Mapping[Key, Json]


def baseline_of(results: Sequence[Json]) -> Baseline:
    """Each result is a replay under one setting, as `--json` prints it."""
    return dict(_keyed(row) for result in results for row in _rows(result))


def read_baseline(path: Path) -> Baseline:
    """It also takes the output of `replay --json`."""
    source, rows = LogFile(path, path.name), dict[Key, Json]()
    for line, value in source.records():
        for row in _rows(value) if "rows" in value else [value]:
            if row.get("mode") not in list(Mode) or not {"name", "tokens"} <= row.keys():
                raise source.error(line, "not a baseline; `replay --save-baseline` writes one")
            key, figures = _keyed(row)
            rows[key] = figures
    for skipped in source.skipped.values():
        raise source.error(skipped.line or 1, skipped.reason)
    if not rows:
        raise source.error(1, "the baseline has no rows")
    return rows


def write_baseline(path: Path, baseline: Baseline) -> None:
    """One row to a line, so that a diff shows the rows that changed."""
    lines = (json.dumps(key._asdict() | figures) for key, figures in baseline.items())
    try:
        path.write_bytes(("[\n" + ",\n".join(lines) + "\n]\n").encode())
    except OSError as error:
        raise BadInput(f"cannot be written: {error.strerror}", path) from error


def changes(before: Baseline, after: Baseline) -> list[RowChange]:
    """Under the settings that were replayed this time."""
    settings = {key.setting for key in after}
    keys = dict.fromkeys([*after, *(key for key in before if key.setting in settings)])
    found = (RowChange(key, before.get(key), after.get(key)) for key in keys)
    return [change for change in found if change.before != change.after]


def _rows(result: Json) -> Iterator[Json]:
    for run in as_objects(result.get("comparison")) or [result]:
        setting = {name: run[name] for name in ("mode", "keep_warm") if name in run}
        for row in (*as_objects(run.get("rows")), *as_objects(run.get("files"))):
            yield row | setting


def _keyed(row: Json) -> tuple[Key, Json]:
    key = Key(str(row["mode"]), row.get("keep_warm") is True, str(row["name"]))
    return key, {name: row[name] for name in _FIGURES if row.get(name) is not None}
