"""Time `stats --logs` on generated logs, beside ccusage.

    python benchmarks/logs.py [--megabytes 1000] [--ccusage PATH]

Three quarters are Claude Code's logs and the rest Codex's, of the last four weeks. A request takes
about 12 kB: 5 to 6 kB of new text, as in real conversations, with its tool's result logged twice,
and the entries' own fields. Before the second run one session gains a request, and before the third
nothing changes.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

Entries = Iterator[dict[str, Any]]

CODE = "".join(f'{n}\tdef step_{n}(x):\n\t    return call("é", x + {n})\n' for n in range(2000))


def new_id(chance: random.Random) -> str:
    return str(uuid.UUID(int=chance.getrandbits(128)))


def stamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def text(chance: random.Random, mean: int) -> str:
    return CODE[: int(chance.expovariate(1 / mean)) + 20]


def claude(chance: random.Random, session: str, at: float, turns: int) -> Entries:
    """A reply has a line for each block, and a result is logged twice."""
    shared = {"isSidechain": False, "cwd": "/home/me/shop", "sessionId": session}
    shared |= {"version": "2.1.358", "gitBranch": "main", "userType": "external"}
    model, read = chance.choice(["claude-opus-4-6", "claude-sonnet-4-6"]), 0
    for turn in range(turns):
        result, written = text(chance, 3500), chance.randrange(100, 1000) + 20_000 * (not turn)
        shared["timestamp"] = stamp(at + 10 * turn)
        message = {"role": "user", "content": [{"type": "tool_result", "content": result}]}
        entry = {"type": "user", "uuid": new_id(chance), "message": message}
        yield entry | {"toolUseResult": {"stdout": result}} | shared
        split = {"ephemeral_1h_input_tokens": written, "ephemeral_5m_input_tokens": 0}
        usage = {"input_tokens": 3, "cache_creation_input_tokens": written, "cache_creation": split}
        usage |= {"cache_read_input_tokens": read, "output_tokens": chance.randrange(20, 900)}
        usage |= {"service_tier": "standard", "speed": "standard", "iterations": []}
        reply = {"id": f"msg_{new_id(chance)}", "role": "assistant", "model": model, "usage": usage}
        for kind in ("thinking", "tool_use"):
            content = [{"type": kind, kind: text(chance, 700)}]
            entry = {"type": "assistant", "uuid": new_id(chance), "requestId": f"req_{reply['id']}"}
            yield entry | {"message": reply | {"content": content}} | shared
        read += written


def codex(chance: random.Random, session: str, at: float, turns: int) -> Entries:
    def entry(of: str, **payload: object) -> dict[str, Any]:
        return {"timestamp": stamp(at), "type": of, "payload": payload}

    yield entry("session_meta", id=session, cwd="/home/me/shop", source="cli")
    yield entry("turn_context", model="gpt-5.4")
    total, read = dict[str, int](), 0
    for _ in range(turns):
        at, prompt, output = at + 10, read + chance.randrange(100, 1500), chance.randrange(20, 900)
        last = {"input_tokens": prompt, "cached_input_tokens": read, "output_tokens": output}
        last |= {"reasoning_output_tokens": 0, "total_tokens": prompt + output}
        total, read = {name: total.get(name, 0) + count for name, count in last.items()}, prompt
        yield entry("response_item", type="reasoning", encrypted_content=text(chance, 1500))
        yield entry("response_item", type="function_call", arguments=text(chance, 400))
        yield entry(
            "response_item", type="function_call_output", output=(result := text(chance, 4000))
        )
        yield entry("event_msg", type="item_completed", item={"output": result})
        info = {"total_token_usage": total, "last_token_usage": last}
        yield entry("event_msg", type="token_count", info=info, rate_limits=None)


def append(path: Path, entries: Entries) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(entry, separators=(",", ":"), ensure_ascii=False) for entry in entries)
    with path.open("ab") as file:
        return file.write("".join(f"{line}\n" for line in lines).encode())


def generate(home: Path, size: int) -> None:
    chance, written, count = random.Random(1), 0, 0
    while written < size:
        session, at = new_id(chance), time.time() - 86_400 * chance.uniform(1, 28)
        if (count := count + 1) % 4:
            path, client = home / f".claude/projects/shop{count % 7}/{session}.jsonl", claude
        else:
            day = datetime.fromtimestamp(at, UTC)
            path, client = home / f".codex/sessions/{day:%Y/%m/%d}/rollout-{session}.jsonl", codex
        written += append(path, client(chance, session, at, chance.randrange(10, 300)))


def peak_memory(pid: int) -> int:
    """Of a process and its workers together, until it ends. Pages that they share count twice."""
    process, peak = psutil.Process(pid), 0
    while process.status() != psutil.STATUS_ZOMBIE:
        with suppress(psutil.NoSuchProcess):
            family = (process, *process.children())
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.02)
    return peak


def measure(name: str, command: list[str], home: Path) -> None:
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "THINWIRE_HOME": str(home / "thinwire")}
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        with subprocess.Popen(command, env=env, stdout=output) as process:
            peak = peak_memory(process.pid)
            _, status, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"{name} failed")
        output.seek(0)
        report = json.load(output)
    cost = report["cost_usd"] if "cost_usd" in report else report["totals"]["totalCost"]
    cpu, megabytes = used.ru_utime + used.ru_stime, peak / 2**20
    print(f"{name:18} {seconds:6.2f} s, {cpu:6.2f} s of CPU, {megabytes:4.0f} MB, ${cost:,.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--ccusage", help="its executable; run it without a network")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the logs in")
    options = parser.parse_args()
    ours = [sys.executable, "-m", "thinwire.cli", "stats", "--logs", "--by", "day", "--json"]
    with tempfile.TemporaryDirectory() as folder:
        generate(home := options.keep or Path(folder), options.megabytes * 10**6)
        for run in ("first", "second", "third"):
            measure(f"thinwire, {run}", ours, home)
            if options.ccusage:
                measure(f"ccusage, {run}", [options.ccusage, "daily", "--offline", "--json"], home)
            if run == "first":
                log = min(home.glob(".claude/projects/*/*.jsonl"))
                append(log, claude(random.Random(run), log.stem, time.time(), 1))


if __name__ == "__main__":
    main()
