"""Logs for `tune`: little text, and the usage of long conversations."""

from datetime import UTC, datetime

from tests.support.logs import write_lines

START = datetime(2026, 3, 2, 9, tzinfo=UTC).timestamp()
LONG = [*range(30_000, 270_001, 60_000), *range(271_000, 331_000, 1000)]
SHORT = [30_000, 31_000, 32_000]


def _stamp(at):
    return datetime.fromtimestamp(at, UTC).isoformat()


def claude_log(
    home, name, prompts, tool="Bash", lifetime="1h", pauses=None, start=START, answers=(), **more
):
    """`pauses` are seconds, by the number of the request that they come before.

    The replies whose numbers are in `answers` call nothing. `more` has the call's `input`, what to
    add to `usage` and to each `line`, and a `model`.
    """
    lines, at, read = [], start, 0
    content = f"Work on {name}."
    for n, prompt in enumerate(prompts):
        pause = (pauses or {}).get(n, 10)
        at += pause
        read = read if read <= prompt and pause < {"5m": 300, "1h": 3600}[lifetime] else 0
        usage = {
            "input_tokens": 0,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": prompt - read,
            "cache_creation": {f"ephemeral_{lifetime}_input_tokens": prompt - read},
            "output_tokens": 100,
        } | more.get("usage", {})
        call = {"type": "tool_use", "id": f"{name}{n}", "name": tool, "input": {"command": f"{n}"}}
        call["input"] |= more.get("input", {})
        said = {"type": "text", "text": f"Done {n}."} if n in answers else call
        reply = {"id": f"m{name}{n}", "content": [said], "usage": usage}
        reply["model"] = more.get("model", "claude-opus-5-5")
        shared = {"sessionId": name, "timestamp": _stamp(at)} | more.get("line", {})
        user = {"type": "user", "uuid": f"u{n}", "parentUuid": f"a{n - 1}" if n else None}
        model = {"type": "assistant", "uuid": f"a{n}", "parentUuid": f"u{n}", "message": reply}
        lines += [shared | user | {"message": {"content": content}}, shared | model]
        content = [{"type": "tool_result", "tool_use_id": call["id"], "content": f"done {n}"}]
        content, read = f"Go on {n}." if n in answers else content, prompt
    return write_lines(home / ".claude" / "projects" / "garden" / f"{name}.jsonl", lines)


def claude_logs(home, **more):
    """One conversation that earlier compaction pays on, and enough short ones."""
    claude_log(home, "long", LONG, **more)
    for n in range(4):
        claude_log(home, f"short{n}", SHORT, **more | {"start": START + (n + 1) * 86_400})


def codex_logs(home, source="exec", plan=None, model="gpt-5.5", long=None, tool="exec_command"):
    long = long or [20_000, 90_000, *range(160_000, 220_000, 1000)]
    for number, prompts in enumerate([long, *[SHORT] * 4]):
        entries = [
            ("session_meta", {"id": f"t{number}", "source": source}),
            ("turn_context", {"model": model}),
            ("response_item", {"type": "message", "role": "user", "content": f"Task {number}."}),
        ]
        for n, prompt in enumerate(prompts):
            call = {"call_id": f"c{number}-{n}", "name": tool, "arguments": "{}"}
            counts = {"input_tokens": prompt, "cached_input_tokens": prompts[n - 1] if n else 0}
            info = {"total_token_usage": n, "last_token_usage": counts | {"output_tokens": 100}}
            output = {"type": "function_call_output", "call_id": call["call_id"], "output": f"{n}"}
            entries += [
                ("response_item", {"type": "function_call"} | call),
                (
                    "event_msg",
                    {"type": "token_count", "info": info, "rate_limits": {"plan_type": plan}},
                ),
                ("response_item", output),
            ]
        lines = (
            {"timestamp": _stamp(START + number * 86_400 + n), "type": kind, "payload": payload}
            for n, (kind, payload) in enumerate(entries)
        )
        write_lines(home / ".codex" / "sessions" / f"rollout-t{number}.jsonl", lines)
