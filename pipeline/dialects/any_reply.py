"""Read a reply by its shape, where no route says whose format it has, and note the job in it."""

from collections.abc import Iterator

from ..usage import Billing, Reply, Usage
from ..wire.spans import Json
from . import anthropic, gemini, openai_common
from .billing import as_model, note_names
from .contract import as_count, as_id, as_object, as_objects

_RUNNING = ("queued", "in_progress", "validating", "finalizing", "cancelling")
_STORED = ("response", "interaction")


def read_reply(event: Json, reply: Reply) -> None:
    """Adds a whole reply, or one event of a stream, to what is known."""
    interaction = as_object(event.get("interaction")) or event
    if "total_input_tokens" in as_object(interaction.get("usage")):
        reply.usage = _read_interaction(interaction, reply.billing)
        return
    is_anthropic = str(event.get("type")).startswith("message")
    reader = gemini if "usageMetadata" in event else anthropic if is_anthropic else openai_common
    reply.usage = reader.read_usage(event, reply.usage)
    reader.read_billing(event, reply.billing)


def note_job(event: Json, reply: Reply) -> None:
    """A response's or a batch's id, and how far it has come."""
    job = next(filter(None, (as_object(event.get(name)) for name in _STORED)), event)
    if str(event.get("name")).startswith("batches/"):  # Gemini's
        about = as_object(event.get("metadata"))
        reply.id, reply.is_batch = _last_part(event["name"]), True
        reply.results_file = _last_part(as_object(about.get("output")).get("responsesFile"))
        reply.billing.model = _last_part(as_model(about.get("model")))
    elif isinstance(job.get("id"), str):
        reply.id, reply.is_running = job["id"], job.get("status") in _RUNNING
        reply.is_batch = job.get("object", job.get("type")) in ("batch", "message_batch")
        reply.is_background = job.get("background") is True
        reply.is_stored = job.get("store") is not False
        reply.results_file = as_id(job.get("output_file_id"))


def results_in(event: Json) -> Iterator[tuple[str, Reply]]:
    """The answered requests of a batch, each with its name there if it has one."""
    output = as_object(as_object(event.get("metadata")).get("output"))
    inlined = as_objects(as_object(output.get("inlinedResponses")).get("inlinedResponses"))
    for result in inlined or [event]:
        response = as_object(result.get("response"))
        body = as_object(result.get("result")).get("message") or response.get("body") or response
        read_reply(as_object(body), reply := Reply())
        if reply.usage:
            yield as_id(result.get("custom_id", result.get("key"))), reply


def _read_interaction(interaction: Json, billing: Billing) -> Usage:
    reported = as_object(interaction["usage"])

    def total(*kinds: str) -> int:
        return sum(as_count(reported.get(f"total_{kind}_tokens")) for kind in kinds)

    note_names(billing, interaction.get("model"), interaction.get("service_tier"))
    for tool in as_objects(reported.get("grounding_tool_count")):
        name = "web_search" if tool.get("type") == "google_search" else "grounding"
        billing.tool_uses[name] = as_count(tool.get("count"))
    for side in ("input", "output"):
        kinds = [
            part.get("modality") for part in as_objects(reported.get(f"{side}_tokens_by_modality"))
        ]
        billing.media |= {f"{side}_{kind}" for kind in ("audio", "image", "video") if kind in kinds}
    return Usage(
        input=max(0, total("input", "tool_use") - total("cached")),
        cache_read=total("cached"),
        output=total("output", "thought"),
    )


def _last_part(name: object) -> str:
    return as_id(name).rpartition("/")[2]
