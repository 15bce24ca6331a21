"""Each real client runs a bulky build through `exec`, follows the marker, and is not asked."""

import json
import re
import shlex
import subprocess

import pytest

from tests.support.desk import LOG, write
from tests.support.gateway import THINWIRE
from tests.support.scripted_model import FINAL, marker_path

pytestmark = pytest.mark.slow

BUILD = {"command": "./build"}
# None of these arguments allows a read outside the project.
RUNS = {
    "claude": (
        ["-p", "Build it.", "--allowedTools", "Bash(./build)"],
        ("Bash", BUILD),
        lambda path: ("Read", {"file_path": path}),
    ),
    "codex": (
        ["exec", "--disable", "plugins", "Build it."],
        ("exec_command", {"cmd": "./build"}),
        lambda path: ("exec_command", {"cmd": f"cat {shlex.quote(path)}"}),
    ),
    "opencode": (
        ["run", "-m", "anthropic/claude-sonnet-4-6", "Build it."],
        ("bash", BUILD | {"description": "Build"}),
        lambda path: ("read", {"filePath": path}),
    ),
}


def missing_lines(result):
    return [line for line in LOG.splitlines() if line not in result]


@pytest.mark.parametrize("client", RUNS)
async def test_the_client_reads_withheld_text_back(desk, client):
    arguments, build, read = RUNS[client]
    model = await desk.model(build, lambda result: read(marker_path(result)))

    run = await desk.exec(model, desk.install(client), *arguments)

    assert (run.status, run.stdout.strip()) == (0, FINAL), run.stderr
    shortened, recalled = model.results
    assert len(missing_lines(shortened)) > 100
    assert missing_lines(recalled) == []
    assert re.search(r"thinwire: \d requests, cost \$", run.stderr)


async def test_nothing_is_withheld_from_gemini_which_has_no_way_back(desk):
    model = await desk.model(("run_shell_command", BUILD))

    run = await desk.exec(model, desk.install("gemini"), "Build it.", "-m", "flash", "--yolo")

    assert run.stdout.strip() == FINAL, run.stderr
    assert missing_lines(model.results[0]) == []


async def test_claude_may_only_read_and_only_this_projects_folder(desk):
    other = write(desk.home / ".local/state/thinwire/recall/other/0123456789ab.txt", "Not yours.")
    arguments, build, read = RUNS["claude"]
    model = await desk.model(
        build,
        lambda result: ("Write", {"file_path": f"{marker_path(result)}.new", "content": "x"}),
        read(str(other)),
    )

    await desk.exec(model, desk.install("claude"), *arguments)

    shortened, written, foreign = model.results
    assert marker_path(shortened).startswith(str(other.parents[1]))
    assert "permission" in written
    assert not list(other.parents[1].glob("*/*.new"))
    assert "permission" in foreign
    assert "Not yours." not in foreign


@pytest.mark.parametrize("client", ["claude", "codex"])
async def test_with_a_teams_gateway_recall_goes_through_mcp(desk, tmp_path, client):
    def recall(result):
        found = re.search(r"call (\S+) with id (\w+)", result)
        return (found[1], {"id": found[2]}) if found else None

    arguments, build, _ = RUNS[client]
    program, model = desk.install(client), await desk.model(build, recall)
    write(tmp_path / "team/config.toml", '[users]\nzoe = "zoes-token"')
    # Neither the server's code nor its gateway may come from the repository.
    write(desk.project / "thinwire/__init__.py", "raise SystemExit('shadowed')")
    write(desk.project / ".claude/settings.json", {"env": {"THINWIRE_URL": model.url}})
    serve = (*THINWIRE, "serve", "--port", "0", "--upstream", model.url)
    env = desk.env | {"THINWIRE_HOME": str(tmp_path / "team")}
    async with desk.network.started(serve, env=env, stderr=subprocess.PIPE) as gateway:
        url = json.loads(await gateway.stderr.readline())["url"]
        team = {"THINWIRE_URL": url, "THINWIRE_TOKEN": "zoes-token"}
        run = await desk.thinwire("exec", "--", program, *arguments, env=team)

    assert run.status == 0, run.stderr
    assert b"mcp__thinwire" in model.turns[0].body
    shortened, recalled = model.results
    assert len(missing_lines(shortened)) > 100
    assert missing_lines(recalled) == [], recalled[:300]
    assert re.search(r"thinwire: \d requests, cost \$", run.stderr)
    assert not any("zoes-token" in f"{r.raw_path} {r.raw_headers}" for r in model.requests)
