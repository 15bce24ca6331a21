"""A coding agent's conversations, generated from a seed, in Anthropic's dialect.

The source that the agent reads and searches is this Python's standard library.
"""

import json
import random
import sysconfig
from functools import cache
from pathlib import Path

from .provider import Script

_TOOLS = ("Bash", "Read", "Edit", "Grep", "mcp__thinwire__recall")  # the last allows cuts
_MARK = {"cache_control": {"type": "ephemeral"}}


@cache
def _library():
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    files = [(path.name, path.read_text("utf-8").splitlines()) for path in paths]
    return [(name, lines) for name, lines in files if len(lines) >= 400]


@cache
def _preamble():
    """A system prompt and tools of about 40 kB, which every conversation shares."""
    prose = "\n".join(line for _, lines in _library() for line in lines if "# " in line)
    tools = [
        {
            "name": name,
            "description": prose[number * 5000 : (number + 1) * 5000],
            "input_schema": {"type": "object", "properties": {}},
        }
        for number, name in enumerate(_TOOLS)
    ]
    system = [{"type": "text", "text": prose[-15_000:]} | _MARK]
    fields = {"model": "claude-opus-5-5", "max_tokens": 4096, "stream": True}
    return json.dumps(fields | {"system": system, "tools": tools})[:-1].encode()


class Agent:
    """An agent whose results give every stage work.

    It keeps its history serialised, so that making a request costs the benchmark little.
    """

    def __init__(self, seed):
        self._seed = seed
        self._random = random.Random(seed)
        self._reads = []
        self._calls = 0
        self._history = []
        self._answer = None
        self._last = [{"type": "text", "text": f"Fix the failing tests of ticket {seed}."}]
        self.size = len(_preamble())

    def body(self):
        last = _message("user", [*self._last[:-1], self._last[-1] | _MARK])
        return b'%s, "messages": [%s]}' % (_preamble(), b", ".join([*self._history, last]))

    def turn(self, *calls):
        """Each call is a tool's name, its arguments and its output."""
        uses, results = [], []
        for name, arguments, output in calls or [self.any_call()]:
            self._calls += 1
            call_id = f"toolu_{self._seed}_{self._calls:016}"  # as long as real ones
            uses.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
            results.append({"type": "tool_result", "tool_use_id": call_id, "content": output})
        self._answer = Script("Step", calls=uses, padding=self.words())
        added = [_message("user", self._last), _message("assistant", self._answer.content())]
        self._history += added
        self.size += sum(map(len, added))
        self._last = results
        return self

    def exchanges(self, turns):
        """Each request, with the answer that the next one repeats. A gateway may compare them."""
        for _ in range(turns):
            body = self.body()
            yield body, self.turn()._answer

    def after(self, turns):
        for _ in range(turns):
            self.turn()
        return self

    def words(self):
        """The length of each of a reply's three pieces of text."""
        return 0

    def any_call(self):
        kinds = (self.edit, self.read, self.reread, self.search, self.test, self.query)
        return self._random.choices(kinds, (7, 5, 1, 3, 3, 1))[0]()

    def edit(self):
        path = f"/project/{self._random.choice(_library())[0]}"
        change = {"old_string": "limit = 1", "new_string": f"limit = {self._random.random()}"}
        return "Edit", {"file_path": path} | change, f"The file {path} has been updated."

    def read(self):
        name, lines = self._random.choice(_library())
        count = self._random.randint(30, 300)
        start = self._random.randrange(len(lines) - count)
        numbered = (f"{n + 1:6}\t{lines[n]}" for n in range(start, start + count))
        arguments = {"file_path": f"/project/{name}", "offset": start + 1, "limit": count}
        self._reads.append(("Read", arguments, "\n".join(numbered)))
        return self._reads[-1]

    def reread(self):
        name, arguments, text = self._random.choice(self._reads or [self.read()])
        return name, arguments, text.replace("return", "yield", 1)

    def search(self):
        word = self._random.choice(("raise ", "import ", "class ", "except ", "while "))
        hits = [
            f"/project/src/{name}:{number}:{line}"
            for name, lines in self._random.sample(_library(), 2)
            for number, line in enumerate(lines, 1)
            if word in line
        ]
        return "Bash", {"command": f"grep -rn '{word}' /project/src"}, "\n".join(hits[:100])

    def test(self, count=None):
        count = count or int(self._random.lognormvariate(3.8, 1)) + 5
        lines = [
            f"tests/test_part_{n // 25}.py::test_case_{self._random.getrandbits(20)}"
            f" \x1b[32mPASSED\x1b[0m [{100 * n // count:3}%]"
            for n in range(count)
        ]
        lines += ["E   AssertionError: assert 3 == 4", f"1 failed, {count} passed in 2.31s"]
        return "Bash", {"command": f"pytest -v -k group_{self._calls}"}, "\n".join(lines)

    def query(self, count=None):
        rows = [
            {"id": self._random.getrandbits(30), "state": "open", "total": n * 7, "owner": None}
            for n in range(count or self._random.randint(5, 80))
        ]
        return "Bash", {"command": f"orders --page {self._calls}"}, json.dumps(rows, indent=2)


class TypicalAgent(Agent):
    """An agent in the proportions of public Claude Code logs.

    A turn adds about 4 kB, two thirds of it results. Half the results are under 300 characters,
    most of their bytes are source that was read once, and stages save a few percent.
    """

    def words(self):
        return int(self._random.expovariate(1 / 200))

    def any_call(self):
        kinds = (self.status, self.edit, self.read, self.show, self.search, self.test, self.reread)
        return self._random.choices(kinds, (34, 22, 23, 14, 4, 2, 1))[0]()

    def status(self):
        changed = self._random.sample(_library(), self._random.randint(1, 20))
        output = "\n".join(f" M {name}" for name, _ in changed)
        return "Bash", {"command": f"cd /project/part_{self._calls} && git status --short"}, output

    def edit(self):
        name, arguments, output = super().edit()
        _, old = self._excerpt(self._random.randint(2, 25))
        return name, arguments | {"old_string": old, "new_string": f"{old}  # checked"}, output

    def show(self):
        name, text = self._excerpt(self._random.randint(5, 80))
        return "Bash", {"command": f"git show HEAD~{self._calls}:{name} | tail -80"}, text

    def _excerpt(self, count):
        name, lines = self._random.choice(_library())
        start = self._random.randrange(len(lines) - count)
        return name, "\n".join(lines[start : start + count])


def _message(role, content):
    return json.dumps({"role": role, "content": content}).encode()
