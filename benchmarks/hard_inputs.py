"""Time on the worst input that we know for each regex, parser and loop. Linux and macOS only.

python benchmarks/hard_inputs.py [WORDS IN A CASE'S NAME] [--kilobytes 400]

Each case is built at an eighth of the size and at the whole of it, and goes through the engine
in `max` mode, or through the tap. The run fails if CPU time grows much faster than the size, or
if a megabyte takes long enough to stall a request.
"""

import argparse
import gzip
import json
import signal
import sys
import time
from datetime import date
from functools import partial
from itertools import count

from thinwire.pipeline.dialects import ANTHROPIC, GEMINI, Route
from thinwire.pipeline.dialects.tap import Tap
from thinwire.pipeline.engine import Engine
from thinwire.pipeline.ledger.ledger import Ledger
from thinwire.pipeline.options import Context, Options
from thinwire.pipeline.prices import PriceList
from thinwire.pipeline.rewrite.new_blocks import MAX_NEW_BLOCKS
from thinwire.pipeline.tokens import encoding
from thinwire.stages.contract import Mode

STEP = 8
MAX_GROWTH = 2.5  # of the time that a byte takes; quadratic work gives STEP
MAX_SECONDS_PER_MEGABYTE = 10
NOISE_SECONDS = 0.25
PRICES = PriceList(date.today())
MAKE, SEARCH = ("Bash", {"command": "make"}), ("Bash", {"command": "rg -n x"})
FETCH = ("WebFetch", {"url": "http://localhost/"})
NAMES = " ".join(f"aaaaaaaa_{n}" for n in range(300))


def fill(size, piece, between=""):
    """Copies of `piece` up to this size, each with its own number in place of `§`."""
    pieces, numbers = [], count(1)
    while size > 0:
        pieces.append(piece.replace("§", str(next(numbers))))
        size -= len(pieces[-1].encode()) + len(between)
    return between.join(pieces)


def lines(piece):
    return lambda size: fill(size, piece, "\n")


def run_of(piece, before="", after=""):
    return lambda size: before + fill(size, piece) + after


def nest(opening, closing, before="", middle=""):
    def build(size):
        depth = size // len(opening + closing)
        return before + opening * depth + middle + closing * depth

    return build


def many_groups(size):
    """Each is just large enough to be thinned."""
    letters = str.maketrans("0123456789", "ghijklmnop")
    names = [str(n).translate(letters) for n in range(size // 1400)]
    return "".join(f"INFO {name} {n}\n" for name in names for n in range(100))


def read(extension):
    return "Read", {"file_path": f"module.{extension}"}


OUTPUTS = {
    "tokenizer: one letter": (MAKE, run_of("a", "\x1b[m")),
    "tokenizer: spaces": (MAKE, run_of(" ", "\x1b[m")),
    "tokenizer: one sign": (MAKE, run_of("=", "\x1b[m")),
    "tokenizer: CJK without a break": (MAKE, run_of("語", "\x1b[m")),
    "tokenizer: capitals and marks": (MAKE, run_of("A\u0301", "\x1b[m")),
    "terminal: carriage returns": (MAKE, run_of("\r")),
    "terminal: frames": (MAKE, run_of("a§\r")),
    "terminal: open sequences": (MAKE, run_of("\x1b]8;;" + "a" * 1990 + "\x1b[" + "1;" * 40)),
    "terminal: overstrikes": (MAKE, run_of("a\x08b\x08")),
    "terminal: cursor moves": (MAKE, run_of("\x1b[§;1Hx\x1b[9C")),
    "lines: nearly repeating": (MAKE, run_of("\n" * 30 + "x" * 300 + "§")),
    "lines: long shared starts": (MAKE, run_of(("job: " + "a: " * 1000 + "§\n") * 9 + "\n")),
    "log: distinct errors": (MAKE, lines(" error §: 12:00:00")),
    "terminal: colours": (MAKE, run_of("\x1b[38;5;§mok\x1b[1m ")),
    "terminal: progress": (MAKE, run_of("§/9999999 §.1 MB\r")),
    "log: one shape": (MAKE, lines("2030-01-02 10:00:00 INFO stored batch § in 3 ms")),
    "log: many large groups": (MAKE, many_groups),
    "log: many columns": (MAKE, lambda size: ("INFO a" + " 1" * (size // 240) + "\n") * 120),
    "log: near ids": (MAKE, lines("INFO " + "abcdef" * 60 + " §")),
    "log: wide lines": (MAKE, lambda size: ("a.GET " * (size // 720) + "(1 ms)\n") * 120),
    "log: passed tests": (MAKE, lines("tests/test_a.py::test_§ PASSED [ 5%]")),
    "log: digits": (MAKE, run_of("1", "x ")),
    "log: apostrophes": (FETCH, lines("a'" * 195 + " §")),
    "page: headings and orders": (FETCH, lines("# you must not do this or that in part §")),
    "paths: near hits": (SEARCH, lines(("a" * 99 + ".") * 3 + "a" * 90 + "§:x")),
    "paths: deep folders": (SEARCH, lines("a/" * 150 + "§/b")),
    "hits: a file each": (SEARCH, lines("aaaaaaaaaaaa/§.c:1:x")),
    "hits: overlapping names": (SEARCH, lines("a.c:§:x_§1 y_1§ z_§")),
    "json: open brackets": (MAKE, lines("[" * 40)),
    "json: false starts": (MAKE, lines('{"a":[1,2,3,§')),
    "json: small documents": (MAKE, lines('{"output": "a\\n§"}')),
    "json: escaped quotes": (MAKE, run_of('\\"', '{"a":"')),
    "json: small numbers": (MAKE, run_of("1, ", "[", "1]")),
    "json: arrays in arrays": (MAKE, lambda size: (
        ("[" + "1," * 100) * 60 + "[" + fill(size, '{"k":§}', ",") + "]" * 61
    )),
    "json: many arrays, many names asked for": (("Bash", {"command": NAMES}), run_of(
        '"k§":' + json.dumps(["a" * 410] * 6) + ",", "{", '"z":1}'
    )),
    "json: long strings": (MAKE, run_of('"k§":"' + ("a'" * 190 + "\\n") * 2 + '",', "{", '"z":1}')),
    "json: JSON in strings": (MAKE, lambda size: json.dumps(
        [[json.dumps([[json.dumps([[fill(size // 2, '["a§"]', " ")]])]])]]
    )),
    "python: comments": (read("py"), run_of("def f§():\n" + "    # a comment\n" * 490 + "    x\n")),
    "python: comments after code": (read("py"), run_of("    x  # must §\n", "def f():\n")),
    "python: continued lines": (read("py"), run_of("        \\\n", "def f():\n    x = 1\n", "y")),
    "python: blank lines": (read("py"), run_of(" " * 9 + "\n", "def f():\n    x\n", "y")),
    "python: open strings": (read("py"), run_of('f"{§ ')),
    "python: nested brackets": (read("py"), nest("[       \n", "]", "x = ")),
    "python: branches": (read("py"), run_of("    elif §:\n        x\n", "def f():\n    if a: b\n")),
    "python: a docstring of orders": (read("py"), run_of("must §\\n\n", 'def f():\n """', '"""')),
    "javascript: nested functions": (read("js"), nest("function f() {\n", "}\n")),
    "javascript: a chain of calls": (read("js"), run_of(".then(() => { /* must */ })\n", "a")),
    "javascript: one line": (read("js"), run_of("function f§(){a}")),
    "javascript: comments": (read("js"), lines("// you must §")),
    "javascript: open comments": (read("js"), lines("/* a § b c;")),
    "javascript: open brackets": (read("js"), run_of("({[")),
    "typescript: angle brackets": (read("ts"), run_of("a<b§,")),
    "typescript: arrows": (read("tsx"), run_of("(a)=><")),
    "typescript: stray arrows": (read("tsx"), run_of("=> } a ")),
    "typescript: stray braces": (read("tsx"), run_of("} | ! ")),
    "go: nested blocks": (read("go"), nest("if a {    \n", "}", "package a\nfunc f() ")),
    "go: stray words": (read("go"), lines("func ) § ] if")),
    "rust: open raw strings": (read("rs"), lines('r#"a § b c')),
    "rust: nested comments": (read("rs"), lines("/* a § b c;")),
    "rust: stray signs": (read("rs"), run_of(") ` : | ")),
    "rust: borrows of nothing": (read("rs"), run_of(", & , \n ")),
    "java: stray signs": (read("java"), run_of("! <- ? :: ")),
    "java: modifiers": (read("java"), lines("public " * 50 + "a§")),
    "java: nested generics": (read("java"), nest("A<", ">", "class A { ", "B")),
}  # fmt: skip


def exchange(results, first=0):
    """One turn of calls, and their results."""
    numbered = list(enumerate(results, first))
    calls = [
        {"type": "tool_use", "id": f"c{n}", "name": name, "input": arguments}
        for n, ((name, arguments), _) in numbered
    ]
    answers = [
        {"type": "tool_result", "tool_use_id": f"c{n}", "content": text}
        for n, (_, text) in numbered
    ]
    return [{"role": "assistant", "content": calls}, {"role": "user", "content": answers}]


def body(*turns, words="Go.", **fields):
    messages, first = [{"role": "user", "content": words}], 0
    for results in turns:
        messages += exchange(results, first)
        first += len(results)
    request = {"model": "claude-opus-5-5", "tools": [{"name": "Bash"}], "messages": messages}
    return json.dumps(request | fields, ensure_ascii=False, separators=(",", ":")).encode()


def reread(old, new):
    return lambda size: body([(read("txt"), old(size // 2))], [(read("md"), new(size // 2))])


def excerpts(size):
    text = fill(size // 2, "a line of text, number §", "\n")
    parts = [(read("md"), text[start : start + 300]) for start in range(0, len(text), 800)]
    return body([(read("txt"), text)], parts)


def many_results(size):
    return body([(MAKE, "ok")] * (size // 260), [(MAKE, "x" * 200)] * (size // 1600))


def many_inputs(size):
    call = "Write", {f"k{n}": f"{n}\n" * 7 for n in range(size // 100)}
    messages = json.loads(body([(call, "ok")]))["messages"]
    result = messages[-1]["content"][0] | {"content": "x" * 200}
    messages[-1]["content"] = [result] * MAX_NEW_BLOCKS
    return body(messages=messages)


def long_request(size):
    code = fill(6000, "def f§(a):\n    return a + §\n")
    reads = [(("Read", {"file_path": f"m{n}.py"}), f"{code}#{n}") for n in range(size // 12_000)]
    return body(reads, words=fill(size // 2, "w_§ "))


def namespaces(size):
    tool = {"name": "a"}
    for _ in range(min(90, size // 4000)):
        tool = {"name": "a", "tools": [tool]}
    return body(tools=[tool], system="a" * size)


def deep_response(size):
    response = {"content": [{"text": "a"}] * (size // 13)}
    for _ in range(190):
        response = {"output": response}
    parts = [{"functionResponse": {"name": "a", "response": response}}]
    return json.dumps({"contents": [{"role": "user", "parts": parts}]}).encode()


def raw(piece, before, after):
    return lambda size: (before + fill(size, piece, ",") + after).encode()


HUNK = "@@ -§,1 +§,1 @@\n" + " the same line of context\n" * 6
REQUESTS = {
    "re-read: one line throughout": reread(lines("same line"), run_of("same line\n" * 9 + "§\n")),
    "re-read: every tenth line changed": reread(
        run_of("a line that is number §\n" * 9 + "old\n"),
        run_of("a line that is number §\n" * 9 + "new\n"),
    ),
    "re-read: hunks": reread(run_of(HUNK + "-a\n"), run_of(HUNK + "-b\n")),
    "re-read: many excerpts of one text": excerpts,
    "request: many results": many_results,
    "request: many turns": lambda size: body(*[[(MAKE, "ok")]] * (size // 190)),
    "request: many inputs of one call": many_inputs,
    "request: many reads after long words": long_request,
    "request: long commands": lambda size: body(
        [(("Bash", {"command": "git;cat " * 2500}), "a\r" * 99)] * (size // 20_000 + 1)
    ),
    "request: commands in commands": lambda size: body(
        [(("Bash", {"command": 'echo "$(a \'<<b" `' * 1000}), "a\r" * 99)] * (size // 20_000 + 1)
    ),
    "request: nested namespaces": namespaces,
    "request: a wide namespace": lambda size: body(
        tools=[{"name": "a" * (size // 2), "tools": [{"name": n} for n in range(size // 30)]}]
    ),
    "request: many fields": raw('"k§":1', '{"messages":[],', "}"),
    "request: empty messages": raw('{"role":""}', '{"messages":[', "]}"),
    "request: empty blocks": raw("{}", '{"messages":[{"role":"user","content":[', "]}]}"),
    "request: deep values": raw("[" * 190 + "]" * 190, '{"messages":[],"a":[', "]}"),
    "request: long integers": raw("9" * 4000, '{"messages":[],"a":[', "]}"),
    "request: too deep": lambda size: b'{"messages":' + b"[" * size,
}
REPLIES = {
    "reply: usage on every line": ("", lambda size: fill(size, '{"usage":{"input_tokens":§}}\n')),
    "reply: one endless line": ("", lambda size: "data: " + '"usage' * (size // 6)),
    "reply: deep events": ("", lambda size: fill(size, 'data: {"usage":' + "[" * 2000 + "\n")),
    "reply: empty gzip members": ("gzip", lambda size: gzip.compress(b"") * (size // 20)),
}


def through_engine(data, dialect=ANTHROPIC):
    """On first sight, and again when the cache is cold, which is when pruning runs."""
    engine = Engine(Options(mode=Mode.MAX, recall_folder="/recall"), Ledger(), PRICES)
    for now in (0, 100_000):
        trace = engine.optimize(data, Route(dialect, generates=True), Context(now=now)).trace
        faults = [*trace.warnings, *(s.note for s in trace.stages if "raised" in s.note)]
        if faults:
            raise Failed(faults[0])


def through_tap(coding, data):
    tap = Tap(ANTHROPIC, 200, "text/event-stream", coding)
    data = data.encode() if isinstance(data, str) else data
    for start in range(0, len(data), 1 << 16):
        tap.feed(data[start : start + (1 << 16)])
    tap.finish()


def cases():
    """Each name, with what builds its input and what takes it."""
    for name, (call, build) in OUTPUTS.items():
        yield name, lambda size, c=call, b=build: body([(c, b(size))]), through_engine
    for name, build in REQUESTS.items():
        yield name, build, through_engine
    yield "request: a deep response", deep_response, partial(through_engine, dialect=GEMINI)
    for name, (coding, build) in REPLIES.items():
        yield name, build, partial(through_tap, coding)


class Failed(BaseException):
    """Not an `Exception`, which the engine would catch."""


def give_up(*_):
    raise Failed("stalled")


def seconds(take, data, size):
    signal.setitimer(signal.ITIMER_VIRTUAL, 1 + 1.5 * MAX_SECONDS_PER_MEGABYTE * size / 1e6)
    start = time.process_time()
    try:
        take(data)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return time.process_time() - start


def measure(build, take, size):
    """The figures, and what is wrong with them if anything is."""
    try:
        small, large = (seconds(take, build(n), n) for n in (size // STEP, size))
    except Failed as failure:
        return "", str(failure)
    growth, rate = large / STEP / max(small, 1e-4), large / size * 1e6
    figures = f"{small:8.3f} {large:8.3f} {growth:7.1f} {rate:6.1f}"
    if growth > MAX_GROWTH and large > NOISE_SECONDS:
        return figures, "superlinear"
    return figures, "slow" if rate > MAX_SECONDS_PER_MEGABYTE else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--kilobytes", type=int, default=400)
    arguments = parser.parse_args()
    chosen = [case for case in cases() if any(word in case[0] for word in arguments.words)]
    if not chosen:
        parser.error("no case has such a name")
    signal.signal(signal.SIGVTALRM, give_up)
    encoding()
    PRICES.model("")  # or the first case would pay for loading them, and hide its growth
    print(f"{'CPU seconds':42} {'small':>8} {'large':>8} {'growth':>7} {'per MB':>6}")
    failures, size = 0, arguments.kilobytes * 1000
    for name, build, take in chosen:
        figures, fault = measure(build, take, size)
        if fault == "superlinear":  # it may be noise; another size misses the memo of token counts
            figures, fault = measure(build, take, size + size // 50)
        failures += bool(fault)
        print(f"{name:42} {figures:32} {fault}".rstrip(), flush=True)
    print(f"{failures} of {len(chosen)} cases failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
