"""A program for a private network. Each line of its input is a call to make with boto3."""

import json
import sys

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError


def call(operation, arguments, url=None, key=None):
    keys = {"aws_access_key_id": key, "aws_secret_access_key": "the client's"} if key else {}
    once = Config(retries={"total_max_attempts": 1})
    client = boto3.client("bedrock-runtime", endpoint_url=url, config=once, **keys)
    try:
        reply = getattr(client, operation)(**arguments)
    except ClientError as error:
        return f"{error.response['ResponseMetadata']['HTTPStatusCode']} {error}"
    streamed = reply.get("body") or reply.get("stream")
    return repr(list(streamed) if streamed else reply["output"])


for line in sys.stdin:
    print(json.dumps(call(**json.loads(line))), flush=True)
