"""The conversations that `record.py` plays to the release. The tests read only what it stored."""

import copy
import hashlib
import json

COLD = 3 * 86_400
UNBOUND = "claude-opus-4-6"  # its reasoning is not bound to the history, so markers can prune it
RECALL = "mcp__thinwire__recall"
# Each dialect's path, the key of its history, and a model.
DIALECTS = {
    "anthropic": ("/v1/messages", "messages", "claude-opus-5-5"),
    "openai-responses": ("/v1/responses", "input", "gpt-6.2-sol"),
    "openai-chat": ("/v1/chat/completions", "messages", "gpt-6.2-sol"),
    "gemini": ("/v1beta/models/gemini-2.5-pro:generateContent", "contents", None),
    "ollama": ("/api/chat", "messages", "house-model"),
    "bedrock-invoke": ("/model/anthropic.claude-opus-5-5/invoke", "messages", None),
    "bedrock-converse": ("/model/anthropic.claude-opus-5-5/converse", "messages", None),
}


class Conversation:
    """A client's history. `ids` is `unique`, `numbered`, `reused` or `none`."""

    def __init__(self, name, dialect="anthropic", ids="unique", user="", mark=True, **fields):
        self.name, self.dialect, self.ids, self.user = name, dialect, ids, user
        self.path, self.key, model = DIALECTS[dialect]
        self.speaks = "anthropic" if dialect == "bedrock-invoke" else dialect
        self.mark = mark and self.speaks == "anthropic"
        self.tools = fields.pop("tools", ("Bash", "Read", "Edit", RECALL))
        self.fields = ({"model": model} if model else {}) | fields
        self.history, self.calls, self.now, self.cached = [], 0, 1_000_000, 0
        self.cleared = None  # what the provider reports once it has been asked to clear results
        self._say("user", f"Look after the greenhouse: {name}.")

    def branch(self, name):
        other = copy.deepcopy(self)
        other.name = name
        return other

    def chat(self, words="Go on."):
        self._say("assistant", "That part is done.")
        self._say("user", words)
        return self

    def call(self, tool, arguments, *texts, reasons=False):
        self.calls += 1
        unique = "call_" + hashlib.sha256(f"{self.name}{self.calls}".encode()).hexdigest()[:24]
        ids = {"unique": unique, "numbered": f"call_{self.calls}", "reused": "call_0", "none": ""}
        if reasons:
            reasoning = {"type": "reasoning", "summary": [], "encrypted_content": unique}
            self.history.append(reasoning)
        self.history += _PAIRS[self.speaks](ids[self.ids], tool, arguments, texts)
        return self

    def request(self, pause=10):
        """With the reply that the mock is to give, from a cache that has kept what it could."""
        self.now += pause
        history = copy.deepcopy(self.history)
        if self.mark:
            history[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
        body = self.fields | self._tools() | {self.key: history}
        tokens = len(json.dumps(body)) // 4
        read, self.cached = min(tokens, self.cached) * (pause < 300), tokens
        reply = _usage(self.speaks, read, tokens - read)
        if self.cleared:
            edit = {"type": "clear_tool_uses_20250919", "cleared_tool_uses": self.cleared}
            reply["context_management"] = {"applied_edits": [edit]}
        headers = {
            "authorization": "Bearer " + hashlib.sha256(str(self.history[0]).encode()).hexdigest(),
            "x-replay-seconds": str(self.now),
            "x-mock-reply": json.dumps(reply),
        }
        return {"path": self.path, "headers": headers, "body": body, "user": self.user}

    def _say(self, role, text):
        match self.speaks:
            case "anthropic":
                entry = {"role": role, "content": _blocks([text])}
            case "gemini":
                entry = {"role": role.replace("assistant", "model"), "parts": [{"text": text}]}
            case "bedrock-converse":
                entry = {"role": role, "content": [{"text": text}]}
            case _:
                entry = {"role": role, "content": text}
        self.history.append(entry)

    def _tools(self):
        named = [{"name": name, "description": f"The tool {name}."} for name in self.tools]
        match self.speaks:
            case "anthropic":
                return {"tools": [tool | {"input_schema": {"type": "object"}} for tool in named]}
            case "openai-responses":
                return {"tools": [tool | {"type": "function"} for tool in named]}
            case "gemini":
                return {"tools": [{"functionDeclarations": named}]}
            case "bedrock-converse":
                return {"toolConfig": {"tools": [{"toolSpec": tool} for tool in named]}}
            case _:
                return {"tools": [{"type": "function", "function": tool} for tool in named]}


def _blocks(texts, kind="text"):
    return [{"type": kind, "text": text} for text in texts]


def _content(texts, kind="text"):
    return texts[0] if len(texts) == 1 else _blocks(texts, kind)


def _anthropic(call_id, tool, arguments, texts):
    call = {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
    result = {"type": "tool_result", "tool_use_id": call_id, "content": _content(texts)}
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]


def _responses(call_id, tool, arguments, texts):
    call = {"type": "function_call", "name": tool, "arguments": json.dumps(arguments)}
    result = {"type": "function_call_output", "output": _content(texts, "input_text")}
    return [call | {"call_id": call_id}, result | {"call_id": call_id}]


def _chat(call_id, tool, arguments, texts):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": call_id, "type": "function", "function": function}
    result = {"role": "tool", "tool_call_id": call_id, "content": _content(texts)}
    return [{"role": "assistant", "content": None, "tool_calls": [call]}, result]


def _ollama(_, tool, arguments, texts):
    call = {"function": {"name": tool, "arguments": arguments}}
    result = {"role": "tool", "tool_name": tool, "content": "\n".join(texts)}
    return [{"role": "assistant", "content": "", "tool_calls": [call]}, result]


def _gemini(call_id, tool, arguments, texts):
    named = {"name": tool} | ({"id": call_id} if call_id else {})
    response = dict(zip(("output", "stderr"), texts, strict=False))
    return [
        {"role": "model", "parts": [{"functionCall": named | {"args": arguments}}]},
        {"role": "user", "parts": [{"functionResponse": named | {"response": response}}]},
    ]


def _converse(call_id, tool, arguments, texts):
    call = {"toolUse": {"toolUseId": call_id, "name": tool, "input": arguments}}
    result = {"toolResult": {"toolUseId": call_id, "content": [{"text": t} for t in texts]}}
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]


_PAIRS = {
    "anthropic": _anthropic,
    "openai-responses": _responses,
    "openai-chat": _chat,
    "ollama": _ollama,
    "gemini": _gemini,
    "bedrock-converse": _converse,
}


def _usage(dialect, read, fresh):
    match dialect:
        case "anthropic":
            cache = {"cache_read_input_tokens": read, "cache_creation_input_tokens": fresh}
            return {"usage": {"input_tokens": 3, "output_tokens": 20} | cache}
        case "bedrock-converse":
            return {"usage": {"inputTokens": read + fresh, "outputTokens": 20}}
        case "ollama":
            return {"prompt_eval_count": read + fresh, "eval_count": 20}
        case "gemini":
            counts = {"promptTokenCount": read + fresh, "cachedContentTokenCount": read}
            return {"usageMetadata": counts | {"candidatesTokenCount": 20}}
    prompt, output = ("input", "output") if "responses" in dialect else ("prompt", "completion")
    counts = {f"{prompt}_tokens": read + fresh, f"{output}_tokens": 20}
    return {"usage": counts | {f"{prompt}_tokens_details": {"cached_tokens": read}}}


def source(name, functions=12, changed=()):
    return "".join(
        f"def {name}_{n}(bed):\n"
        f"    litres = bed.area * {n + 100 * (n in changed)} + bed.shade\n"
        f"    bed.record('{name}', litres, bed.sensor, bed.valve)\n"
        f"    return bed.water(litres, bed.valve, bed.timer)\n\n"
        for n in range(functions)
    )


def log(name, lines=260):
    steps = [f"{n * 7919 % 1009} watered {name}_{n}.bed in {n % 97} ms" for n in range(lines)]
    steps[lines // 2] = f"error: the valve of {name} is stuck"
    return "\n".join([*steps, "Tests: 41 passed, 1 failed"])


def rows(name, count=6):
    beds = [{"id": n, "crop": f"{name} {n}", "litres": n + 0.5} for n in range(count)]
    return json.dumps({"beds": beds}, indent=2)


def read(name, text=None):
    return "Read", {"file_path": f"/srv/greenhouse/{name}.py"}, text or source(name)


def shell(command, *texts):
    return "Bash", {"command": command}, *texts


def _numbered(text):
    return "\n".join(f"{n:>6}→{line}" for n, line in enumerate(text.split("\n"), 1))


def _tests(verdict):
    return f"The valve, the timer and the moisture sensor were each checked twice.\n{verdict}\n" * 2


_VALVE = "/srv/greenhouse/controllers/irrigation/valve.py"
_WRAPPED = {"output": "".join(f'bed "{n}" is\t"dry"\n' for n in range(12)), "exit_code": 0}
FOLDS = [
    shell("./probe", json.dumps(_WRAPPED)),
    shell("./status", "".join(f"\x1b[32mok\x1b[0m bed {n}\n" for n in range(8))),
    shell("./beds", rows("basil")),
    read("timer", _numbered(source("timer", 4))),
    shell("./listen", "waiting for the moisture sensor\n" * 12 + "done"),
    shell("grep -rn litres .", "\n".join(f"{_VALVE}:{n}:litres += {n}" for n in range(1, 9))),
    ("Edit", {"file_path": _VALVE}, f"The file {_VALVE} has been updated successfully."),
    shell("pytest -v", "\n".join(f"tests/test_irrigation.py::bed_{n} PASSED" for n in range(12))),
]
REFERENCES = [
    shell("make test", _tests("The valve does not close.")),
    shell("make test", _tests("All is well.")),
    shell("make test", _tests("The valve does not close.")),
    read("pump"),
    shell("true", "ok"),
    read("pump", source("pump", changed=[3]) + source("hose")),
    shell("true", "ok again"),
    read("pump", source("pump", changed=[3]) + source("hose", changed=[8])),
]
CUTS = [
    shell("./water --all", log("north")),
    shell("./beds --all", rows("fennel", 260)),
    shell("ls -R", "\n".join(f"photos/{n % 3}/{n * 7919 % 10007}_{n}.jpg" for n in range(500))),
]


def _several(name):
    """A result of two texts, a repeat, and a cut."""
    twice = shell("./beds", rows(name), rows(f"young {name}"))
    return [twice, read(name), shell("true", "ok"), read(name), shell("./water", log(name))]


def _reads(name, count=6):
    return [read(f"{name}{n}", source(f"{name}{n}", 16)) for n in range(count)]


def in_balanced(play):
    """`play(conversation, *steps)` sends it, then each step. `play.keep` marks one to go on."""
    for dialect in DIALECTS:
        shows = ["json", "cut"] + ["content_hash"] * (dialect != "ollama")
        play.keep(play(Conversation(dialect, dialect), *_several("mint")), *shows)
    for dialect, ids in (("gemini", "none"), ("openai-chat", "numbered"), ("anthropic", "reused")):
        conversation = Conversation(f"{dialect}, ids {ids}", dialect, ids)
        play.keep(play(conversation, *REFERENCES[:3], *_several("sage")), "2nd-last", "cut")
    folds = "unwrap terminal json line_numbers repeated_lines paths echo line_prefixes"
    play.keep(play(Conversation("folds"), *FOLDS), *folds.split())
    play.keep(play(Conversation("references"), *REFERENCES), "2nd-last", "unchanged]", "chained")
    play.keep(play(Conversation("cuts"), *CUTS), "lines are omitted", "items omitted")
    play.keep(play(Conversation("a named user", user="alice"), *_several("dill")), "cut")

    pruned = play(Conversation("pruned by markers", model=UNBOUND), *_reads("bean"))
    play.keep(play(pruned.chat(), read("late"), pause=COLD), "Old output removed")
    cleared = play(Conversation("cleared by the provider"), FOLDS[6], *_reads("leek"))
    cleared.cleared = 5
    play.keep(play(cleared.chat(), read("late"), pause=COLD), "clear_tool_uses")

    added = Conversation("added marks", mark=False, system=source("rules", 30))
    play.keep(play(added, *_reads("kale", 3)), "cache_control")
    longer = play(Conversation("lengthened marks", tools=["Read"]), *_reads("okra", 3))
    for _ in range(2):
        play(longer.chat(), pause=1200)
    play.keep(play(longer.chat()), '"1h"')

    for dialect, ids in (("anthropic", "unique"), ("gemini", "none")):
        trunk = play(Conversation(f"{dialect}, trunk", dialect, ids), *_several("rue")[:2])
        fork, rewind = trunk.branch(f"{dialect}, fork"), trunk.branch(f"{dialect}, rewind")
        play.keep(rewind, "json")  # it goes back to here only after the store was written
        play.keep(play(trunk, shell("true", "ok"), read("rue")), "content_hash")
        play.keep(play(fork.chat("Try the other bed."), shell("./water", log("rue"))), "cut")
        rewind.now = fork.now = trunk.now = max(trunk.now, fork.now)
    trimmed = play(Conversation("trimmed"), read("fig"), *_several("yew")[:3], read("fig"))
    del trimmed.history[1:3]
    play.keep(play(trimmed.chat()), "json", "fallback")


def in_max(play):
    pairs = play(Conversation("pruned in whole pairs", "openai-responses"))
    for n, step in enumerate(_reads("pea", 9)):
        play(pairs.call(*step, reasons=n % 4 == 0))
    play.keep(play(pairs.chat(), read("late"), pause=COLD), "prune")
    play.keep(play(Conversation("a skeleton"), read("mist", source("mist", 70))), "skeleton")
    by_file = Conversation("recall by file", tools=["Bash"])
    play.keep(play(by_file, shell("./water", log("south"))), "/recall/shared/")


def in_observe(play):
    play.keep(play(Conversation("observed"), *_several("hop")), "observed")


def held_out(play):
    play.keep(play(Conversation("held out"), *_several("oat")), "holdout")
