"""The real Claude Code and Codex solve a bundled task, by a script, in two arms."""

import json

import pytest
import tomlkit

from tests.support.desk import Desk, write
from tests.support.namespace import private_network
from tests.support.scripted_model import ScriptedModel, marker_path
from tests.support.socket_model import SocketModel
from thinwire.features.trial.tasks import EXAMPLE, EXAMPLE_COMMANDS

pytestmark = pytest.mark.slow

FIX = (
    "python3 -c \"import pathlib; p = pathlib.Path('depot/manifest.py');"
    " p.write_text(p.read_text().replace('unit ==', 'unit.lower() =='))\""
)
MODELS = {"claude": ScriptedModel, "codex": SocketModel}
SHELLS = {
    "claude": lambda line: ("Bash", {"command": line}),
    "codex": lambda line: ("exec_command", {"cmd": line}),
}


@pytest.mark.parametrize("client", SHELLS)
async def test_a_trial_runs_the_client(client, tmp_path):
    example = tomlkit.parse(EXAMPLE.read_text()).unwrap()
    example |= {key: str(EXAMPLE.parent / example[key]) for key in ("folder", "check_files")}
    example["tasks"] = [task for task in example["tasks"] if task["name"] == "long-log"]
    tasks, shell = write(tmp_path / "tasks.toml", tomlkit.dumps(example)), SHELLS[client]

    def recall(result):
        path = marker_path(result) if "Shortened" in result else "README.md"
        return ("Read", {"file_path": path}) if client == "claude" else shell(f"cat '{path}'")

    async with private_network() as network:
        desk = Desk.at(tmp_path, network)
        desk.env["PATH"] += ":" + desk.install(client).removesuffix(f"/{client}")
        write(desk.home / ".codex/config.toml", "[features]\nplugins = false\n")
        model = await network.serve(MODELS[client](shell("python3 nightly.py"), recall, shell(FIX)))
        run = await desk.thinwire(
            "trial", tasks, "--command", EXAMPLE_COMMANDS[client], "--arm", "max+terse",
            "--runs", "1", "--upstream", model.url, "--yes", "--json",
        )  # fmt: skip

    runs = run.json()["runs"]
    assert {run["arm"]: (run["solved"], run["turns"], run["recalls"]) for run in runs} == {
        "direct": (True, 4, 0),
        "max+terse": (True, 4, 1),
    }
    assert all(run["cost_usd"] > 0 for run in runs)
    bodies = model.messages if client == "codex" else [turn.body for turn in model.turns]
    texts = [json.dumps(json.loads(body)) for body in bodies]
    half = len(texts) // 2
    for run, of_run in zip(runs, (texts[:half], texts[half:]), strict=True):
        log = next(text for text in of_run if "grams=4930000" in text)
        assert ("parcel 100 " in log) is (run["arm"] == "direct")
        assert ("Answer tersely" in of_run[0] + of_run[1]) is (run["arm"] != "direct")


async def test_a_sub_agents_requests_are_in_the_bill(tmp_path):
    task = {"name": "t", "prompt": "Look around.", "folder": "empty", "check": "true"}
    write(tmp_path / "empty/README.md", "")
    tasks = write(tmp_path / "tasks.toml", tomlkit.dumps({"tasks": [task]}))
    helper = {"description": "Look", "prompt": "List the files.", "subagent_type": "Explore"}

    async with private_network() as network:
        desk = Desk.at(tmp_path, network)
        desk.env["PATH"] += ":" + desk.install("claude").removesuffix("/claude")
        model = await network.serve(ScriptedModel(("Agent", helper)))
        done = await desk.thinwire(
            "trial", tasks, "--command", EXAMPLE_COMMANDS["claude"], "--arm", "direct",
            "--runs", "1", "--upstream", model.url, "--yes", "--json",
        )  # fmt: skip

    (run,) = done.json()["runs"]
    assert any("x-claude-code-agent-id" in turn.headers for turn in model.turns)
    assert (run["turns"], run["prompt_tokens"]) == (len(model.turns), 1000 * len(model.turns))
