"""The made-up conversation that a check sends. It holds nothing of the user's."""

import json
import secrets

from ...pipeline.dialects.contract import as_objects
from ...pipeline.prices import Model
from ...pipeline.wire.spans import Json

MAX_OUTPUT = 1500
READ, LIST = "Read", "list_orders"
_TOKENS_PER_LINE = 6  # at least, by any tokenizer and by the planner's estimate
_PARAMETERS = {"type": "object", "properties": {"file_path": {"type": "string"}}}
_MARK = {"cache_control": {"type": "ephemeral"}}
_QUESTION = "Work out {0} * 37 - 59 * 23 with care, and answer with the number alone."


def stock_list(tokens: int) -> str:
    lines = range(tokens // _TOKENS_PER_LINE)
    return "\n".join(f"Shelf {100 + n} holds {n * 7 % 53} crates." for n in lines)


class Sample:
    """A history for Anthropic's Messages. Its opening is unique, so it starts with a cold cache."""

    def __init__(
        self, model: Model, is_marked: bool = True, thinks: bool = False, is_cacheable: bool = True
    ) -> None:
        self.tool_choice = "none"
        self.history: list[Json] = []
        self.fields: Json = {"model": model.name}
        self.is_marked = is_marked
        self.has_reasoning = False
        filler = stock_list(model.minimum_tokens) if is_cacheable else ""
        self.system = f"Check {secrets.token_hex(6)}.\n{filler}"
        self._thinks = thinks
        self.history.append({"role": "user", "content": "Look at the orders."})

    def with_orders(self) -> "Sample":
        """Adds a result that thinwire folds."""
        orders = [{"id": n, "item": f"crate of pears {n}", "paid": n % 3 > 0} for n in range(30)]
        return self.with_result(LIST, json.dumps(orders, indent=2))

    def with_result(self, tool: str, output: str) -> "Sample":
        number = len(self.history)
        arguments = {"file_path": f"stock_{number}.txt"} if tool == READ else {}
        self.history += self._call(f"call_{secrets.token_hex(12)}", tool, arguments, output)
        return self

    def with_question(self, after: Json | None = None) -> "Sample":
        """`after` is the provider's last reply. Without it, the model's turn is made up."""
        said = self._said(after) if after else []
        self.history += said or [{"role": "assistant", "content": "Noted."}]
        self.history.append({"role": "user", "content": _QUESTION.format(400 + len(self.history))})
        return self

    def body(self) -> bytes:
        return json.dumps(self._request() | self.fields).encode()

    def _request(self) -> Json:
        *earlier, last = self.history
        if self.is_marked and isinstance(last["content"], str):
            last = last | {"content": [{"type": "text", "text": last["content"]} | _MARK]}
        return {
            "max_tokens": MAX_OUTPUT,
            "system": self.system,
            "tools": [{"name": name, "input_schema": _PARAMETERS} for name in (READ, LIST)],
            "tool_choice": {"type": self.tool_choice},
            "messages": [*earlier, last],
        } | ({"thinking": {"type": "adaptive"}} if self._thinks else {})

    def _call(self, call_id: str, tool: str, arguments: Json, output: str) -> list[Json]:
        use = {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": output}
        return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]

    def _said(self, reply: Json) -> list[Json]:
        """A reply that was cut off in its reasoning can't be sent back."""
        content = as_objects(reply.get("content"))
        if not content or content[-1].get("type") != "text":
            return []
        self.has_reasoning |= any("thinking" in str(block.get("type")) for block in content)
        return [{"role": "assistant", "content": content}]


class ResponsesSample(Sample):
    """The same for OpenAI's Responses, of which the provider is asked to store nothing."""

    def _request(self) -> Json:
        tools = [{"type": "function", "name": n, "parameters": _PARAMETERS} for n in (READ, LIST)]
        reasons = {"reasoning": {"effort": "medium"}, "include": ["reasoning.encrypted_content"]}
        return {
            "max_output_tokens": MAX_OUTPUT,
            "store": False,
            "tools": tools,
            "tool_choice": self.tool_choice,
            "input": [{"role": "developer", "content": self.system}, *self.history],
        } | (reasons if self._thinks else {})

    def _call(self, call_id: str, tool: str, arguments: Json, output: str) -> list[Json]:
        call = {"name": tool, "arguments": json.dumps(arguments)}
        return [
            {"type": "function_call", "call_id": call_id} | call,
            {"type": "function_call_output", "call_id": call_id, "output": output},
        ]

    def _said(self, reply: Json) -> list[Json]:
        items = as_objects(reply.get("output"))
        if not items or items[-1].get("type") != "message":
            return []
        self.has_reasoning |= any(item.get("type") == "reasoning" for item in items)
        return [{key: value for key, value in item.items() if key != "id"} for item in items]
