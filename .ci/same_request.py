"""Check that a wrapped client sends the URL and the headers that it sends unwrapped.

Its arguments are the SDKs to try. Run it in a private network, with an empty home.
"""

import asyncio
import inspect
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version

import thinwire

MESSAGES = [{"role": "user", "content": "Hello."}]
OWN = {"max_retries": 0, "default_headers": {"x-team": "shop"}, "default_query": {"tier": "2"}}
DIFFER_BY_THE_SECOND = ("x-amz-date",)
received = []


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): v.partition("Signature=")[0] for name, v in self.headers.items()}
        received.append((self.path, headers | dict.fromkeys(DIFFER_BY_THE_SECOND)))
        self.send_error(400)

    def log_message(self, *_):
        pass


def anthropic_calls(url):
    import anthropic

    aws = {"aws_access_key": "AKIADUMMY", "aws_secret_key": "dummy", "aws_region": "eu-west-1"}
    kinds = {
        "Anthropic": {"api_key": "dummy"},
        "AnthropicBedrock": aws,
        "AnthropicVertex": {"region": "global", "project_id": "shop", "access_token": "dummy"},
        "AnthropicFoundry": {"api_key": "dummy"},
    }
    for name, options in kinds.items():
        for kind in (name, f"Async{name}"):
            client = getattr(anthropic, kind)(base_url=url, **options, **OWN)
            yield client, lambda c: c.messages.create(model="m", max_tokens=1, messages=MESSAGES)


def openai_calls(url):
    import openai

    azure = {"azure_endpoint": url, "api_version": "2025-01-01"}
    kinds = (
        ("OpenAI", {"base_url": url, "api_key": "dummy", "organization": "o", "project": "p"}),
        ("AzureOpenAI", azure | {"api_key": "dummy", "azure_deployment": "shop"}),
        ("AzureOpenAI", azure | {"azure_ad_token": "dummy"}),
    )
    for name, options in kinds:
        for kind in (name, f"Async{name}"):
            client = getattr(openai, kind)(**options, **OWN)
            yield client, lambda c: c.chat.completions.create(model="m", messages=MESSAGES)
            yield client, lambda c: c.responses.create(model="m", input="Hello.")


def google_calls(url):
    from google import genai

    for is_vertex in (False, True):
        options = {"base_url": url, "headers": {"x-team": "shop"}}
        client = genai.Client(api_key="dummy", vertexai=is_vertex, http_options=options)
        yield client, lambda c: c.models.generate_content(model="m", contents="Hello.")
        yield client, lambda c: c.aio.models.generate_content(model="m", contents="Hello.")


async def request_of(call):
    received.clear()
    try:
        if inspect.isawaitable(reply := call()):
            await reply
    except Exception:
        if not received:  # the server refuses each request that arrives
            raise
    ((path, headers),) = received
    # Google's SDK changes from aiohttp to httpx, which can decode other encodings.
    return path, {n: v for n, v in headers.items() if n not in ("accept-encoding", "connection")}


async def main(url):
    calls = {"anthropic": anthropic_calls, "openai": openai_calls, "google-genai": google_calls}
    optimizer = thinwire.Optimizer()
    for sdk in sys.argv[1:]:
        for client, call in calls[sdk](url):
            direct = await request_of(partial(call, client))
            wrapped = await request_of(partial(call, thinwire.wrap(client, optimizer)))
            assert wrapped == direct, (type(client).__name__, direct, wrapped)
        print(f"wrap changes no URL or header of {sdk} {version(sdk)}")


if __name__ == "__main__":
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        asyncio.run(main(f"http://127.0.0.1:{server.server_port}"))
