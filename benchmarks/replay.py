"""How the time and memory of `thinwire replay` grow with its input. Linux and macOS only.

python benchmarks/replay.py [FOLDER OF TRANSCRIPTS] [--copies 1 10]
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from thinwire.corpus.manifest import BUNDLED, CONVERSATIONS
from thinwire.pipeline.dialects import dialect_named


def write_copies(transcripts, folder, copies):
    """Each copy has its own ids and opening words, or it would be taken for a retry."""
    for number, path in enumerate(transcripts):
        data = path.read_bytes()
        text = (gzip.decompress(data) if path.suffix == ".gz" else data).decode()
        for copy in range(copies):
            transcript = json.loads(text)
            history = transcript["request"][dialect_named(transcript["dialect"]).history_key]
            words = f"Copy {copy}."
            content = {"parts": [{"text": words}]} if "parts" in history[0] else {"content": words}
            history.insert(0, {"role": "user"} | content)
            for turn in transcript["turns"]:
                turn["upto"] += 1
            renamed = json.dumps(transcript)
            for key in ("id", "call_id", "tool_use_id", "tool_call_id"):
                renamed = renamed.replace(f'"{key}": "', f'"{key}": "{copy}')
            (folder / f"{copy:03}-{number:04}.json.gz").write_bytes(
                gzip.compress(renamed.encode(), 1)
            )


def measure(folder):
    command = [sys.executable, "-P", "-m", "thinwire.cli", "replay", str(folder), "--json"]
    environment = os.environ | {"THINWIRE_HOME": str(folder / ".home")}
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
    turns = json.load(process.stdout)["turns"]
    used = os.wait4(process.pid, 0)[2]
    peak_mb = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return turns, time.perf_counter() - start, used.ru_utime + used.ru_stime, peak_mb


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=BUNDLED / CONVERSATIONS)
    parser.add_argument("--copies", nargs="+", type=int, default=[1, 10])
    options = parser.parse_args()
    transcripts = sorted(options.folder.rglob("*.json*"))
    print("copies   turns  seconds  CPU seconds  MB in the largest process")
    for copies in options.copies:
        with tempfile.TemporaryDirectory() as folder:
            write_copies(transcripts, Path(folder), copies)
            turns, seconds, cpu, peak_mb = measure(Path(folder))
        print(f"{copies:6} {turns:7} {seconds:8.1f} {cpu:12.1f} {peak_mb:26.0f}", flush=True)


if __name__ == "__main__":
    main()
