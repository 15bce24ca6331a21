"""A tasks file with a small agent, a provider with a cache, and a trial in this process."""

import asyncio
import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

import tomlkit
from aiohttp import web

from tests.support.desk import LOG, write
from thinwire.features.trial.arms import choose_arms
from thinwire.features.trial.conduct import conduct, prepared
from thinwire.features.trial.journal import Journal
from thinwire.features.trial.plan import Trial
from thinwire.features.trial.tasks import read_tasks
from thinwire.store.config.sources import load_config

# It reads a long log, calls the model twice, and then runs its argument as Python.
AGENT = """
import json, os, socket, sys
from urllib.parse import urlsplit

def ask(messages):
    url, tools = urlsplit(os.environ["ANTHROPIC_BASE_URL"]), [{"name": "Bash"}, {"name": "Read"}]
    model = os.environ.get("MODEL", "claude-sonnet-4-6")
    body = json.dumps({"model": model, "tools": tools, "messages": messages})
    with socket.create_connection((url.hostname, url.port)) as gateway:
        head = f"POST {url.path}/v1/messages HTTP/1.0\\r\\nContent-Length: {len(body)}\\r\\n\\r\\n"
        gateway.sendall((head + body).encode())
        if b" 200 " not in gateway.makefile("rb").read()[:20]:
            sys.exit("refused")

call = {"type": "tool_use", "id": "call_1", "name": "Bash", "input": {"command": "./build"}}
result = {"type": "tool_result", "tool_use_id": "call_1", "content": open("build.log").read()}
messages = [{"role": "user", "content": "Build it. " * 500}]
ask(messages)
messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
ask(messages)
exec(sys.argv[1])
"""
SOLVE = "open('done', 'x')"
HANG = "import time; time.sleep(600)"


def agent(then=SOLVE):
    return [sys.executable, "-S", "agent.py", then]


@dataclass
class CachingModel:
    """Like a real provider's, its cache does not know one run from another."""

    prompts: list = field(default_factory=list)
    status: int = 200
    asked: asyncio.Event = field(default_factory=asyncio.Event)

    async def answer(self, request):
        prompt = json.dumps((await request.json())["messages"])[:-1]
        read = max((len(old) for old in self.prompts if prompt.startswith(old)), default=0) // 4
        self.prompts.append(prompt)
        self.asked.set()
        if self.status != 200:
            return web.json_response({"type": "error"}, status=self.status)
        usage = {"input_tokens": 0, "output_tokens": 0, "cache_read_input_tokens": read}
        usage["cache_creation_input_tokens"] = len(prompt) // 4 - read
        return web.json_response({"type": "message", "content": [], "usage": usage})


@dataclass
class Workshop:
    folder: Path
    url: str
    model: CachingModel

    @classmethod
    def at(cls, folder, provider):
        write(folder / "project/agent.py", AGENT)
        write(folder / "project/build.log", LOG)
        model = CachingModel()
        provider.handler = model.answer
        return cls(folder, provider.url, model)

    @property
    def project(self):
        return self.folder / "project"

    def tasks(self, *tasks, **top):
        top = {"folder": "project", "command": agent(), "check": "test -f done"} | top
        listed = [{"name": f"t{number}"} | task for number, task in enumerate(tasks or [{}], 1)]
        return write(self.folder / "tasks.toml", tomlkit.dumps(top | {"tasks": listed}))

    def trial(self, *arms, runs=1, budget=10):
        tasks = read_tasks(self.folder / "tasks.toml")
        config = load_config({"upstream": self.url}, os.environ)
        return Trial(tasks, choose_arms(arms, tasks.arms), runs, budget, config)

    async def run(self, *arms, **limits):
        trial = self.trial(*arms, **limits)
        journal = Journal(trial.config.home, trial.id)
        with prepared(trial, journal) as snapshots:
            return await conduct(trial, journal, snapshots, lambda _: None, lambda _: None)
