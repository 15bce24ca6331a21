"""No key or token reaches a log or a terminal, however a request is malformed."""

import asyncio
import json
import logging
import sys

import pytest
from yarl import URL

from tests.support.gateway import THINWIRE, thinwire

TOKEN = "SECRET-token-of-the-gateway"
KEY = "sk-ant-api03-SECRET"
_POST = f"POST /v1/messages HTTP/1.1\r\nHost: 127.0.0.1\r\nx-thinwire-token: {TOKEN}\r\n"
MALFORMED = [
    f"{_POST}x-api-key: {KEY}\r\r\n\r\n",  # as it comes from a file with Windows line ends
    f"{_POST}x-api-key {KEY}\r\n\r\n",
    f"{_POST}x-api-key: {KEY}\0\r\n\r\n",
    f"{_POST}x-api-key: {KEY * 4000}\r\n\r\n",
    f"{_POST}content-length: {KEY}\r\n\r\n",
    f"{_POST}transfer-encoding: chunked\r\n\r\n{KEY}\r\n",
    f"GET /t/{TOKEN}/v1/my model HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n",
    f"GET /v1/models?key={KEY} HTTP/9\r\n\r\n",
]
_SENDER = """
import json, os, socket, sys
port = int((sys.argv[1:] or [os.environ["ANTHROPIC_BASE_URL"]])[0].split(":")[2].split("/")[0])
for request in json.load(sys.stdin):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(request.encode())
        print(connection.recv(12).split()[1].decode())
"""
SENDER, REQUESTS = (sys.executable, "-I", "-c", _SENDER), json.dumps(MALFORMED).encode()
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)


@pytest.mark.parametrize("command", ["serve", "dashboard"])
async def test_a_malformed_request_is_logged_without_its_text(command, provider, monkeypatch):
    monkeypatch.setenv("THINWIRE_UPSTREAM", provider.url)
    flags = ("--upstream", provider.url) if command == "serve" else ("--no-open",)
    server = await asyncio.create_subprocess_exec(
        *THINWIRE, command, "--port", "0", "--token", TOKEN, *flags, **PIPES
    )
    try:
        if command == "serve":
            url = json.loads(await server.stderr.readline())["url"]
        else:
            url = (await server.stdout.readline()).decode()
        sender = await asyncio.create_subprocess_exec(*SENDER, url, **PIPES)
        statuses, _ = await sender.communicate(REQUESTS)
    finally:
        server.terminate()
        log = b"".join(await server.communicate()).decode()

    assert statuses.split() == [b"400"] * len(MALFORMED)
    assert "SECRET" not in log and "a malformed request was refused" in log


async def test_exec_counts_malformed_requests_and_quotes_none(provider):
    finished = await thinwire("exec", "--upstream", provider.url, "--", *SENDER, stdin=REQUESTS)
    assert finished.stdout.split() == ["400"] * len(MALFORMED)
    assert "SECRET" not in finished.stderr
    assert "a malformed request was refused (8 times)" in finished.stderr


@pytest.mark.parametrize("name", ["aiohttp.client", "asyncio", "a.library.of.tomorrow"])
async def test_a_library_is_logged_by_its_place_and_never_by_its_words(gateway, name):
    try:
        raise ValueError(KEY)
    except ValueError:
        logging.getLogger(name).exception(f"{KEY} %s", TOKEN)
    entry = json.loads(gateway.log.getvalue())
    assert (entry["library"], entry["error"]) == (name, "ValueError")
    assert entry["at"].startswith("test_secrets.py:") and "SECRET" not in str(entry)


@pytest.mark.parametrize(
    "path",
    [
        f"/u/anthropic/t/{TOKEN}/v1/messages",
        f"/t/{TOKEN}/t/{TOKEN}/v1/messages",
        f"/v1/messages/{TOKEN.replace('-', '%2D')}",
        f"/v1/messages?token={TOKEN}",
        "/v1/t/short/messages",  # another user's
    ],
)
async def test_a_misplaced_token_goes_nowhere(start_gateway, provider, path):
    gateway = await start_gateway(token=TOKEN, users={"ann": "short"})
    response = await gateway.client.post(
        URL(gateway.url + path, encoded=True), headers={"x-thinwire-token": TOKEN}
    )
    await gateway.gateway.settled()
    assert response.status == 400 and "start of the path" in await response.text()
    assert not (provider.requests or gateway.log.getvalue())


async def test_a_short_token_may_also_be_a_word_of_a_path(start_gateway, provider):
    gateway = await start_gateway(token="models")
    await gateway.post("/t/models/v1/models", {})
    assert provider.last.raw_path == "/v1/models"


LOGGED = {
    "/t/SECRET/v1/messages": "/t/***/v1/messages",
    f"/v1/{KEY}/messages": "/v1/***/messages",
    "/v1/SECRET0123456789abcdef/messages": "/v1/***/messages",
    "/v1/models%3Fkey=SECRET": "/v1/models***",
    "/v1/models&key=SECRET": "/v1/models***",
    "//ann:SECRET@provider.test/v1": "//***/v1",
    "/v1beta/models/gemini-2.5-pro:streamGenerateContent": None,
    "/model/us.anthropic.claude-opus-4-1-20250805-v1%3A0/invoke": None,
    "/v1/publishers/anthropic/models/claude-opus-4-1@20250805:rawPredict": None,
}


@pytest.mark.parametrize(("path", "shown"), LOGGED.items())
async def test_a_path_is_relayed_whole_and_logged_without_what_may_be_a_key(
    gateway, provider, path, shown
):
    await gateway.trace(await gateway.client.post(URL(gateway.url + path, encoded=True)))
    assert provider.last.raw_path == path
    assert json.loads(gateway.log.getvalue())["path"] == (shown or path)
