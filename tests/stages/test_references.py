"""A reference has one plain target, and a gain that is worth the look."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import reader
from tests.support.agent import RECALL_FOLDER, Wire
from tests.support.conversation import Conversation, results_in
from tests.support.samples import build_log, numbered, source
from thinwire.stages.contract import Mode

CODE, FAILS = source(), build_log(60)
PASSES = FAILS.replace("1 failed", "0 failed")
EDIT = ("Edit", {"file_path": "a.py", "old_string": "1", "new_string": "2"}, "ok")


def run(command, output):
    return "Bash", {"command": command}, output


def read(text, path="a.py", **more):
    return "Read", {"file_path": path} | more, numbered(text, more.get("offset", 1))


def shown(*steps, **options):
    wire, conversation = Wire(**options), Conversation()
    for step in steps:
        outcome = wire.send(conversation.call(*step))
    return results_in(outcome.body)


def test_a_repeat_names_the_previous_call():
    assert shown(run("make", FAILS), run("make", FAILS))[-1] == (
        "[Identical to the output of the previous `make` call.]"
    )


def test_a_further_repeat_names_the_text_and_not_the_reference():
    assert shown(*[run("make", FAILS)] * 3)[-1] == (
        "[Identical to the output of the last `make` call whose output is printed above.]"
    )


def test_changes_are_shown_with_the_numbers_of_each_gap():
    assert shown(read(CODE), read("import os  \n" + CODE))[-1].split("\n")[:5] == [
        '[Lines marked "unchanged" are the same as in the output of the'
        " previous `Read a.py` call.]",
        "1\timport os  ",
        "2\tdef step_0(value):",
        "3\t    total = value * 0",
        "[lines 4-161 unchanged; they were lines 3-160]",
    ]


def test_a_gap_says_when_its_numbers_are_not_a_files():
    text = shown(run("cat a.py", CODE), run("sed -n 41,160p a.py", CODE.split("\n", 40)[-1]))[-1]
    assert "[lines 3-120 of this output unchanged; they were lines 43-160]" in text


SAME_THING = {
    "a file that the agent wrote": (
        ("Write", {"file_path": "a.py", "content": CODE}, "ok"),
        read(CODE),
    ),
    "a file read by another tool": (run("cat a.py", CODE), read(CODE + "end")),
    "a poll": (run("check", FAILS), run("sleep 5; check 2>&1 | tail -99", PASSES)),
    "a commit's hooks": (
        run('git commit -m "a"', FAILS),
        run("git add . && git commit -m 'b'", PASSES),
    ),
}


@pytest.mark.parametrize("steps", SAME_THING.values(), ids=list(SAME_THING))
def test_compared_with(steps):
    assert shown(*steps)[-1].startswith('[Lines marked "unchanged"')


PROSE = "".join(
    f"The gateway keeps rule {n} of the manual for as long as it runs.\n" for n in range(80)
)
CONFLICT = CODE + "<<<<<<< HEAD\na = 1\n=======\na = 2\n>>>>>>> main\n"
LEFT_WHOLE = {
    "a like file": (read(CODE, "b.py"), read(CODE + "end")),
    "a like file in a shell": (run("cat b.py", CODE), run("cat a.py", CODE + "end")),
    "a like command": (run("check prod", FAILS), run("check dev", PASSES)),
    "another folder": (run("cd a && check", FAILS), run("cd b && check", PASSES)),
    "an output before the previous": (run("make", FAILS), run("make", "ok"), run("make", FAILS)),
    "a reference as the previous": (read(CODE), read(CODE + "a"), EDIT, read(CODE + "b")),
    "an image as the previous": (
        read(CODE),
        ("Read", {"file_path": "a.py"}, [{"type": "image"}]),
        read(CODE),
    ),
    "a merge conflict": (read(CODE), read(CONFLICT)),
    "a short range": (read(CODE), read(source(10), offset=1, limit=40)),
    "prose": (read(PROSE, "a.md"), read(PROSE, "a.md")),
    "a sub-agent's report": (("Task", {"prompt": "Look."}, CODE),) * 2,
    "a small gain": (run("make", build_log(5)),) * 2,
    "mostly new text": (read(source(9)), read(source(9) + source(40, "other"))),
    "lines that have only moved": (
        run("check", FAILS),
        run("check", "\n".join(FAILS.split("\n")[::-1])),
    ),
}


@pytest.mark.parametrize("steps", LEFT_WHOLE.values(), ids=list(LEFT_WHOLE))
def test_no_reference_for(steps):
    assert not reader.is_reference(shown(*steps)[-1])


def test_a_hunk_is_shown_whole_or_not_at_all():
    def diff(last):
        first, second = ("".join(f"+{x}\n" for x in source(n, "f").splitlines()) for n in (20, 3))
        return f"--- a/a\n+++ b/a\n@@ -0,0 +1,80 @@\n{first}@@ -5,0 +81,13 @@\n{second}{last}"

    new = diff("+changed \n")
    delta = shown(run("git diff", diff("+old\n")), run("git diff", new))[-1]
    gap = "@@ -0,0 +1,80 @@\n[lines 4-83 of this output unchanged]\n"
    assert delta.endswith(gap + new[new.index("@@ -5") :])


def jobs(failed=None):
    """The name stands far from the value that changes, after it, and a level above it."""
    members = {f"k{k}": k for k in range(14)}
    return [
        {"steps": [members | {"conclusion": "failure" if n == failed else "success"}]}
        | {f"m{k}": k for k in range(14)}
        | {"name": f"job-{n}"}
        for n in range(30)
    ]


def sections(heading, row):
    def text(failed=None):
        state = {(failed, 30): "failure"}
        lots = (
            (n, [row.format(k, state.get((n, k), "success")) for k in range(60)]) for n in range(20)
        )
        return "\n".join(line for n, lines in lots for line in (heading.format(n), *lines))

    return text


OWNED = {
    "JSON": (read, lambda failed=None: json.dumps(jobs(failed), indent=2)),
    "YAML": (read, sections("- name: job-{}", "  key{}: {}")),
    "INI": (read, sections("[job-{}]", "key{} = {}")),
    "code": (read, sections("class Lot: # job-{}", "    check({}, {});")),
    "a report": (lambda text: run("./status", text), sections("== job-{}", "part{} {}")),
    "a heading like its rows": (lambda text: run("./status", text), sections("job-{}", "p{} {}")),
}


@pytest.mark.parametrize(("call", "text"), OWNED.values(), ids=list(OWNED))
def test_a_changed_value_keeps_its_record_and_headings(call, text):
    delta = shown(call(text()), call(text(failed=11)))[-1]
    assert reader.is_reference(delta) and "failure" in delta and "job-11" in delta


def test_a_changed_hunk_keeps_the_name_of_its_file():
    def diff(last):
        hunk = "@@ -0,0 +1,80 @@\n" + "".join(f"+{x}\n" for x in source(20).splitlines())
        files = (f"diff --git a/{n} b/{n}\n--- a/{n}\n+++ b/{n}\n{hunk}" for n in "xyz")
        return "".join(files) + f"@@ -5,0 +81 @@\n+{last}\n"

    delta = shown(run("git diff", diff("old")), run("git diff", diff("new")))[-1]
    assert reader.is_reference(delta) and "diff --git a/z b/z\n--- a/z\n+++ b/z\n" in delta


def test_no_gap_counts_lines_that_were_shown_folded():
    steps = (run("gh run view --json jobs", json.dumps(jobs(n), indent=2)) for n in (None, 11))
    assert not reader.is_reference(shown(*steps)[-1])


def test_two_outputs_are_not_the_same_because_their_cuts_are():
    log = build_log()
    first, second = shown(
        run("make", log), EDIT, run("make", log.replace("unit_200.o in 6", "unit_200.o in 7")),
        recall_folder=RECALL_FOLDER,
    )[::2]  # fmt: skip
    assert first.startswith("[Shortened") and not reader.is_reference(second)


@pytest.mark.parametrize("edit", [EDIT, run("sed -i s/1/2/ a.py", "")], ids=["tool", "shell"])
def test_a_test_loop_costs_no_more_than_in_lossless(edit):
    steps = [run("make test", build_log()), edit] * 4
    sizes = {
        mode: sum(map(len, shown(*steps, mode=mode, recall_folder=RECALL_FOLDER)))
        for mode in (Mode.BALANCED, Mode.LOSSLESS)
    }
    assert sizes[Mode.BALANCED] < sizes[Mode.LOSSLESS] < 1.1 * len(build_log())


LINE = st.sampled_from(["}", "", "    return nil"]) | st.integers(0, 60).map(
    lambda n: f"    value_{n} := compute(input, {n}) // step {n}  "
)


@given(
    st.lists(LINE, max_size=20),
    st.lists(
        st.tuples(st.integers(0, 120), st.integers(0, 4), st.lists(LINE, max_size=4)), max_size=3
    ),
    st.lists(st.none() | st.integers(1, 50), min_size=2, max_size=2),
)
def test_a_second_read_expands_to_its_lines_and_their_numbers(filler, edits, firsts):
    old = [*filler, *source(25).split("\n"), *filler]
    new = list(old)
    for at, removed, added in edits:
        new[at : at + removed] = added
    texts = [
        numbered("\n".join(x), n) if n else "\n".join(x)
        for x, n in zip((old, new), firsts, strict=True)
    ]

    before, after = shown(*(("Read", {"file_path": "a"}, text) for text in texts))

    assert reader.is_reference(after)
    assert reader.expand(after, [("Read a", None, before)]) == reader.numbered_lines(texts[1])
