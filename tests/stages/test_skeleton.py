import ast
import re

import pytest

from tests.support.programs import EXTENSIONS, program
from tests.support.samples import numbered
from thinwire.pipeline.tokens import count_tokens
from thinwire.stages.code.languages import language_of_path, parse
from thinwire.stages.code.signatures import signatures
from thinwire.stages.contract import BlockInput, Mode, Unable
from thinwire.stages.drift import judge
from thinwire.stages.skeleton import elide_bodies
from thinwire.stages.text.kinds import Kind
from thinwire.stages.text.markers import MARKER
from thinwire.stages.tools.calls import Call

CODE = program()


def read(path="src/shop.py", **arguments):
    return Call("1", "Read", {"file_path": path, **arguments})


def shell(command):
    return Call("1", "Bash", {"command": command})


def run(text, call=None, **fields):
    call = call or read()
    return elide_bodies(
        BlockInput(text, call, count_tokens, Mode.MAX, recall="read x.txt", **fields)
    )


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_the_skeleton_parses_keeps_signatures_and_passes_the_gate(extension):
    code, path = program(extension), f"shop.{extension}"

    proposal = run(code, shell(f"cat {path}"))

    assert "shipping_cost" not in proposal.text
    assert not parse(proposal.text.encode(), language_of_path(path)).has_error
    assert len(signatures(code)) >= 50
    assert signatures(proposal.text) == signatures(code)
    assert judge(code, proposal.text, proposal.kind, proposal.markers).refusal is None
    assert all(MARKER.match(marker) for marker in proposal.markers)
    assert "read x.txt" in proposal.text


@pytest.mark.parametrize("form", ["{:>6}→{}", "{:>6}\t{}", "{}\t{}", "{}: {}"])
def test_kept_lines_are_exact_and_gaps_name_all_the_others(form):
    lines = [form.format(n, line) for n, line in enumerate(CODE.split("\n"), 1)]

    shown = run("\n".join(["<content>", *lines, "</content>"])).text.split("\n")

    restored = []
    for line in shown[1:-2]:
        gap = re.search(r"omitted: (\d+)-(\d+)\]", line)
        restored += lines[int(gap[1]) - 1 : int(gap[2])] if gap else [line]
    assert restored == lines
    assert (shown[0], shown[-1]) == ("<content>", "</content>")
    assert len(shown) < len(lines)


SPARED = {
    "small": (program(functions=20), read(), {}),
    "offset": (numbered(CODE), read(offset=1), {}),
    "limit": (numbered(CODE), read(limit=400), {}),
    "starts further down": (numbered(CODE, first=30), read(), {}),
    "the tool stopped": (numbered(CODE) + "\n(Showing lines 1-254 of 900)", read(), {}),
    "the tool's cap": (numbered("\n".join(program(functions=500).split("\n")[:2000])), read(), {}),
    "cut by the client": (CODE + "# …900 tokens truncated…\n" + CODE, shell("cat a.py"), {}),
    "sed": (CODE, shell("sed -n 1,400p shop.py"), {}),
    "pipe": (CODE, shell("cat shop.py | head -400"), {}),
    "two files": (CODE, shell("cat a.py shop.py"), {}),
    "another language": (CODE, read("shop.rb"), {}),
    "named by the user": (CODE, read(), {"user_request": "Tidy up shop.py."}),
    "edited": (CODE, read(), {"answered": [Call("0", "Edit", {"file_path": "/a/src/shop.py"})]}),
    "edited in a shell": (CODE, read(), {"answered": [shell("sed -i s/a/b/ src/shop.py")]}),
    "code keeps being asked back": (CODE, read(), {"spared": frozenset({Kind.CODE})}),
    "too little to gain": (CODE[:1500].rpartition("    def")[0] + "x = [1, 2]\n" * 900, read(), {}),
}


@pytest.mark.parametrize(("text", "call", "fields"), SPARED.values(), ids=list(SPARED))
def test_a_read_that_may_be_quoted_is_left_whole(text, call, fields):
    assert run(text, call, **fields) is None


def test_bodies_that_the_request_points_at_stay():
    code = CODE.replace("def step_9(", "def refund(")

    text = run(code, user_request="Why does refund fail when total_31 is zero?").text

    assert set(re.findall(r"total_(\d+) =", text)) == {"9", "31"}
    ast.parse(text)


def test_code_that_does_not_parse_is_reported_without_quoting_it():
    outcome = run(CODE + "def broken(:\n")

    assert outcome == Unable("line 254 does not parse as python")
