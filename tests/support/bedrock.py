"""A mock Bedrock. It checks each signature by AWS's published steps, with no help from botocore."""

import hashlib
import hmac
import json
import re
import struct
import sys
import zlib
from base64 import b64encode
from pathlib import Path
from urllib.parse import parse_qsl, quote

from aiohttp import web

from tests.support.dialects import History, Step
from tests.support.samples import padded_json
from tests.support.scripted_model import ScriptedModel, _messages_reply, _messages_results, _text

KEY_ID, SECRET, API_KEY = "AKIADUMMYDUMMYDUMMY0", "dummy/secret", "ABSKdummy"
AWS = {
    "AWS_ACCESS_KEY_ID": KEY_ID,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_REGION": "eu-west-1",
    "AWS_DEFAULT_REGION": "eu-west-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
BOTO = (sys.executable, "-P", Path(__file__).parent / "boto_calls.py")
_MODEL = "eu.anthropic.claude-sonnet-4-5-20250929-v1:0"
ORDERS = padded_json(40)
_ITEMS = [("user", "List them."), Step("Bash", {"command": "curl localhost/orders"}, ORDERS, "t1")]
INVOKE = {"modelId": _MODEL, "body": History("bedrock-invoke", _ITEMS).body().decode()}
CONVERSE = {
    "modelId": _MODEL,
    "messages": json.loads(History("bedrock-converse", _ITEMS).body())["messages"],
}
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(\w+)/(\d{8}/[\w-]+/bedrock/aws4_request),"
    r" ?SignedHeaders=([\w;-]+), ?Signature=(\w+)"
)
_USAGE = {"inputTokens": 1000, "outputTokens": 5, "totalTokens": 1005}


class Bedrock(ScriptedModel):
    def __init__(self, *steps):
        super().__init__(*steps)
        self.secrets = {KEY_ID: SECRET}
        self.refused = []
        self.handler = self._serve

    async def _serve(self, request):
        body = await request.read()
        if not self.is_authentic(request, body):
            self.refused.append(request.raw_path)
            headers = {"x-amzn-errortype": "InvalidSignatureException"}
            return web.json_response({"message": "Bad signature."}, status=403, headers=headers)
        operation = request.path.rpartition("/")[2]
        if operation == "inference-profiles":
            return web.json_response({"inferenceProfileSummaries": []})
        if operation == "converse":
            message = {"role": "assistant", "content": [{"text": "Done."}]}
            return web.json_response({"output": {"message": message}, "usage": _USAGE})
        if operation == "converse-stream":
            delta = {"contentBlockIndex": 0, "delta": {"text": "Done."}}
            return _stream([("contentBlockDelta", delta), ("metadata", {"usage": _USAGE})])
        events = self._play(json.loads(body))
        if operation == "invoke":
            content = {"content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}
            return web.json_response(events[0]["message"] | content)
        wrapped = (b64encode(json.dumps(event).encode()).decode() for event in events)
        return _stream(("chunk", {"bytes": data}) for data in wrapped)

    def _play(self, body):
        step = None
        if body.get("tools"):
            self.results = [_text(result) for result in _messages_results(body)]
            step = next(iter(self.steps[len(self.results) :]), None)
        return _messages_reply("claude", f"toolu_{len(self.results)}", step)

    def is_authentic(self, request, body):
        headers = request.headers
        found = _AUTHORIZATION.fullmatch(headers.get("authorization", ""))
        if not found or found[1] not in self.secrets:
            return headers.get("authorization") == f"Bearer {API_KEY}"
        key_id, scope, names, signature = found.groups()
        required = {"host", *(n.lower() for n in headers if n.lower().startswith("x-amz-"))}
        body_hash = hashlib.sha256(body).hexdigest()
        path, _, query = request.raw_path.partition("?")
        pairs = sorted((quote(n, safe=""), quote(v, safe="")) for n, v in parse_qsl(query, True))
        canonical = [
            request.method,
            quote(path),
            "&".join(f"{name}={value}" for name, value in pairs),
            *(f"{n}:{' '.join(','.join(headers.getall(n, ())).split())}" for n in names.split(";")),
            "",
            names,
            body_hash,
        ]
        digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        key = f"AWS4{self.secrets[key_id]}".encode()
        text = f"AWS4-HMAC-SHA256\n{headers['x-amz-date']}\n{scope}\n{digest}"
        for step in (*scope.split("/"), text):
            key = hmac.digest(key, step.encode(), "sha256")
        is_whole = headers.get("x-amz-content-sha256", body_hash) == body_hash
        return is_whole and required <= set(names.split(";")) and key.hex() == signature


def _stream(events):
    body = b"".join(_message(kind, json.dumps(value).encode()) for kind, value in events)
    return web.Response(body=body, content_type="application/vnd.amazon.eventstream")


def _message(kind, payload):
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + zlib.crc32(prelude).to_bytes(4) + headers + payload
    return message + zlib.crc32(message).to_bytes(4)
