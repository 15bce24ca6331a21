"""Time what a user waits for: a launch through thinwire, and the status line.

    python benchmarks/launch.py [--runs 15] [--traces 100000] [--json]

Launches are given as multiples of a bare `import aiohttp.web`, which is run in turn with them.
Each figure is a median of wall times. It exits with 1 if a target is missed. Linux and macOS.
"""

import argparse
import asyncio
import json
import os
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from harness.processes import PROVIDER, exit_with, started
from traces import generated_traces

from thinwire.features.install.shells import Bash
from thinwire.store.config.home import Home
from thinwire.store.sqlite_traces import SqliteTraces

THINWIRE = (sys.executable, "-P", "-m", "thinwire.cli")
BARE = (sys.executable, "-c", "import aiohttp.web")
# Each figure's limit, where it has one.
TARGETS = {"exec_true": 2, "exec_wait": 1, "status_ms": 100, "status_line_ms": 100}
# Waits for the gateway's answer, so all of it has to load.
ASKS_GATEWAY = (
    'url=${ANTHROPIC_BASE_URL#http://127.0.0.1:}; exec 3<>"/dev/tcp/127.0.0.1/${url%%/*}";'
    r" printf 'GET /thinwire/health HTTP/1.0\r\n\r\n' >&3; head -n 1 <&3"
)


def timed(command, env, given=None):
    """Seconds until its first line of output, and until its end."""
    stdin = subprocess.DEVNULL if given is None else subprocess.PIPE
    streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    start = time.perf_counter()
    with subprocess.Popen(command, env=env, cwd=env["HOME"], **streams) as process:
        if given is not None:
            process.stdin.write(given)
            process.stdin.close()
        line = process.stdout.readline()
        first = time.perf_counter() - start
    assert process.returncode == 0 and b"no request" not in line, (command, line)
    return first, time.perf_counter() - start


def processor_seconds(command, env):
    """Unlike the wall time, it hardly depends on what else the machine is doing."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    timed(command, env)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2])


def medians(measures, runs):
    """They take turns, so that a busy spell slows them all. The first round fills the caches."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(runs + 1)]
    return {name: statistics.median(each[name] for each in rounds[1:]) for name in measures}


def launches(env, upstream, runs):
    (client := Path(env["HOME"], "claude")).write_text("#!/bin/sh\necho started\n")
    client.chmod(0o755)
    env = env | {"THINWIRE_UPSTREAM": upstream, "PATH": f"{env['HOME']}:{env['PATH']}"}
    run = (*THINWIRE, "exec", "--upstream", upstream, "--")
    installed = ("bash", "-c", Bash(env).functions(sys.executable) + "claude")
    seconds = medians(
        {
            "bare": lambda: timed(BARE, env)[1],
            "exec_true": lambda: timed((*run, "true"), env)[1],
            "exec_wait": lambda: timed((*run, "claude"), env)[0],
            "installed_wait": lambda: timed(installed, env)[0],
            "gateway_answers": lambda: timed((*run, "bash", "-c", ASKS_GATEWAY), env)[0],
        },
        runs,
    )
    bare = seconds.pop("bare")
    return {"bare_import_ms": 1000 * bare} | {name: s / bare for name, s in seconds.items()}


def statuses(env, total, runs):
    """Of the longest session, which has 2,000 turns."""
    asking = "from thinwire.store.config.home import Home; print(Home.find().state)"
    state = subprocess.check_output((sys.executable, "-c", asking), env=env, text=True).strip()
    (home := Home.at(Path(state))).create()
    store, traces = SqliteTraces(home.traces), islice(generated_traces(total), total)
    session = None
    while batch := list(islice(traces, 1000)):
        for trace in batch:
            trace.session = f"session-{trace.conversation}"
        store.add(batch)
        session = session or batch[0].session
    store.close()
    given = json.dumps({"session_id": session}).encode()
    named = (*THINWIRE, "status", "--session", session)
    # As `exec` gives it to Claude Code.
    line = ("sh", "-c", shlex.join((*THINWIRE, "status", "--traces", str(home.traces))))
    seconds = medians(
        {
            "bare_python_ms": lambda: timed((sys.executable, "-c", ""), env)[1],
            "status_ms": lambda: timed(named, env)[1],
            "status_cpu_ms": lambda: processor_seconds(named, env),
            "status_line_ms": lambda: timed(line, env, given)[1],
        },
        runs,
    )
    return {name: 1000 * value for name, value in seconds.items()}


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--traces", type=int, default=100_000)
    parser.add_argument("--json", action="store_true")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "LANG": "C.UTF-8"}
        async with started(PROVIDER) as provider:
            figures = await asyncio.to_thread(launches, env, provider.url, chosen.runs)
        figures |= statuses(env, chosen.traces, chosen.runs)
    missed = [name for name, limit in TARGETS.items() if figures[name] > limit]
    if chosen.json:
        print(json.dumps(figures | {"missed": missed}, indent=2))
        return not missed
    for name, value in figures.items():
        target = f"  at most {TARGETS[name]}" if name in TARGETS else ""
        print(f"{name:<16}{value:>8.2f}{target}{', MISSED' * (name in missed)}")
    return not missed


if __name__ == "__main__":
    exit_with(main())
