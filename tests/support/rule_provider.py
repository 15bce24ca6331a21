"""A provider that follows one reading of each rule: a prompt cache, bound reasoning, clearing.

It shares no code with thinwire. `quirks` names the ways in which it departs from the documents.
"""

import hashlib
import json
from itertools import accumulate

from aiohttp import web

from tests.support.provider import Provider, event_stream

ACCOUNT = "org-of-the-user"


class Invalid(Exception):
    pass


def _plain(block):
    return json.dumps({k: v for k, v in block.items() if k != "cache_control"}, sort_keys=True)


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _signature(blocks):
    prefix = [_plain(b) for b in blocks if b.get("type") not in ("thinking", "reasoning")]
    return hashlib.sha256("".join(prefix).encode()).hexdigest()


class RuleProvider(Provider):
    def __init__(self, *quirks):
        super().__init__()
        self.quirks, self.handler = set(quirks), self._answer
        self._cached, self._lengths = set(), {}

    async def _answer(self, request):
        body = self.last.json()
        if "down" in self.quirks or ("dries up" in self.quirks and len(self.requests) > 2):
            status = 529 if "down" in self.quirks else 400
            return web.json_response({"error": {"message": ACCOUNT}}, status=status)
        try:
            reply = self._responses(body) if "input" in body else self._messages(body)
        except Invalid as error:
            return web.json_response({"error": {"message": f"{error} {ACCOUNT}"}}, status=400)
        if not body.get("stream"):
            return web.json_response(reply)
        events = [{"type": "message_start", "message": reply}, {"type": "message_stop"}]
        return web.Response(body=event_stream(events), content_type="text/event-stream")

    def _messages(self, body):
        blocks = [*body["tools"], *_blocks(body["system"])]
        preamble = len(blocks)
        blocks += [block for m in body["messages"] for block in _blocks(m["content"])]
        dropped = self._drop_blocks(body, blocks) | self._bind(blocks, "thinking", "signature")
        marks = {n: b["cache_control"] for n, b in enumerate(blocks) if "cache_control" in b}
        is_long = any(mark.get("ttl") == "1h" for mark in marks.values())
        self._refuse("refuses marks in system", any(n < preamble for n in marks))
        self._refuse("refuses 1h", is_long)
        if is_refresh := body["max_tokens"] == 0:
            if body.get("stream"):
                raise Invalid("stream")
            self._refuse("refuses a refresh", True)
        read, written, total = self._cache(blocks, marks, is_refresh)
        long = written if is_long and "ignores 1h" not in self.quirks else 0
        thought = {"type": "thinking", "thinking": "", "signature": _signature(blocks)}
        content = [thought] * self._thinks(body, "thinking") + [{"type": "text", "text": "42"}]
        usage = {
            "input_tokens": total - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "cache_creation": {"ephemeral_1h_input_tokens": long},
            "output_tokens": 0 if is_refresh else 200,
        }
        drops = [{"type": "thinking_dropped", "reason": "prefix_binding_mismatch"}] * dropped
        reply = {"type": "message", "content": content, "usage": usage}
        return reply | {"input_transformations": drops} | self._clear(body, blocks)

    def _responses(self, body):
        blocks = [*body["tools"], *body["input"]]
        dropped = self._bind(blocks, "reasoning", "encrypted_content")
        read, written, total = self._cache(blocks, {len(blocks) - 1: {}}, False)
        thought = {"type": "reasoning", "id": "rs_1", "encrypted_content": _signature(blocks)}
        said = {"type": "message", "id": "msg_1", "role": "assistant", "content": "42"}
        details = {"cached_tokens": read, "cache_write_tokens": written}
        drop = {"type": "reasoning", "action": "removed", "reason": "prefix_mismatch"}
        return {
            "object": "response",
            "output": [thought] * self._thinks(body, "reasoning") + [said],
            "usage": {"input_tokens": total, "input_tokens_details": details, "output_tokens": 200},
            "input_transformations": [drop] * dropped,
        }

    def _thinks(self, body, field):
        return field in body and "never thinks" not in self.quirks

    def _refuse(self, quirk, applies):
        if applies and quirk in self.quirks:
            raise Invalid(quirk)

    def _drop_blocks(self, body, blocks):
        """Takes out the first thinking block that fails and all later ones, if asked to."""
        binding = body.get("thinking", {}).get("block_binding")
        if binding and "thinking-binding-controls" not in self.last.headers.get(
            "anthropic-beta", ""
        ):
            raise Invalid("block_binding: extra inputs are not permitted")
        if binding != {"prefix_mismatch_behavior": "drop_block"}:
            return False
        thoughts = [n for n, block in enumerate(blocks) if block.get("type") == "thinking"]
        failing = [n for n in thoughts if blocks[n]["signature"] != _signature(blocks[:n])]
        for n in reversed(thoughts):
            if failing and n >= failing[0]:
                del blocks[n]
        return bool(failing)

    def _bind(self, blocks, kind, field):
        """Returns whether reasoning was dropped."""
        thoughts = [(n, b[field]) for n, b in enumerate(blocks) if b.get("type") == kind]
        if any(signature != _signature(blocks[:n]) for n, signature in thoughts):
            raise Invalid("bound to a different conversation")
        text = json.dumps(blocks)
        self._refuse("needs all reasoning", "Old output removed" in text)
        self._refuse("refuses forms", "one per line" in text)
        return bool(thoughts) and "one per line" in text and "drops after forms" in self.quirks

    def _cache(self, blocks, marks, is_refresh):
        plain = list(map(_plain, blocks))
        prefixes = ["".join(plain[: n + 1]) for n in range(max(marks, default=-1) + 1)]
        gap = 12 * ("separates parts" in self.quirks)
        sizes = (len(block.get("text") or _plain(block)) + gap for block in blocks)
        ends = [size // 3 for size in accumulate(sizes)]
        read = max((ends[n] for n, p in enumerate(prefixes) if p in self._cached), default=0)
        misses = {
            "no cache": True,
            "misses forms": "one per line" in "".join(plain),
            "misses a refresh": is_refresh,
            "misses once": len(self.requests) == 4,
        }
        read = 0 if any(misses.get(quirk) for quirk in self.quirks) else read
        self._cached |= {prefixes[n] for n in marks}
        written = ends[len(prefixes) - 1] - read if prefixes else 0
        return read, written, ends[-1]

    def _clear(self, body, blocks):
        edits = body.get("context_management", {}).get("edits", [])
        edit = next((e for e in edits if e["type"].startswith("clear_tool_uses")), None)
        if edit is None:
            return {}
        names = {b["id"]: b["name"] for b in blocks if b.get("type") == "tool_use"}
        shortest = 48 * ("skips short" in self.quirks)
        results = [b for b in blocks if b.get("type") == "tool_result"]
        tools = [names[b["tool_use_id"]] for b in results if len(b["content"]) >= shortest]
        if "skips excluded" in self.quirks:
            tools = [name for name in tools if name not in edit["exclude_tools"]]
        older = tools[: max(0, len(tools) - edit["keep"]["value"])]
        count = sum(name not in edit["exclude_tools"] for name in older)
        applied = {"type": edit["type"], "cleared_tool_uses": count}
        return {"context_management": {"applied_edits": [applied] * bool(count)}}
