"""The file in which `doctor --live` keeps its verdicts, by host and model."""

from collections.abc import Iterable
from datetime import date
from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from ...pipeline.options import Findings, FindingsByModel, Rule
from ..errors import UserError
from .files import write_whole
from .home import Home


class Verdict(BaseModel, frozen=True):
    """What one check found. The evidence is thinwire's own words and the provider's counts."""

    rule: str
    status: Literal["confirmed", "refuted", "not checked"]
    evidence: str
    checked_on: date


Verdicts = dict[str, dict[str, dict[str, Verdict]]]  # by host, model and rule
_FILE = TypeAdapter(Verdicts)
_NAME = "live-checks.json"


def load_verdicts(home: Home) -> Verdicts:
    path = home.config_folder / _NAME
    try:
        return _FILE.validate_json(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, UnicodeError, ValidationError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not as thinwire wrote it"
        fix = "Delete it, and run `thinwire doctor --live` again."
        raise UserError(f"cannot read {path}: {cause}. {fix}") from None


def save_verdicts(home: Home, host: str, model: str, verdicts: Iterable[Verdict]) -> None:
    """A rule that was not checked keeps its earlier verdict."""
    stored, path = load_verdicts(home), home.config_folder / _NAME
    decided = {verdict.rule: verdict for verdict in verdicts if verdict.status != "not checked"}
    if not decided:
        return
    stored.setdefault(host, {}).setdefault(model, {}).update(decided)
    try:
        write_whole(path, _FILE.dump_json(stored, indent=2, exclude_none=True) + b"\n")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error


def load_findings(home: Home) -> FindingsByModel:
    return {
        (host, model): Findings(
            frozenset(r for r in Rule if r in rules and rules[r].status == "refuted")
        )
        for host, models in load_verdicts(home).items()
        for model, rules in models.items()
    }
