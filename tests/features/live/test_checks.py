"""`doctor --live` against providers that follow each reading of each rule."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from tests.support.conversation import Conversation
from tests.support.rule_provider import ACCOUNT, RuleProvider
from tests.support.samples import padded_json
from thinwire.cli.main import main
from thinwire.features.live.sender import BUDGET_USD
from thinwire.pipeline.options import Rule
from thinwire.store.config.verdicts import load_findings

KEY = "sk-ant-api03-dummy"
MODEL = ("127.0.0.1", "claude-opus-5-5")
NO_KEYS = dict.fromkeys(
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY")
)


@pytest.fixture
def doctor(aiohttp_server):
    async def run(*quirks, flags=("--yes", "--json"), env=None):
        provider = RuleProvider(*quirks)
        server = await aiohttp_server(provider.application())
        words = ["doctor", "--live", "--upstream", f"http://127.0.0.1:{server.port}", *flags]
        keys = NO_KEYS | ({"ANTHROPIC_API_KEY": KEY} if env is None else env)
        result = await asyncio.to_thread(CliRunner().invoke, main, words, env=keys)
        assert isinstance(result.exception, SystemExit | None), result.exception
        result.provider = provider
        return result

    return run


def unconfirmed(result):
    rules = json.loads(result.stdout)["rules"]
    assert [each["rule"] for each in rules] == list(Rule) and all(e["evidence"] for e in rules)
    return {each["rule"]: each["status"] for each in rules if each["status"] != "confirmed"}


CACHED = [
    Rule.REWRITTEN_HISTORY,
    Rule.ADDED_MARKS,
    Rule.LENGTHENED_MARKS,
    Rule.SPLIT_TEXT,
    Rule.REFRESH,
]
READINGS = {
    "as documented": ([], ""),
    "misses once": ([], ""),
    "refuses forms": ([Rule.REWRITTEN_HISTORY], "refuted"),
    "misses forms": ([Rule.REWRITTEN_HISTORY], "refuted"),
    "drops after forms": ([Rule.REWRITTEN_HISTORY], "refuted"),
    "refuses marks in system": ([Rule.ADDED_MARKS, Rule.SPLIT_TEXT], "refuted"),
    "separates parts": ([Rule.SPLIT_TEXT], "refuted"),
    "refuses 1h": ([Rule.LENGTHENED_MARKS], "refuted"),
    "ignores 1h": ([Rule.LENGTHENED_MARKS], "refuted"),
    "refuses a refresh": ([Rule.REFRESH], "refuted"),
    "misses a refresh": ([Rule.REFRESH], "refuted"),
    "needs all reasoning": ([Rule.FRESH_START], "refuted"),
    "never thinks": ([Rule.REWRITTEN_HISTORY, Rule.FRESH_START], "not checked"),
    "no cache": (CACHED, "not checked"),
    "down": (list(Rule), "not checked"),
    "dries up": (list(Rule), "not checked"),
}


@pytest.mark.parametrize("quirk", READINGS)
async def test_the_verdict_follows_the_provider(doctor, home, quirk):
    rules, status = READINGS[quirk]
    result = await doctor(quirk)
    assert unconfirmed(result) == dict.fromkeys(rules, status)
    assert result.exit_code == (status == "refuted" or rules == list(Rule))
    found = load_findings(home).get(MODEL)
    assert (found.refuted if found else set()) == (set(rules) if status == "refuted" else set())
    assert not [word for word in (KEY, ACCOUNT, "127.0.0.1") if word in result.stdout]
    assert json.loads(result.stdout)["cost_usd"] < BUDGET_USD / 2


@pytest.mark.parametrize(
    ("quirk", "refuted"),
    [
        ("", []),
        ("drops after forms", ["rewritten_history"]),
        ("needs all reasoning", ["fresh_start"]),
    ],
)
async def test_openai(doctor, quirk, refuted):
    result = await doctor(quirk, env={"OPENAI_API_KEY": "dummy"})
    others = dict.fromkeys(CACHED[1:], "not checked")
    assert unconfirmed(result) == others | dict.fromkeys(refuted, "refuted")


@pytest.mark.parametrize(
    "env", [{}, {"ANTHROPIC_API_KEY": "sk-ant-oat01-x"}, {"CLAUDE_CODE_OAUTH_TOKEN": "x"}]
)
async def test_without_an_api_key_nothing_is_sent(doctor, env):
    result = await doctor(env=env)
    assert unconfirmed(result) == dict.fromkeys(Rule, "not checked")
    assert result.provider.requests == []


async def test_it_states_the_cost_and_spends_nothing_unasked(doctor):
    result = await doctor(flags=())
    assert result.exit_code == 2 and result.provider.requests == []
    assert "$0.75 at most" in result.stderr and "--yes" in result.stderr


async def test_a_dear_model_stops_at_the_limit(doctor, home):
    home.config_folder.mkdir()
    home.config.write_text("[models.claude-opus-5-5]\ninput = 25\noutput = 200\n")
    result = await doctor()
    assert 0 < json.loads(result.stdout)["cost_usd"] <= BUDGET_USD
    assert set(unconfirmed(result).values()) == {"not checked"}


async def test_a_refuted_rule_stays_off_for_that_model_until_it_is_confirmed(doctor, start_gateway):
    async def outcomes():
        gateway = await start_gateway()
        models = ("claude-opus-5-5", "claude-sonnet-5-5")
        talks = (Conversation(model=m, prompt=m + gateway.url) for m in models)
        sent = (
            talk.run("curl", padded_json(), call_id=talk.history[0]["content"]) for talk in talks
        )
        return [(await gateway.send(talk)).outcome for talk in sent]

    result = await doctor("misses forms", flags=["--yes"])
    assert "Now off for this host and model: folds, cuts and pruning." in result.stdout
    await doctor("down")
    assert await outcomes() == ["verbatim", "optimized"]
    await doctor()
    assert await outcomes() == ["optimized", "optimized"]


async def test_a_damaged_file_of_verdicts_is_named_before_anything_is_spent(doctor, home):
    home.config_folder.mkdir()
    (home.config_folder / "live-checks.json").write_text("{")
    result = await doctor()
    assert result.exit_code == 2 and "live-checks.json" in result.stderr
    assert result.provider.requests == []


def test_verdicts_on_a_rule_that_is_no_longer_checked_still_open(home):
    about = {"evidence": "", "checked_on": "2026-12-01"}
    keep = {"rule": "keep", "status": "confirmed", "keep": {"short_results": False}} | about
    rules = {"keep": keep, "refresh": {"rule": "refresh", "status": "refuted"} | about}
    home.config_folder.mkdir()
    (home.config_folder / "live-checks.json").write_text(json.dumps({"host": {"model": rules}}))
    assert load_findings(home)["host", "model"].refuted == {Rule.REFRESH}
