"""Audit one request, from a file or from a client."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from ...gateway.config.settings import Settings
from ...gateway.errors import UserError
from ...pipeline.dialects.contract import as_object
from ...pipeline.dialects.guess import dialect_of
from ...pipeline.prices import PriceList
from ...pipeline.request.request import RequestReader
from ...pipeline.survey.survey import Survey, survey_of
from ...pipeline.wire.spans import Unreadable
from .conclusions import conclude
from .counting import LocalCounter, ProviderCounter, Uncounted
from .exact import asking
from .measure import audit_request
from .report import AuditReport
from .tariff import Tariff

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

    def audit(self, survey: Survey, tariff: Tariff, source: str, betas: str = "") -> AuditReport:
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


def audit_file(data: bytes, name: str, auditor: Auditor) -> AuditReport:
    try:
        # PowerShell writes a byte-order mark, and sometimes UTF-16.
        text = data.decode(json.detect_encoding(data))
        dialect = dialect_of(as_object(json.loads(text)))
        if dialect is None:
            raise Unreadable('it is no request, which has "messages", "input" or "contents"')
        request = RequestReader().read(text.encode(), dialect, "")
    except Unreadable as error:
        raise UserError(f"cannot audit {name}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"cannot audit {name}: it is not JSON ({error})") from None
    survey = survey_of(request)
    return conclude(auditor.audit(survey, auditor.tariff(survey), name))
