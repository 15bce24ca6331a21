"""Requests with tools of known sizes, and the audit's view of them."""

import json
from datetime import date

from thinwire.features.levers.measure.counting import LocalCounter, ProviderCounter
from thinwire.features.levers.measure.report import conclude
from thinwire.features.levers.measure.request import audit_request
from thinwire.features.levers.token_cost import TokenPrice
from thinwire.pipeline.dialects import dialect_of
from thinwire.pipeline.prices import PriceList
from thinwire.pipeline.request.reading import RequestReader
from thinwire.pipeline.survey.survey import survey_of
from thinwire.pipeline.tokens import count_tokens
from thinwire.pipeline.wire.splice import encode

PRICES = PriceList(date(2026, 12, 25))
SCHEMA = {"type": "object"}


def words(count):
    """One token each."""
    return " word" * count


def tool(name, length=50, **more):
    return {"name": name, "description": words(length), "input_schema": SCHEMA} | more


def size(definition):
    return count_tokens(encode(definition).decode())


def message(*tools, text="Fix the build.", **fields):
    opening = [{"role": "user", "content": text}]
    return {"model": "claude-opus-5-5", "messages": opening, "tools": list(tools)} | fields


def surveyed(request):
    return survey_of(RequestReader().read(json.dumps(request).encode(), dialect_of(request), ""))


def audit(request, ask=None, limit=100, turns=None, skip=()):
    """With `ask`, which counts a request as a provider would, the audit is exact."""
    survey = surveyed(request)
    counter = ProviderCounter(survey, ask, limit) if ask else LocalCounter(survey)
    price = TokenPrice.of(survey.request, PRICES.model(survey.request.model), turns)
    return conclude(audit_request(survey, counter, price, "test", skip))


def named(rows):
    return {row["name"] if isinstance(row, dict) else row.name: row for row in rows}
