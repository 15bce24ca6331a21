"""Small programs to run under `thinwire exec`, in place of a real client."""

import sys

from tests.support.desk import write

# Posts to each VARIABLE+PATH among its arguments, as an SDK would.
_POSTER = """
import json, os, sys, urllib.request
body = {"model": "claude-opus-5-5", "messages": [{"role": "user", "content": "Hello."}]}
for variable, path in (word.split("+") for word in sys.argv[1:]):
    request = urllib.request.Request(os.environ[variable] + path, json.dumps(body).encode())
    print(urllib.request.urlopen(request).status)
"""
MESSAGES = "ANTHROPIC_BASE_URL+/v1/messages"
CHAT = "OPENAI_BASE_URL+/chat/completions"


def python(code, *arguments):
    return (sys.executable, "-I", "-c", code, *arguments)


def poster(*targets):
    return python(_POSTER, *targets)


def named(name, folder, script="exit 0"):
    """A shell script with a client's name."""
    path = write(folder / name, f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path
