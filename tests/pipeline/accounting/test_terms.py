"""The host and the path set a price's terms, for every maker."""

import json
from datetime import date

import pytest

from thinwire.pipeline.dialects import route_of
from thinwire.pipeline.dialects.meters import is_free, meter_of
from thinwire.pipeline.engine import Engine
from thinwire.pipeline.ledger.ledger import Ledger
from thinwire.pipeline.options import Context, Options
from thinwire.pipeline.prices import PriceList
from thinwire.pipeline.usage import Reply, Usage

VERTEX = "/v1/projects/p/locations/{}/publishers/google/models/{}:generateContent"


def priced(host, path, **fields):
    exchange, route = (
        Engine(Options(), Ledger(), PriceList(date(2026, 12, 31))).begin(),
        route_of(path),
    )
    exchange.meter = meter_of("POST", host, path)
    body = fields | {route.dialect.history_key: [{"role": "user", "content": "Go"}]}
    exchange.optimize(json.dumps(body).encode(), route, Context(now=1_798_700_000))
    return exchange.finish(Reply(200, Usage(input=10_000)))


@pytest.mark.parametrize(("model", "factor"), [("gpt-6.2-sol", 1.1), ("gpt-5", 1)])
def test_openais_regional_hosts_cost_more_for_newer_models(model, factor):
    usual, eu = (priced(f"{at}api.openai.com", "/v1/responses", model=model) for at in ("", "eu."))
    assert eu.cost_usd == pytest.approx(factor * usual.cost_usd)


@pytest.mark.parametrize(("model", "factor"), [("gemini-4-argon", 1.1), ("gemini-2.5-pro", 1)])
def test_so_do_vertexs_multi_regions(model, factor):
    usual, eu = (priced("", VERTEX.format(location, model)) for location in ("global", "eu"))
    assert eu.cost_usd == pytest.approx(factor * usual.cost_usd)


def test_bedrocks_openai_endpoint_has_amazons_prices():
    host = "bedrock-mantle.us-east-1.api.aws"
    trace = priced(host, "/openai/v1/responses", model="openai.gpt-6.3-astra")
    assert (trace.terms.on_bedrock, trace.rates.input) == (True, pytest.approx(8.8))


def test_a_maximum_lifetime_is_no_promise():
    asked = {"host": "", "path": "/v1/responses", "prompt_cache_retention": "24h"}
    assert priced(**asked, model="gpt-6.2-sol").cache_expires_at == 1_798_700_000 + 1800
    assert priced(**asked, model="gpt-5").cache_expires_at is None


def test_only_what_is_known_to_be_free_is_free():
    free = ("/v1/files", "/v1/responses/r/cancel", "/v1beta/models/m:countTokens")
    billed = ("/v1/responses/compact", "/v1/batches", "/v1/vector_stores/s/files", "/v1/novel")
    assert [path for path in free + billed if is_free("POST", path)] == list(free)
