import json

import pytest

from tests.support.agent import block
from tests.support.samples import build_log, source
from thinwire.pipeline.drift import judge
from thinwire.pipeline.tokens import count_tokens
from thinwire.stages.calls import Call
from thinwire.stages.contract import Block, Mode
from thinwire.stages.cut import cut_bulk

WAY = {"mode": Mode.BALANCED, "way_back": "read /recall/1.txt"}
PAGE = "\n".join(
    f"## Part {n}\n"
    + f"The river was high that year and the town {n} moved its market uphill.\n" * 12
    for n in range(30)
)


def cut(text, command="make", **fields):
    """The form, which must also pass the drift gate."""
    proposal = cut_bulk(block(text, command, **WAY | fields))
    assert judge(text, proposal.text, proposal.kind, proposal.markers).refusal is None
    return proposal.text


def test_a_log_keeps_its_errors_summary_head_and_tail_and_counts_the_rest():
    lines = build_log().split("\n")
    marker, *shown = cut(build_log()).split("\n")
    assert {lines[0], lines[299], lines[300], lines[301], lines[-1]} <= set(shown)
    gaps = [int(line.split()[1]) for line in shown if line not in lines]
    assert sum(gaps) + len(shown) - len(gaps) == len(lines)
    assert (
        marker == f"[Shortened: {sum(gaps)} of 601 lines are omitted."
        " For the whole output, read /recall/1.txt]"
    )


def test_a_run_with_no_summary_gets_no_verdict():
    log = build_log().rpartition("\n")[0].replace("error: undefined", "E   ImportError: no")
    shown = cut(log, "pytest")
    assert "E   ImportError: no reference" in shown
    assert "pass" not in shown and "fail" not in shown


@pytest.mark.parametrize("where", ["call", "request"])
def test_what_is_pointed_at_stays(where):
    fields = (
        {"command": "make unit_177.o"}
        if where == "call"
        else {"user_request": "Why is unit_177.o slow?"}
    )
    assert "unit_177.o" not in cut(build_log())
    assert "unit_177.o" in cut(build_log(), **fields)


def test_every_file_with_hits_is_still_named_and_each_hit_keeps_its_line():
    hits = [f"src/mod_{f}.py:{n}:  value = load_{f}(key, {n})" for f in range(90) for n in range(9)]
    shown = cut("\n".join(hits), "rg -n load")
    assert all(f"src/mod_{f}.py" in shown for f in range(90))
    assert {line for line in shown.split("\n") if "value" in line} < set(hits)


def test_a_listing_shows_some_of_every_folder():
    paths = [f"lib/part_{folder}/file_{n}.py" for folder in range(12) for n in range(70)]
    shown = cut("\n".join(paths), "find lib")
    assert all(f"lib/part_{folder}/" in shown for folder in range(12))


def test_json_drops_no_item_or_key_unannounced():
    rows = [{"id": 10**15 + n, "name": f"order {n}", "state": "done"} for n in range(400)]
    rows[200]["refund"], rows[300]["state"] = 5, "failed"
    items = json.loads(cut(json.dumps(rows, indent=2), "curl shop").partition("\n")[2])
    kept = [item for item in items if isinstance(item, dict)]
    assert rows[200] in kept and rows[300] in kept and all(item in rows for item in kept)
    assert len(kept) + sum(int(item.split()[1]) for item in items if isinstance(item, str)) == 400


def test_code_inside_json_and_cjk_text_are_not_broken():
    story = "東京の空は青く、川の水は静かに流れていた。" * 400
    text = json.dumps({"id": "a_1", "patch": source(60), "story": story}, ensure_ascii=False)
    shown = json.loads(cut(text, "curl api").partition("\n")[2])
    assert shown["patch"] == source(60)
    assert story.startswith(shown["story"].partition(" [")[0]) and len(shown["story"]) < 1000


def test_a_web_page_keeps_its_headings():
    page = Block(PAGE, Call("1", "WebFetch", {"url": "http://localhost/"}), count_tokens, **WAY)
    shown = cut_bulk(page).text
    assert len(shown) < len(PAGE) / 2
    assert all(f"## Part {n}\n" in shown for n in range(30))


NEVER = {
    "under 2,000 tokens": (build_log(150), "make", "Bash"),
    "a file": (build_log(), "cat steps.txt", "Bash"),
    "a read tool's output": (build_log(), "steps.log", "Read"),
    "code from any command": (source(200), "python show.py", "Bash"),
    "YAML from any command": (
        "".join(f"  key_{n}: value {n}\n" for n in range(900)),
        "kubectl get",
        "Bash",
    ),
    "prose that is no web page": (PAGE, "tool docs", "Bash"),
    "a sub-agent's report": (build_log(), "", "Task"),
    "the user's words": (build_log() + "\nThe user said: stop", "make", "Bash"),
}


@pytest.mark.parametrize(("text", "command", "tool"), NEVER.values(), ids=list(NEVER))
def test_never_cut(text, command, tool):
    assert cut_bulk(block(text, command, tool, **WAY)) is None


LONG_ERROR = "main.c: error: no member named x in " + "std::vector<int>, " * 15


@pytest.mark.parametrize("opening", ["[1/601] ", "[  5%] ", "[2026-06-18 10:00] ", '{"pid":1}\n'])
def test_a_log_that_opens_like_json_keeps_its_errors(opening):
    log = opening + build_log().replace("error: undefined", f"{LONG_ERROR}\nundefined")
    assert LONG_ERROR in cut(log)


@pytest.mark.parametrize("command", ["mypy .", "mypy . | grep -v test"])
def test_a_compilers_errors_are_no_search_hits(command):
    notes = [f"src/mod_{n // 40}.py:{n}: note: see the docs of load" for n in range(400)]
    errors = [f'src/mod_{n}.py:7: error: Name "x" is not defined' for n in range(10)]
    assert set(errors) <= set(cut("\n".join(sorted(notes + errors)), command).split("\n"))


@pytest.mark.parametrize(
    "error",
    [
        "OSError: [Errno 28] No space left on device",
        "java.io.IOException: Broken pipe",
        "main.c:(.text+0x9): undefined reference to `f'",
        "Illegal instruction (core dumped)",
        "CRITICAL the disk is gone",
    ],
)
def test_an_error_line_stays_however_it_is_worded(error):
    lines = build_log().split("\n")
    assert error in cut("\n".join([*lines[:150], error, *lines[150:]]))


def test_a_log_inside_json_keeps_its_errors():
    text = json.dumps({"job": "build_1", "log": build_log(300)} | {f"k{n}": n for n in range(300)})
    shown = json.loads(cut(text, "curl ci").partition("\n")[2])["log"]
    assert "error: undefined reference to `parse_unit'" in shown.split("\n")
    assert len(shown) < 3000


def test_a_diff_after_json_is_not_cut():
    diff = "@@ -0,0 +1,600 @@\n" + "".join(f"+{line}\n" for line in build_log().split("\n"))
    assert cut_bulk(block('{\n  "pr": 12\n}\n' + diff, "review 12", **WAY)) is None
