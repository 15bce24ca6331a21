"""The recall tool, in the shape that each SDK and framework takes."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from .features.recall import excerpt, page_of
from .store.errors import UserError

_NAME = "thinwire_recall"
_DESCRIPTION = "Get output that a marker says was omitted."
_ARGUMENTS = {
    "id": {"type": "string", "description": "The id in the marker."},
    "lines": {"type": "string", "description": "Only these lines, e.g. 10-40."},
    "pattern": {"type": "string", "description": "Only lines that match this regex."},
    "page": {"type": "integer", "description": "The page of a long text."},
}


class RecallHandler:
    """A tool that gets withheld text back. Declared, it lets `balanced` and `max` withhold."""

    name = _NAME

    def __init__(self, fetch: Callable[[str], str]) -> None:
        self._fetch = fetch

        # Tool runners and frameworks read the name, the types and the docstring.
        def thinwire_recall(id: str, lines: str = "", pattern: str = "", page: int = 1) -> str:
            """Get output that a marker says was omitted.

            Args:
                id: The id in the marker.
                lines: Only these lines, e.g. 10-40.
                pattern: Only lines that match this regex.
                page: The page of a long text.
            """
            return self.answer({"id": id, "lines": lines, "pattern": pattern, "page": page})

        self.function = thinwire_recall

    @property
    def anthropic(self) -> Any:
        """For the `tools` of `messages.create`."""
        return _definition("input_schema")

    @property
    def openai_chat(self) -> Any:
        """For the `tools` of `chat.completions.create`."""
        return {"type": "function", "function": _definition("parameters")}

    @property
    def openai_responses(self) -> Any:
        """For the `tools` of `responses.create`."""
        return {"type": "function", **_definition("parameters"), "strict": False}

    @property
    def google(self) -> Any:
        """For the `tools` of a `GenerateContentConfig`, where your own code answers calls."""
        return {"function_declarations": [_definition("parameters_json_schema")]}

    def answer(self, arguments: Mapping[str, Any] | str) -> str:
        """The result for a call's arguments, which may be JSON. A mistake is told to the model."""
        try:
            asked = json.loads(arguments) if isinstance(arguments, str) else arguments
            recall_id, page = str(asked["id"]), max(1, int(asked.get("page") or 1))
            lines, pattern = (str(asked.get(name) or "") for name in ("lines", "pattern"))
        except (KeyError, TypeError, ValueError, OverflowError):
            return "Error: give the marker's id as `id`, and a whole number as `page`."
        try:
            text = excerpt(self._fetch(recall_id), lines, pattern)
            return "No line matches." if pattern and not text else page_of(text, page)
        except UserError as error:
            return f"Error: {error}"


def _definition(schema_key: str) -> dict[str, Any]:
    properties = {name: dict(argument) for name, argument in _ARGUMENTS.items()}
    schema = {"type": "object", "properties": properties, "required": ["id"]}
    return {"name": _NAME, "description": _DESCRIPTION, schema_key: schema}
