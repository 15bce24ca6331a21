"""The engine's stopwatch and notebook: it runs each stage, times it, and words its trace."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from ...stages.contract import Unable
from ..trace import StageTrace, Status

_ORDER: tuple[Status, ...] = ("changed", "would change", "refused", "could not", "nothing to do")
_NOTES_SHOWN = 3

Input = TypeVar("Input")
Output = TypeVar("Output")


@dataclass(slots=True)
class _Tally:
    seconds: float = 0
    metrics: Counter[str] = field(default_factory=Counter)
    notes: list[tuple[Status, str]] = field(default_factory=list)


class StageLog:
    """What each stage did to one request, and how long it took."""

    def __init__(self, observing: bool = False) -> None:
        self._applied: Status = "would change" if observing else "changed"
        self._tallies: dict[str, _Tally] = {}

    def run(
        self, name: str, stage: Callable[[Input], Output | Unable | None], argument: Input
    ) -> Output | None:
        tally = self._tally(name)
        start = time.perf_counter()
        try:
            outcome = stage(argument)
        except Exception as error:
            # Its message could quote the prompt.
            outcome = Unable(f"the stage raised {type(error).__name__}")
        tally.seconds += time.perf_counter() - start
        if isinstance(outcome, Unable):
            self.unable(name, outcome.reason)
            return None
        return outcome

    def applied(self, name: str, note: str, metrics: Mapping[str, int]) -> None:
        self._tally(name).metrics.update(metrics)
        self._tally(name).notes.append((self._applied, note))

    def unable(self, name: str, reason: str) -> None:
        self._tally(name).metrics["unable"] += 1
        self._tally(name).notes.append(("could not", reason))

    def refused(self, name: str, reason: str) -> None:
        self._tally(name).metrics["refused"] += 1
        self._tally(name).notes.append(("refused", reason))

    def withdraw(self, reason: str, but: str) -> None:
        """What the stages proposed was not sent after all."""
        for name, tally in self._tallies.items():
            if name != but and any(status == self._applied for status, _ in tally.notes):
                self.forget(name)
                self.unable(name, reason)

    def forget(self, name: str) -> None:
        """Keeps only the stage's time."""
        self._tallies[name] = _Tally(self._tally(name).seconds)

    def resume(self, copy: "StageLog") -> None:
        """Takes over what a copy of this log has gone on to note."""
        self._tallies = copy._tallies

    def traces(self) -> list[StageTrace]:
        return [self._trace(name, tally) for name, tally in self._tallies.items()]

    def _tally(self, name: str) -> _Tally:
        if name not in self._tallies:
            self._tallies[name] = _Tally()
        return self._tallies[name]

    def _trace(self, name: str, tally: _Tally) -> StageTrace:
        notes = sorted(dict.fromkeys(tally.notes), key=lambda note: _ORDER.index(note[0]))
        status = notes[0][0] if notes else "nothing to do"
        words = [text if kind == "changed" else f"{kind}: {text}" for kind, text in notes]
        if len(words) > _NOTES_SHOWN:
            words[_NOTES_SHOWN:] = [f"and {len(words) - _NOTES_SHOWN} more"]
        return StageTrace(
            name=name,
            changed=status == "changed",
            status=status,
            duration_ms=round(tally.seconds * 1000, 4),
            metrics=dict(tally.metrics),
            note="; ".join(words) or status,
        )
