"""Each real client shows that the budget is spent, and gives up. Its traces say who it was."""

import pytest

from tests.support.traces import store_traces, turn
from thinwire.pipeline.usage import Usage
from thinwire.store.config.home import Home
from thinwire.store.sqlite_traces import SqliteTraces

pytestmark = pytest.mark.slow

ARGUMENTS = {
    "claude": ["-p", "Build it."],
    "codex": ["exec", "--disable", "plugins", "Build it."],
    "gemini": ["Build it.", "-m", "flash"],
    "opencode": ["run", "-m", "anthropic/claude-sonnet-4-6", "--title", "Build", "Build it."],
}


@pytest.mark.parametrize("client", ARGUMENTS)
async def test_the_client_does_not_retry(desk, tmp_path, client):
    home, model = Home.at(tmp_path / "state"), await desk.model()
    store_traces(home, [turn(Usage(output=30_000_000))])
    # A client that looks for a status in an error's text must not find one in the sum.
    env = {"THINWIRE_HOME": str(home.state), "THINWIRE_BUDGET_USD_PER_DAY": "503"}
    env["TMPDIR"] = str(tmp_path)  # Gemini CLI leaves a report of the error there

    run = await desk.exec(model, desk.install(client), *ARGUMENTS[client], env=env)

    lines = (run.stdout + run.stderr).splitlines()
    its_own = [line for line in lines if not line.startswith("thinwire: ")]
    assert "the daily budget is spent" in "\n".join(its_own), run.stderr
    assert model.turns == []
    store = SqliteTraces(home.traces)
    refused = [trace for trace in store.latest(99) if trace.warnings]
    store.close()
    assert [(trace.client, trace.project) for trace in refused] == [(client, "project")]
    assert bool(refused[0].session) == (client != "gemini")
