"""What each lossless stage writes, and what it must leave alone."""

import json

import pytest

from tests.support.agent import block
from tests.support.samples import numbered, padded_json
from thinwire.stages.contract import Mode, Unable
from thinwire.stages.json_fold import fold_json
from thinwire.stages.line_numbers import drop_implied_numbers, unpad_line_numbers
from thinwire.stages.line_prefixes import fold_line_prefixes
from thinwire.stages.paths import fold_paths
from thinwire.stages.registry import BLOCK_STAGES
from thinwire.stages.repeated_lines import fold_repeated_lines
from thinwire.stages.terminal import clean_terminal
from thinwire.stages.text.envelope import open_envelope
from thinwire.stages.unwrap import unwrap

RETRY = "connection refused, retrying\n"
FORMS = {
    "a run of lines": (
        fold_repeated_lines,
        RETRY * 9,
        RETRY + "[the line above repeats 8 more times]\n",
    ),
    "colours, with the failure kept": (
        clean_terminal,
        "\x1b[31mE   ImportError: no module named x\x1b[0m\r\n1 error",
        "E   ImportError: no module named x\r\n1 error",
    ),
    "a progress line": (clean_terminal, "get 1%\rget 50%\rget 100%\ndone", "get 100%\ndone"),
    "frames with other words": (clean_terminal, "get a.whl\rget b.whl", "get a.whl\nget b.whl"),
    "rows that end in a carriage return": (clean_terminal, "a,10\ra,30\r5,6", "a,10\na,30\n5,6"),
    "an error that was drawn over": (clean_terminal, "1 failed\r0 failed", "1 failed\n0 failed"),
    "search hits under a dated path": (
        fold_paths,
        "docs/2026-06-23-plan.md:7:a\ndocs/2026-06-23-plan.md-8-b\ndocs/2026-06-23-plan.md:12:c:d",
        "docs/2026-06-23-plan.md:\n7:a\n8-b\n12:c:d",
    ),
    "a listing": (
        fold_paths,
        "/srv/project/lib/a.py\n/srv/project/lib/b.py\n/srv/project/lib/c.py",
        "/srv/project/lib/\n  a.py\n  b.py\n  c.py",
    ),
    "numbers as written": (
        fold_json,
        '{\n  "big": 12345678901234567890123,\n  "price": 1.10,\n  "e": 1E+2,\n  "e": -0\n}',
        '{"big":12345678901234567890123,"price":1.10,"e":1E+2,"e":-0}',
    ),
    "uniform objects": (
        fold_json,
        json.dumps([{"id": n, "ok": True} for n in range(4)]),
        '[<4 objects, one per line, with keys "id","ok">\n0,true\n1,true\n2,true\n3,true\n]',
    ),
    "Codex's wrapper": (
        unwrap,
        '{"chunk_id":"8b","exit_code":0,"output":"a \\"b\\"\\n\\tc\\n"}',
        '{"chunk_id":"8b","exit_code":0,"output":<<TEXT\na "b"\n\tc\n\nTEXT\n}',
    ),
    "line numbers, with trailing spaces kept": (
        unpad_line_numbers,
        "     9→a  \n    10→\tb\n    11→",
        "9\ta  \n10\t\tb\n11\t",
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_form(name):
    stage, text, expected = FORMS[name]
    command = "grep -rn x" if "search hits" in name else "make"
    call = ("a.py", "Read") if stage is unpad_line_numbers else (command,)
    assert stage(block(text, *call)).text == expected


DIFF = (
    "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1,40 +1,40 @@\n"
    + " retry_the_request()\n" * 38
    + "-x \n+x\n"
)
YAML = "steps:\n" + "  - run: echo the same long command again\n" * 9
UNTOUCHED = {
    "a JSON file": ("cat package.json", padded_json()),
    "a JSON file after cd": ("cd web && head -n 50 package.json", padded_json()),
    "a JSON file in a script": (
        'text(await tools.exec_command({cmd:"cat a.json"}))',
        padded_json(),
    ),
    "a JSON file through sudo": ("sudo cat /etc/docker/daemon.json", padded_json()),
    "a JSON file in a container": ("docker exec app /bin/cat a.json", padded_json()),
    "JSON files through xargs": ("echo a.json | xargs -n1 head -n 99", padded_json()),
    "a file that is named like a log": ("cat .output/a.json jest.log.json", padded_json()),
    "a file that is named like a program": ("cat tree/find.txt", "packages/core/src/a.py\n" * 9),
    "a file that is named like a flag": ("cat colors.sh", "RED='\x1b[31m'\n"),
    "code that a search found": (
        "grep -h use a.rs",
        "".join(f"use crate::pipeline::stages::Stage{n};\n" for n in range(20)),
    ),
    "a file of paths beside a listing": ("ls; cat .gitignore", "packages/core/dist/a.js\n" * 9),
    "dates": ("make", "".join(f"2026/06/{n}\n" for n in range(10, 30))),
    "a diff of numbered rows": ("review 12", "@@ -1,4 +1,4 @@\n 1\ta\n 2\tb\n 3\tc\n-4\td\n+4\te"),
    "YAML": ("sed -n 1,40p ci.yml", YAML),
    "a file with escape codes": ("cat prompt.sh", "PS1='\x1b[31m$ '\rx\n" * 9),
    "a file of padded figures": ("cat table.tsv", numbered("a\nb\nc\nd")),
    "a diff": ("git diff", DIFF),
    "a diff from an unknown program": ("review 12", DIFF),
    "sizes that are no line numbers": ("du -s *", "    40\ta\n     8\tb\n    12\tc"),
    "timestamps": ("make", "".join(f"2026-06-18T04:45:19.{n}Z step {n}\n" for n in range(40))),
    "compiler errors": (
        "make",
        "".join(f"src/deep/main.c:{n}:3: error: no {n}\n" for n in range(40)),
    ),
}


@pytest.mark.parametrize(("command", "text"), UNTOUCHED.values(), ids=list(UNTOUCHED))
def test_no_stage_touches(command, text):
    assert [stage.name for stage in BLOCK_STAGES if stage.run(block(text, command))] == []


@pytest.mark.parametrize("command", ["pytest | tail -50", "make |& sed -n 1p"])
def test_a_filter_in_a_pipe_reads_no_file(command):
    assert fold_repeated_lines(block(RETRY * 9, command))


def test_a_prefix_ends_between_fields_and_spares_error_lines():
    lines = [f"tests/unit/test_parser.py::test_case_{n} PASSED" for n in range(9)]
    failure = "tests/unit/test_parser.py::test_case_9 FAILED"
    folded = fold_line_prefixes(block("\n".join([*lines, failure]))).text.split("\n")
    assert folded[0] == '[each of the next 9 lines starts with "tests/unit/test_parser.py::"]'
    assert (folded[1], folded[-1]) == ("test_case_0 PASSED", failure)


def test_the_place_of_a_search_hit_is_still_folded():
    hits = "\n".join(f"origin/feature-branch:src/a{n}.rs:7:use a::B;" for n in range(20))
    assert '"origin/feature-branch:src/"]' in fold_line_prefixes(block(hits, "git grep -n B")).text


def test_json_that_the_client_truncated_loses_only_its_indentation():
    text = padded_json(40)
    text = text[:900] + "…120 tokens truncated…" + text[-900:]
    assert fold_json(block(text)).text.split("\n") == [line.lstrip() for line in text.split("\n")]


def test_a_broken_wrapper_is_reported():
    assert isinstance(unwrap(block('{"chunk_id":"8b","output":"a\\')), Unable)


def test_the_envelope_holds_the_clients_header_and_notice():
    notice = "\n<system-reminder>\nThe user sent: stop\n</system-reminder>\n"
    assert open_envelope(f"Exit code 1\nboom{notice}") == ("Exit code 1\n", "boom", notice)


def test_max_numbers_every_tenth_line_of_a_long_read():
    text = "\n".join(f"{n}\tline {n}" for n in range(1, 66))
    lines = drop_implied_numbers(block(text, "a.py", "Read", mode=Mode.MAX)).text.split("\n")
    assert "every tenth line" in lines[0] and lines[1:3] == ["1\tline 1", "line 2"]
    assert [line.split("\t")[0] for line in lines if "\t" in line] == [
        str(n) for n in (1, *range(10, 70, 10), 65)
    ]


@pytest.mark.parametrize("call", [("cat ids.tsv",), ("ids.tsv", "read_file")])
def test_a_tables_first_column_is_no_line_number(call):
    assert drop_implied_numbers(block("1\ta\n2\t\n3\tc", *call, mode=Mode.MAX)) is None
