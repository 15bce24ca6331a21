"""Requests that reach a gateway by a URL which was meant for another, or through a second one."""

import sys

import pytest

from tests.support.conversation import Conversation
from tests.support.desk import write
from tests.support.gateway import thinwire
from tests.support.samples import padded_json
from tests.support.trial import CachingModel
from thinwire.gateway.credentials import ClientKeys
from thinwire.gateway.refusal import Refusal
from thinwire.gateway.reports.stats import compute_stats

CLIENT_THEN_HOOKS = """
import os, urllib.request as web
for agent, key in (("claude-cli/2", "own"), ("Anthropic/Python", "own"), ("curl/8", "other")):
    url, headers = os.environ["ANTHROPIC_BASE_URL"], {"user-agent": agent, "x-api-key": key}
    try:
        web.urlopen(web.Request(f"{url}/v1/models", headers=headers))
    except web.HTTPError as error:
        print(error.read())
"""


async def test_a_program_that_inherits_the_url_sends_no_key_of_its_own(provider, tmp_path):
    claude = write(tmp_path / "claude", f"#!{sys.executable}{CLIENT_THEN_HOOKS}")
    claude.chmod(0o755)

    done = await thinwire(
        "exec", "--upstream", provider.url, "--", claude, "-p", "Hi", cwd=tmp_path,
        env={"HOME": str(tmp_path)},
    )  # fmt: skip

    assert [request.headers["x-api-key"] for request in provider.requests] == ["own", "own"]
    assert "its key was not sent" in done.stdout


def test_a_key_may_always_go_to_its_issuer():
    headers = {"x-goog-api-key": "AIzaOther"}
    ClientKeys("gemini").check(headers, "", "generativelanguage.googleapis.com")
    ClientKeys("program").check(headers, "", "proxy.example")
    with pytest.raises(Refusal):
        ClientKeys("gemini").check({}, "?key=AIzaOther", "proxy.example")


@pytest.mark.parametrize("store", ["sqlite", "redis"])
async def test_two_gateways_in_a_row_show_the_saving_of_one(
    start_gateway, provider, request, store
):
    provider.handler = CachingModel().answer
    shared = {"store": request.getfixturevalue("redis_server").url} if store == "redis" else {}
    inner = await start_gateway(**shared)
    outer = await start_gateway(upstream=inner.url, **shared)
    traces, savings = inner.gateway.storage.traces, []

    for gateway, user in ((inner, "Alone."), (outer, "Twice.")):
        talk = Conversation(prompt=user)
        for n in range(3):
            await gateway.send(talk.run(f"curl {n}", padded_json(name=f"page {n}")))
        for each in (inner, outer):
            await each.gateway.settled()
        if shared:
            traces.catch_up()
        stats = compute_stats(traces)
        savings.append((stats.requests, stats.tokens_saved, stats.direct_cost_usd - stats.cost_usd))

    assert savings[0][2] > 0
    assert savings[1] == pytest.approx([2 * figure for figure in savings[0]], rel=0.05)
