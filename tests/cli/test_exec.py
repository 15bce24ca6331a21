import asyncio
import os
import pty
import signal
import socket
import subprocess
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import web

from tests.support.child import CHAT, MESSAGES, named, poster, python
from tests.support.desk import every_upstream, write
from tests.support.gateway import THINWIRE, require, thinwire
from tests.support.provider import ANSWER
from tests.support.user import user_home  # noqa: F401 - used by every test
from thinwire.cli.wording import money

pytestmark = pytest.mark.slow

SDKS = """
import anthropic, openai
from google import genai
hello = [{"role": "user", "content": "Hello."}]
reply = anthropic.Anthropic().messages.create(model="claude-opus-5-5", max_tokens=9, messages=hello)
print(reply.content[0].text)
reply = openai.OpenAI().chat.completions.create(model="gpt-6.2-sol", messages=hello)
print(reply.choices[0].message.content)
with genai.Client() as client:
    client.models.generate_content(model="gemini-flash-latest", contents="Hello.")
"""
COUNTS_SIGNALS = """
import os, signal, sys, time
seen = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: seen.append(number))
print("ready", os.isatty(0), flush=True)
while not seen:
    time.sleep(0.02)
time.sleep(0.5)
sys.exit(10 * len(seen) + seen[0])
"""
TAKES_TERMINAL = """
import fcntl, os, signal, sys, termios
signal.signal(signal.SIGTSTP, signal.SIG_DFL)
os.dup2(0, 2)
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture
def run(provider):
    async def run(*command, flags=(), **options):
        return await thinwire("exec", "--upstream", provider.url, *flags, "--", *command, **options)

    return run


@asynccontextmanager
async def started(provider, *command, before=(), stdin=subprocess.DEVNULL):
    """Yields the process and the child's first line."""
    process = await asyncio.create_subprocess_exec(
        *before, *THINWIRE, "exec", "--upstream", provider.url, "--", *command,
        stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True,
    )  # fmt: skip
    try:
        async with asyncio.timeout(120):
            yield process, (await process.stdout.readline()).decode().strip()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.communicate()


async def test_official_sdks_get_in_despite_a_token_a_proxy_and_a_public_host(run, provider, home):
    write(home.config, 'token = "configured"\nhost = "0.0.0.0"\n[users]\nzoe = "hers"')
    keys = {f"{name}_API_KEY": "dummy" for name in ("ANTHROPIC", "OPENAI", "GEMINI")}
    proxy = {"http_proxy": provider.url, "no_proxy": "", "NO_PROXY": ""}

    done = await run(*python(SDKS), env=keys | proxy)

    assert done.stdout.split() == [ANSWER, ANSWER], done.stderr
    assert [r.raw_path for r in provider.requests] == [
        "/v1/messages",
        "/v1/chat/completions",
        "/v1/models/gemini-flash-latest:generateContent",
    ]
    stats = (await thinwire("stats", "--json")).json()
    assert f"thinwire: 3 requests, cost {money(stats['cost_usd'])}" in done.stderr
    assert "`thinwire traces`" in done.stderr
    assert all(line.startswith("thinwire: ") for line in done.stderr.splitlines())


async def test_another_local_program_does_not_get_in(run, provider):
    code = (
        "import os, urllib.request as r; r.urlopen(os.environ['OPENAI_BASE_URL'].split('/t/')[0])"
    )

    done = await run(*python(code))

    assert "HTTP Error 401" in done.stderr
    assert provider.requests == []


async def test_a_base_url_becomes_the_upstream_for_its_provider_alone(provider):
    env = every_upstream(f"{provider.url}/usual") | {"OPENAI_BASE_URL": f"{provider.url}/v1/own"}

    done = await thinwire("exec", *poster(MESSAGES, CHAT), env=env)

    paths = [request.raw_path for request in provider.requests]
    assert paths == ["/usual/v1/messages", "/v1/own/chat/completions"]
    assert "2 requests" in done.stderr


async def test_input_output_and_status_are_the_childs_and_notes_come_once(run):
    echo = python("import sys; print(sys.stdin.read(), sys.argv[1:]); sys.exit(7)", "--mode", "--")

    first, second = await run(*echo, stdin=b"in"), await run(*python("pass"))

    assert (first.status, first.stdout) == (7, "in ['--mode', '--']\n")
    assert "terms" not in first.stderr  # it used no subscription
    assert "Resume a conversation through thinwire" in first.stderr
    assert "no request came through. Likely cause: this program failed (status 7)" in first.stderr
    (line,) = second.stderr.splitlines()
    assert "no request came through" in line
    assert "sets a base URL in its own code" in line


async def test_the_first_run_of_claude_names_what_is_lost_and_why_nothing_came(run, tmp_path):
    done = await run(named("claude", tmp_path))

    assert "Remote Control" in done.stderr
    assert "Likely cause: Claude Code was given no prompt" in done.stderr


async def test_failed_requests_are_named_and_have_no_cost(run, provider):
    async def refuse(_):
        return web.json_response({}, status=401)

    provider.handler = refuse
    done = await run(*poster(MESSAGES))

    assert "1 request, cost unknown" in done.stderr
    assert "the provider answered 401 (1 time)" in done.stderr


async def test_several_run_at_once_on_one_home_and_each_counts_its_own(run, provider, tmp_path):
    async def answer_together(_):
        await together.wait()
        return web.json_response({})

    together, provider.handler = asyncio.Barrier(3), answer_together
    env = {"THINWIRE_HOME": str(tmp_path / "Zoë's home")}

    runs = await asyncio.gather(*(run(*poster(MESSAGES), env=env) for _ in range(3)))

    assert all("thinwire: 1 request," in done.stderr for done in runs)
    assert len((await thinwire("traces", "--json", env=env)).json()) == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_reaches_the_child(provider, number):
    async with started(provider, *python(COUNTS_SIGNALS)) as (process, _):
        await asyncio.sleep(0.2)
        process.send_signal(number)
        assert await process.wait() == 10 + number


async def test_the_child_has_the_terminal_and_gets_ctrl_c_once(provider):
    keyboard, terminal = pty.openpty()
    options = {"before": python(TAKES_TERMINAL), "stdin": terminal}
    async with started(provider, *python(COUNTS_SIGNALS), **options) as (process, line):
        assert line == "ready True"
        os.write(keyboard, b"\x03")
        assert await process.wait() == 10 + signal.SIGINT
    os.close(keyboard)
    os.close(terminal)


async def test_a_child_that_suspends_itself_gives_the_shell_back(provider):
    keyboard, terminal = pty.openpty()
    shell = (require("bash"), "-mc", '"$@"; echo "shell $?"; fg >&2', "bash")
    options = {"before": python(TAKES_TERMINAL, *shell), "stdin": terminal}
    async with started(provider, "sh", "-c", "kill -TSTP $$; exit 5", **options) as (process, line):
        assert line == f"shell {128 + signal.SIGTSTP}"
        assert await process.wait() == 5
    os.close(keyboard)
    os.close(terminal)


async def test_a_teams_token_is_on_no_command_line(start_gateway, tmp_path):
    team = await start_gateway(users={"zoe": "her-token"})
    env = {"THINWIRE_URL": team.url, "THINWIRE_TOKEN": "her-token"}

    done = await thinwire("exec", named("codex", tmp_path, 'echo "$@"'), env=env)

    assert team.url in done.stdout
    assert "her-token" not in done.stdout


async def test_death_by_a_signal_is_reported_as_a_shell_does(run):
    assert (await run("sh", "-c", "kill -9 $$")).status == 137


async def test_kill_9_leaves_no_settings_and_a_later_run_sweeps_up(run, provider, home, tmp_path):
    claude = named("claude", tmp_path, "echo ready; sleep 120")
    async with started(provider, claude, "-p") as (killed, _):
        os.killpg(killed.pid, signal.SIGKILL)
    (abandoned,) = (home.state / "runs").iterdir()
    assert (abandoned / "settings.json").stat().st_mode & 0o077 == 0
    assert list((tmp_path / "user").iterdir()) == []
    write(home.state / "runs/mine_too/notes.txt", "Not thinwire's.")

    async with started(provider, claude, "-p"):
        folders = set((home.state / "runs").iterdir())
        for folder in folders:
            os.utime(folder, (0, 0))
        await run("true")
        assert set((home.state / "runs").iterdir()) == folders - {abandoned} != set()


def assert_one_line(done, *words):
    (line,) = done.stderr.splitlines()
    assert (done.status, done.stdout) == (2, "")
    assert all(word in line for word in words), line


async def test_a_command_that_cannot_run(run, tmp_path):
    garbled = write(tmp_path / "garbled", "\0")
    assert_one_line(await run("no-such-client"), "command not found", "no-such-client")
    assert_one_line(await run(garbled), "not an executable file")
    assert_one_line(await run(), "name the command")


async def test_a_busy_port(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert_one_line(await run("true", flags=("--port", port)), port, "in use")
        assert (await run("true", env={"THINWIRE_PORT": port})).status == 0  # that one is serve's


async def test_a_base_url_with_a_password_is_refused_without_being_shown(provider):
    env = every_upstream(provider.url) | {"OPENAI_BASE_URL": "http://me:hunter2@127.0.0.1/v1"}

    done = await thinwire("exec", "true", env=env)

    assert_one_line(done, "the variable OPENAI_BASE_URL")
    assert "hunter2" not in done.stderr


async def test_a_dry_run_names_each_source_and_starts_nothing(run, home, provider, tmp_path):
    write(home.config, "keep_warm = true")
    claude = named("claude", tmp_path, f"touch {tmp_path}/ran")
    words = (claude, "--settings", '{"env": {"ANTHROPIC_API_KEY": "secret"}}', "-p", "Hello.")

    env = {"THINWIRE_MODE": "max"}
    plan = (await run(*words, flags=("--dry-run", "--json"), env=env)).json()
    text = (await run(*words, flags=("--dry-run",), env=env)).stdout

    sources = {name: setting["source"] for name, setting in plan["settings"].items()}
    assert [sources[name] for name in ("upstream", "mode", "keep_warm", "holdout")] == [
        "the flag --upstream", "the variable THINWIRE_MODE", str(home.config), "default",
    ]  # fmt: skip
    assert [route["upstream"] for route in plan["routes"]] == [provider.url]
    assert plan["command"][-2:] == ["-p", "Hello."]
    assert "ANTHROPIC_BASE_URL  http://127.0.0.1:PORT" in text
    assert "secret" not in text
    assert not (tmp_path / "ran").exists()
    assert list(home.state.iterdir()) == [home.config]


async def test_a_teams_gateway_is_used_and_checked_first(start_gateway, provider, tmp_path):
    team = await start_gateway(users={"zoe": "hers"})
    env = {"THINWIRE_URL": team.url, "THINWIRE_TOKEN": "hers", "THINWIRE_HOME": str(tmp_path / "z")}
    own = {"OPENAI_BASE_URL": f"{provider.url}/own"}

    done = await thinwire("exec", *poster(MESSAGES, CHAT), env=env | own)

    await team.gateway.settled()
    assert [r.raw_path for r in provider.requests] == ["/v1/messages", "/own/chat/completions"]
    assert team.log.getvalue().count('"request"') == 1
    assert "OPENAI_BASE_URL, names an upstream of your own" in done.stderr
    assert not (tmp_path / "z" / "ledger.db").exists()
    assert_one_line(await thinwire("exec", "true", env=env | {"THINWIRE_TOKEN": "x"}), "denied")
    assert_one_line(await thinwire("exec", "--mode", "max", "true", env=env), "--mode", "team")
