"""A program for a private network. It makes one call with each cloud's client, wrapped.

Its argument is the mock's URL, and its input holds a request for each API.
"""

import asyncio
import inspect
import json
import sys

import anthropic
import openai
from openai.providers import bedrock

import thinwire

URL, REQUESTS = sys.argv[1], json.load(sys.stdin)
OWN = {"base_url": URL, "max_retries": 0, "default_headers": {"x-thinwire-session": "job-7"}}
VERTEX = {"region": "global", "project_id": "shop", "access_token": "dummy"}
CLIENTS = (
    anthropic.AnthropicBedrock(**OWN),
    anthropic.AsyncAnthropicBedrock(**OWN),
    openai.OpenAI(provider=bedrock(endpoint="runtime", base_url=URL)),
    openai.AsyncOpenAI(provider=bedrock(endpoint="runtime", base_url=URL)),
    anthropic.AnthropicVertex(**VERTEX, **OWN),
    anthropic.AnthropicFoundry(api_key="dummy", **OWN),
    openai.AzureOpenAI(azure_endpoint=URL, api_key="dummy", api_version="2025-01-01"),
)


async def call(client):
    if hasattr(client, "chat"):
        reply = client.chat.completions.create(**REQUESTS["openai-chat"])
    else:
        reply = client.messages.create(**REQUESTS["anthropic"])
    return await reply if inspect.isawaitable(reply) else reply


async def main():
    wrapped = [thinwire.wrap(thinwire.wrap(client)) for client in CLIENTS]
    other = wrapped[0].with_options(aws_access_key="AKIAOTHER", aws_secret_key="other")
    for client in (*wrapped, other, CLIENTS[0]):
        await call(client)


asyncio.run(main())
