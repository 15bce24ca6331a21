"""A simulated reply's body, in each dialect's words."""

from ...pipeline.usage import Reply, Usage
from ...pipeline.wire.spans import Json


def reply_body(dialect: str, model: str, reply: Reply) -> Json:
    return {"model": model} | _REPLIES[dialect](reply.usage or Usage(), reply)


def _anthropic(usage: Usage, reply: Reply) -> Json:
    counts = {
        "input_tokens": usage.input,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.cache_write - usage.cache_write_long,
            "ephemeral_1h_input_tokens": usage.cache_write_long,
        },
        "output_tokens": usage.output,
    }
    message: Json = {"type": "message", "role": "assistant", "content": [], "usage": counts}
    message["stop_reason"] = "tool_use" if reply.awaits_tool else "end_turn"
    if reply.results_cleared is not None:
        edit = {"type": "clear_tool_uses_20250919", "cleared_tool_uses": reply.results_cleared}
        message["context_management"] = {"applied_edits": [edit]}
    return message


def _openai_counts(usage: Usage, prompt: str, output: str) -> Json:
    details = {
        "cached_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "cache_write_tokens_details": {"ttl_12h_tokens": usage.cache_write_long},
    }
    return {prompt: usage.prompt, f"{prompt}_details": details, output: usage.output}


def _responses(usage: Usage, _: Reply) -> Json:
    counts = _openai_counts(usage, "input_tokens", "output_tokens")
    return {"object": "response", "output": [], "usage": counts}


def _chat(usage: Usage, _: Reply) -> Json:
    counts = _openai_counts(usage, "prompt_tokens", "completion_tokens")
    return {"object": "chat.completion", "choices": [], "usage": counts}


def _gemini(usage: Usage, _: Reply) -> Json:
    counts = {
        "promptTokenCount": usage.prompt,
        "cachedContentTokenCount": usage.cache_read,
        "candidatesTokenCount": usage.output,
    }
    return {"candidates": [], "usageMetadata": counts}


def _ollama(usage: Usage, _: Reply) -> Json:
    return {"done": True, "prompt_eval_count": usage.prompt, "eval_count": usage.output}


def _converse(usage: Usage, _: Reply) -> Json:
    counts = {
        "inputTokens": usage.input,
        "cacheReadInputTokens": usage.cache_read,
        "cacheWriteInputTokens": usage.cache_write,
        "cacheDetails": [{"ttl": "1h", "inputTokens": usage.cache_write_long}],
        "outputTokens": usage.output,
    }
    return {"usage": counts}


_REPLIES = {
    "anthropic": _anthropic,
    "openai-responses": _responses,
    "openai-chat": _chat,
    "gemini": _gemini,
    "ollama": _ollama,
    "bedrock-invoke": _anthropic,
    "bedrock-converse": _converse,
}
