"""Build an agent's conversation turn by turn, in any dialect."""

import copy
import json

DIALECTS = ("anthropic", "openai-responses", "openai-chat")
_PATHS = dict(zip(DIALECTS, ("/v1/messages", "/v1/responses", "/v1/chat/completions"), strict=True))
_MODELS = dict(zip(DIALECTS, ("claude-opus-5-5", "gpt-6.2-sol", "gpt-6.2-sol"), strict=True))
_SCHEMA = {"type": "object", "properties": {}}


class Conversation:
    def __init__(self, dialect="anthropic", prompt="Fix the build.", mark=None, **fields):
        """`mark` is the client's own cache lifetime, "5m" or "1h"."""
        self.dialect = dialect
        self.path = _PATHS[dialect]
        self.key = "input" if dialect == "openai-responses" else "messages"
        self.mark = mark
        self.history = [{"role": "user", "content": prompt}]
        self.fields = {"model": _MODELS[dialect], "tools": self.tools("Bash", "Read", "Edit")}
        self.fields |= ({"max_tokens": 100} if dialect == "anthropic" else {}) | fields
        self._calls = 0

    def tools(self, *names):
        if self.dialect == "anthropic":
            return [{"name": name, "input_schema": _SCHEMA} for name in names]
        tools = [{"name": name, "parameters": _SCHEMA} for name in names]
        if self.dialect == "openai-chat":
            return [{"type": "function", "function": tool} for tool in tools]
        return [{"type": "function"} | tool for tool in tools]

    def run(self, command, output, **options):
        return self.call("Bash", {"command": command}, output, **options)

    def read(self, path, output, **options):
        return self.call("Read", {"file_path": path}, output, **options)

    def call(self, name, arguments, output, call_id=None, thinking=False):
        self._calls += 1
        call_id = call_id or f"call_{self._calls}"
        function = {"name": name, "arguments": json.dumps(arguments)}
        if self.dialect == "anthropic":
            thought = [{"type": "thinking", "thinking": "Hm.", "signature": call_id}] * thinking
            use = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
            result = {"type": "tool_result", "tool_use_id": call_id, "content": output}
            self.history += [
                {"role": "assistant", "content": [*thought, use]},
                {"role": "user", "content": [result]},
            ]
        elif self.dialect == "openai-responses":
            self.history += [
                *[{"type": "reasoning", "encrypted_content": call_id, "summary": []}] * thinking,
                {"type": "function_call", "call_id": call_id} | function,
                {"type": "function_call_output", "call_id": call_id, "output": output},
            ]
        else:
            calls = [{"id": call_id, "type": "function", "function": function}]
            self.history += [
                {"role": "assistant", "content": None, "tool_calls": calls},
                {"role": "tool", "tool_call_id": call_id, "content": output},
            ]
        return self

    def chat(self, answer="Done.", words="Go on."):
        self.history += [
            {"role": "assistant", "content": answer},
            {"role": "user", "content": words},
        ]
        return self

    def fork(self):
        return copy.deepcopy(self)

    def request(self):
        history = copy.deepcopy(self.history)
        if self.mark:
            last = history[-1]
            if isinstance(last["content"], str):
                last["content"] = [{"type": "text", "text": last["content"]}]
            lifetime = {"ttl": "1h"} if self.mark == "1h" else {}
            last["content"][-1]["cache_control"] = {"type": "ephemeral"} | lifetime
        return self.fields | {self.key: history}

    def body(self):
        return json.dumps(self.request()).encode()


def results_in(body):
    """The text of each tool result in a request of any dialect, in order."""
    request = json.loads(body)
    found = []
    for entry in request.get("messages") or request["input"]:
        if entry.get("role") == "tool" or "output" in entry:
            found.append(entry.get("output", entry.get("content")))
        elif isinstance(entry.get("content"), list):
            found += [b["content"] for b in entry["content"] if b["type"] == "tool_result"]
    return [c if isinstance(c, str) else "\n".join(b.get("text", "") for b in c) for c in found]
