"""Audit one request, from a file or from a client."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from ...pipeline.audit.counting import LocalCounter, ProviderCounter, Uncounted
from ...pipeline.audit.measure import audit_request
from ...pipeline.audit.report import Report
from ...pipeline.audit.survey import Survey
from ...pipeline.audit.tariff import Tariff
from ...pipeline.prices import PriceList
from ..errors import UserError
from ..settings import Settings
from .exact import asking

MAX_CALLS = 60


@dataclass(frozen=True)
class Auditor:
    settings: Settings
    model: str | None = None  # in place of the request's
    turns: int | None = None
    skip: tuple[str, ...] = ()  # shell-style patterns, like the next
    only_levers: tuple[str, ...] = ()
    exact: bool = False
    max_calls: int = MAX_CALLS
    tell: Callable[[str], None] = field(default=lambda _: None)  # what is about to happen

    def tariff(self, survey: Survey, model_in_path: str = "") -> Tariff:
        name = self.model or survey.request.model or model_in_path
        return Tariff.of(survey.request, self._prices.model(name), self.turns)

    def audit(self, survey: Survey, tariff: Tariff, source: str, betas: str = "") -> Report:
        if not self.exact:
            return audit_request(survey, LocalCounter(survey), tariff, source, self.skip)
        dialect, model = survey.request.dialect, tariff.model.name
        with asking(dialect, model, self.settings, os.environ, betas) as (ask, origin):
            self.tell(
                f"Sending the request to {origin} to be counted, at most {self.max_calls} times."
            )
            counter = ProviderCounter(survey, ask, self.max_calls)
            try:
                report = audit_request(survey, counter, tariff, source, self.skip)
            except Uncounted as reason:
                raise UserError(f"{origin} did not count the request: {reason}") from None
        report.counting_calls = counter.calls
        report.add_caveats(
            f"Counted by {origin} in {counter.calls} calls, of at most {self.max_calls}"
            " (--max-calls). A provider's count can differ slightly from what it bills."
        )
        return report

    @cached_property
    def _prices(self) -> PriceList:
        return self.settings.prices()
