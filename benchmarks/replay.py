"""How the time and memory of `thinwire replay` grow with its input. Linux and macOS only.

python benchmarks/replay.py [FOLDER OF TRANSCRIPTS] [--copies 1 10] [--tune]

CPU is that of all the processes, start-up included. "Times" sets it against the least that any
replay must do: to read the files and count the tokens of their text, once, with all loaded.
With --tune it measures `thinwire tune`, which plays each conversation at least twice.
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
from thinwire.pipeline.tokens import encoding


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


def texts_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def floor(folder):
    """The CPU seconds of reading and tokenising one copy."""
    encode, start = encoding().encode_ordinary, time.process_time()
    for path in folder.glob("000-*"):
        for text in texts_in(json.loads(gzip.decompress(path.read_bytes()))):
            encode(text)
    return time.process_time() - start


def measure(folder, words):
    command = [sys.executable, "-P", "-m", "thinwire.cli", *words, str(folder), "--json"]
    environment = os.environ | {"THINWIRE_HOME": str(folder / ".home")}
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
    result = json.load(process.stdout)
    result.pop("made_at", None)
    used = os.wait4(process.pid, 0)[2]
    peak_mb = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return result, time.perf_counter() - start, used.ru_utime + used.ru_stime, peak_mb


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=BUNDLED / CONVERSATIONS)
    parser.add_argument("--copies", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    words = ["tune", "--no-clients"] if options.tune else ["replay"]
    transcripts = sorted(options.folder.rglob("*.json*"))
    print("copies   turns  seconds     CPU   times  CPU of a second run  MB in the largest process")
    for copies in options.copies:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_copies(transcripts, folder, copies)
            before = floor(folder)
            result, seconds, cpu, peak_mb = measure(folder, words)
            times = cpu / (copies * (before + floor(folder)) / 2)
            again, _, cpu_again, _ = measure(folder, words)
        if again != result:
            sys.exit("the second run gave other figures")
        turns = result["requests" if options.tune else "turns"]
        print(
            f"{copies:6} {turns:7} {seconds:8.1f} {cpu:7.1f} {times:7.1f}"
            f" {cpu_again:20.1f} {peak_mb:26.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
