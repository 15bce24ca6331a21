"""Write logs for `replay`, and read them back."""

import json
from datetime import UTC, date, datetime
from pathlib import Path

from thinwire.corpus.assumptions import RECALL_FOLDER, Assumptions
from thinwire.corpus.importers import read_log
from thinwire.corpus.importers.lines import LogFile
from thinwire.corpus.logs import find_logs
from thinwire.corpus.recordings import read_recordings
from thinwire.corpus.replay import replay
from thinwire.corpus.report import report_of
from thinwire.pipeline.options import Options
from thinwire.stages.contract import Mode

SAMPLES = Path(__file__).parents[1] / "corpus" / "samples"


def write_lines(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(json.dumps(value) + "\n" for value in values).encode())
    return path


def read(path):
    """Its recordings, and how often each reason for skipping came up."""
    source = LogFile(path, path.name)
    recordings = list(read_log(source))
    return recordings, {reason: skipped.count for reason, skipped in source.skipped.items()}


def histories(recording):
    found = [[]]
    for turn in recording.turns:
        found.append([*found[-1][: turn.kept], *map(json.loads, turn.added)])
    return found[1:]


def transcript(conversation, times=None, usages=None, **more):
    """With a request before each of the model's turns, and one at the end."""
    history = conversation.history
    starts = [
        n
        for n, entry in enumerate(history)
        if entry.get("role") == "assistant" or entry.get("type") == "function_call"
    ]
    turns = [
        {"upto": upto, "at": times and times[n], "usage": usages and usages[n]}
        for n, upto in enumerate([*starts, len(history)])
    ]
    return {
        "dialect": conversation.dialect,
        "request": conversation.request(),
        "turns": turns,
    } | more


def claude_log(usages, name="s", start=1_772_359_200, pause=10, message="msg_{n}", **fields):
    """A session of Claude Code in which the user speaks before each reply."""
    entries = []
    for n, usage in enumerate(usages):
        ask = {"role": "user", "content": f"Do {name} {n}."}
        reply = {"id": message.format(n=n), "model": "claude-opus-5-5", "usage": usage}
        reply["content"] = [{"type": "text", "text": f"Done with {name} {n}."}]
        for kind, said in (("user", ask), ("assistant", reply)):
            entry = {"type": kind, "uuid": f"{name}{len(entries)}", "message": said}
            entry["parentUuid"] = entries[-1]["uuid"] if entries else None
            entry["timestamp"] = datetime.fromtimestamp(start + n * pause, UTC).isoformat()
            entries.append(entry | fields)
    return entries


def cached(turns, size=20_000, step=100, output=500):
    """The usage of so many turns, each of which reads all that the one before it sent."""
    return [
        {
            "cache_read_input_tokens": size + (n - 1) * step if n else 0,
            "cache_creation_input_tokens": step if n else size,
            "output_tokens": output,
        }
        for n in range(turns)
    ]


def replayed(*paths, mode=Mode.BALANCED, keep_warm=False, since=None, memory=None, **assumed):
    options = Options(mode, recall_folder=RECALL_FOLDER, keep_warm=keep_warm)
    with read_recordings(find_logs(paths), since=since, memory=memory) as recordings:
        (bills,) = replay(recordings, [Assumptions(date(2026, 12, 25), options, **assumed)])
    return report_of(bills, options)
