import re

from tests.support.gateway import thinwire


async def test_the_demo_saves_and_keeps_its_traces_apart(home):
    result = (await thinwire("demo", "--json")).json()

    assert result["simulated"] is True
    assert result["bill_saved"] > 0
    assert result["warnings"] == {}
    saved = {row["name"]: row["bill_saved"] for row in result["rows"]}
    assert saved["long system prompt"] > 50
    assert saved["the time comes first"] <= 0
    assert (await thinwire("traces", "--json")).json() == []
    stats = (await thinwire("stats", "--json", env={"THINWIRE_HOME": result["home"]})).json()
    assert stats["requests"] == result["turns"]
    assert round(stats["cost_usd"], 6) == result["cost_usd"]


async def test_a_second_demo_starts_afresh_and_ignores_the_users_upstream(home, provider):
    (home.state / "demo").mkdir(parents=True)
    (home.state / "demo" / "ledger.db").write_text("left by an earlier run")
    (home.state / "demo" / "notes.txt").write_text("the user's own")

    shown = await thinwire("demo", env={"THINWIRE_UPSTREAM": provider.url})

    assert shown.status == 0, shown.stderr
    assert "Simulated bill" in shown.stdout
    assert not provider.requests
    assert (home.state / "demo" / "notes.txt").exists()
    trace = re.search(r"trace (\w+) --diff", shown.stdout)[1]
    diff = await thinwire("trace", trace, "--diff", env={"THINWIRE_HOME": str(home.state / "demo")})
    assert diff.status == 0
    assert "@@" in diff.stdout
