"""The engine's stopwatch and notebook: it runs each stage, times it, and words its trace."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
    notes: tuple[tuple[Status, str, Mapping[str, int]], ...] = ()  # each with its metrics


class StageLog:
    """What each stage did to one request, and how long it took."""

    def __init__(self, observing: bool = False) -> None:
        self._applied: Status = "would change" if observing else "changed"
        self._tallies = defaultdict[str, _Tally](_Tally)

    def run(
        self, name: str, stage: Callable[[Input], Output | Unable | None], argument: Input
    ) -> Output | None:
        tally = self._tallies[name]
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
        self._tallies[name].notes += ((self._applied, note, metrics),)

    def unable(self, name: str, reason: str) -> None:
        self._tallies[name].notes += (("could not", reason, {"unable": 1}),)

    def refused(self, name: str, reason: str) -> None:
        self._tallies[name].notes += (("refused", reason, {"refused": 1}),)

    def withdraw(self, reason: str, but: str) -> None:
        """What the stages proposed was not sent after all."""
        for name, tally in self._tallies.items():
            if name != but and any(status == self._applied for status, *_ in tally.notes):
                self.forget(name)
                self.unable(name, reason)

    def forget(self, name: str) -> None:
        """Keeps only the stage's time."""
        self._tallies[name].notes = ()

    def resume(self, copy: "StageLog") -> None:
        """Takes over what a copy of this log has gone on to note."""
        self._tallies = copy._tallies

    def traces(self) -> list[StageTrace]:
        return [self._trace(name, tally) for name, tally in self._tallies.items()]

    def _trace(self, name: str, tally: _Tally) -> StageTrace:
        metrics: dict[str, int] = {}
        for *_, counts in tally.notes:
            metrics |= {key: metrics.get(key, 0) + count for key, count in counts.items()}
        distinct = dict.fromkeys(note[:2] for note in tally.notes)
        notes = sorted(distinct, key=lambda note: _ORDER.index(note[0]))
        status = notes[0][0] if notes else "nothing to do"
        words = [text if kind == "changed" else f"{kind}: {text}" for kind, text in notes]
        if len(words) > _NOTES_SHOWN:
            words[_NOTES_SHOWN:] = [f"and {len(words) - _NOTES_SHOWN} more"]
        return StageTrace(
            name=name,
            changed=status == "changed",
            status=status,
            duration_ms=round(tally.seconds * 1000, 4),
            metrics=metrics,
            note="; ".join(words) or status,
        )
