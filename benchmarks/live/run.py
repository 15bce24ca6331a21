"""Run a small agent through `thinwire trial`, against llama.cpp's server: run.py MODEL.gguf.

It fails unless the server's own counts show fewer prompt tokens and an intact prefix cache.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

TASKS = Path(__file__).with_name("tasks.toml")
# A local model has no bill. These prices are made up, in the proportions of a hosted model's.
CONFIG = "[models.small]\ninput = 1\ncache_read = 0.1\noutput = 5\n"


@contextmanager
def model_server(program: str, model: Path, threads: int, log: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --jinja -c 8192 --parallel 1 --threads {threads}"
    with log.open("wb") as file:
        server = subprocess.Popen(
            [program, "-m", model, *options.split()], stdout=file, stderr=file
        )
    try:
        while not _is_ready(url := f"http://127.0.0.1:{port}"):
            if server.poll() is not None:
                sys.exit(f"{program} did not start:\n{log.read_text(errors='replace')[-2000:]}")
            time.sleep(0.5)
        yield url
    finally:
        server.terminate()
        server.wait()


def _is_ready(url: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"{url}/health", timeout=5):
        return True
    return False


def run_trial(url: str, home: Path) -> dict:
    (home / "config.toml").write_text(CONFIG)
    env = {name: value for name, value in os.environ.items() if not name.startswith("THINWIRE_")}
    command = [sys.executable, "-m", "thinwire.cli", "trial", TASKS, "--upstream", url, "--yes"]
    if subprocess.run(command, env=env | {"THINWIRE_HOME": str(home)}).returncode:
        sys.exit("The trial did not finish.")
    (report,) = home.glob("trials/*/report.json")
    return json.loads(report.read_bytes())


def judge(report: dict) -> bool:
    """By what the agent printed from the server's replies, and not by thinwire's traces."""
    prompts, is_intact = {}, True
    print("\nThe server's own counts:")
    for arm in (arm["name"] for arm in report["arms"]):
        runs = [_counts(report, run) for run in report["runs"] if run["arm"] == arm]
        prompts[arm] = sum(turn["prompt"] for turns in runs for turn in turns)
        kept = [b["cached"] >= a["prompt"] for turns in runs for a, b in pairwise(turns)]
        is_intact &= bool(kept) and all(kept)
        print(
            f"{arm}: {prompts[arm]:,} prompt tokens; {sum(kept)} of {len(kept)} later turns"
            " found the whole previous prompt in the cache"
        )
    return is_intact and prompts["balanced"] < prompts["direct"]


def _counts(report: dict, run: dict) -> list[dict]:
    output = Path(report["folder"], f"{run['number']:04}", "output.log").read_text()
    if run["exit_status"] != 0:
        sys.exit(f"The agent failed:\n{output}")
    return [json.loads(line) for line in output.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--server", default="llama-server")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    if not shutil.which(options.server):
        sys.exit(f"{options.server} was not found. Install llama.cpp; see docs/trial.md.")
    home = Path(tempfile.mkdtemp(prefix="trial-", dir=options.model.parent)).resolve()
    with model_server(options.server, options.model, options.threads, home / "server.log") as url:
        report = run_trial(url, home)
    if not judge(report):
        sys.exit("The prompts did not shrink, or the cache was broken.")


if __name__ == "__main__":
    main()
