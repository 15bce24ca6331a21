"""Write one abstract history in any dialect, and read its calls and results back."""

import json
from typing import NamedTuple

PATHS = {
    "anthropic": "/v1/messages",
    "bedrock-invoke": "/model/anthropic.claude-opus-4-6/invoke",
    "bedrock-converse": "/model/anthropic.claude-opus-4-6/converse",
    "openai-responses": "/v1/responses",
    "openai-chat": "/v1/chat/completions",
    "ollama": "/api/chat",
    "gemini": "/v1beta/models/gemini-3.8-flash:generateContent",
}
WITHOUT_IDS = ("gemini", "ollama", "openai-chat")
_TOOLS = ("Bash", "Read", "Write")


class Step(NamedTuple):
    tool: str
    arguments: dict
    output: str
    id: str = ""


class History:
    """Its items are a `Step`, or a role and words."""

    def __init__(self, dialect, items, system="You are a coding agent."):
        self.dialect, self.items, self.system = dialect, list(items), system
        self.path = PATHS[dialect]

    @property
    def steps(self):
        return [item for item in self.items if isinstance(item, Step)]

    def then(self, *items):
        return History(self.dialect, [*self.items, *items], self.system)

    def body(self):
        family = {"bedrock-invoke": "anthropic", "ollama": "openai-chat"}
        write = _WRITERS[family.get(self.dialect, self.dialect)]
        return json.dumps(write(self.items, self.system)).encode()


def outputs_in(body):
    """Each result's text, in order."""

    def find(value):
        if isinstance(value, list):
            return [text for item in value for text in find(item)]
        if not isinstance(value, dict):
            return []
        if value.get("type") == "tool_result" or value.get("role") == "tool":
            return [value["content"]]
        if "toolResult" in value:
            return [value["toolResult"]["content"][0]["text"]]
        return [value["output"]] if "output" in value else find(list(value.values()))

    return find(json.loads(body))


def _entries(items, step, words):
    return [e for item in items for e in (step(item) if isinstance(item, Step) else [words(*item)])]


def _plain(role, text):
    return {"role": role, "content": text}


def _anthropic(items, system):
    def step(s):
        use = {"type": "tool_use", "id": s.id, "name": s.tool, "input": s.arguments}
        result = {"type": "tool_result", "tool_use_id": s.id, "content": s.output}
        return _plain("assistant", [use]), _plain("user", [result])

    tools = [{"name": name} for name in _TOOLS]
    messages = _entries(items, step, _plain)
    return {"model": "claude-opus-4-6", "system": system, "tools": tools, "messages": messages}


def _converse(items, system):
    def step(s):
        use = {"toolUse": {"toolUseId": s.id, "name": s.tool, "input": s.arguments}}
        result = {"toolResult": {"toolUseId": s.id, "content": [{"text": s.output}]}}
        return _plain("assistant", [use]), _plain("user", [result])

    return {
        "system": [{"text": system}],
        "toolConfig": {"tools": [{"toolSpec": {"name": name}} for name in _TOOLS]},
        "messages": _entries(items, step, lambda role, text: _plain(role, [{"text": text}])),
    }


def _responses(items, system):
    def step(s):
        call = {"type": "function_call", "name": s.tool, "arguments": json.dumps(s.arguments)}
        result = {"type": "function_call_output", "output": s.output}
        return call | {"call_id": s.id}, result | {"call_id": s.id}

    tools = [{"type": "function", "name": name} for name in _TOOLS]
    entries = _entries(items, step, _plain)
    return {"model": "gpt-5.5", "instructions": system, "tools": tools, "input": entries}


def _chat(items, system):
    def step(s):
        call = {"function": {"name": s.tool, "arguments": json.dumps(s.arguments)}}
        asked = {"role": "assistant", "tool_calls": [call | ({"id": s.id} if s.id else {})]}
        return asked, _plain("tool", s.output) | ({"tool_call_id": s.id} if s.id else {})

    tools = [{"function": {"name": name}} for name in _TOOLS]
    messages = [_plain("system", system), *_entries(items, step, _plain)]
    return {"model": "gpt-5.5", "tools": tools, "messages": messages}


def _gemini(items, system):
    def step(s):
        named = {"name": s.tool} | ({"id": s.id} if s.id else {})
        call = {"functionCall": named | {"args": s.arguments}}
        result = {"functionResponse": named | {"response": {"output": s.output}}}
        return {"role": "model", "parts": [call]}, {"role": "user", "parts": [result]}

    def words(role, text):
        return {"role": "user" if role == "user" else "model", "parts": [{"text": text}]}

    return {
        "systemInstruction": {"parts": [{"text": system}]},
        "tools": [{"functionDeclarations": [{"name": name} for name in _TOOLS]}],
        "contents": _entries(items, step, words),
    }


_WRITERS = {
    "anthropic": _anthropic,
    "bedrock-converse": _converse,
    "openai-responses": _responses,
    "openai-chat": _chat,
    "gemini": _gemini,
}
