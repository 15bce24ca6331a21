"""What holds of the form that all stages make together."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st

from tests.stages import decoders
from tests.stages.outputs import NOISE, rows, shown
from thinwire.stages.contract import Mode

MODES = st.sampled_from([Mode.LOSSLESS, Mode.BALANCED, Mode.MAX])
CALLS = st.sampled_from(["curl shop", "make check", "pytest", "./emit", ("list_orders", {})])
NEEDLESS = ["\\u003c", "\\u003C", "\\/", "\\u00e9", "\\ud83d\\ude00", "\\u000a", "\\ud800"]
SPELLING = st.builds(
    lambda before, escape, after: "".join([*before, escape, *after]),
    st.lists(st.sampled_from(["a ", "é", "<", "\\n", '\\"', "\\\\", "\\t", "\\\\n"]), max_size=40),
    st.sampled_from(NEEDLESS),
    st.lists(st.sampled_from(["b", "\\n", "\\\\"]), max_size=9),
)
HOLDERS = [
    '{"id": 7, "body": "@"}',
    '{\n  "@": [\n    1,\n    2\n  ]\n}',
    '{"exit_code": 0, "stdout": "@\\n"}',
    "[" + ", ".join(f'{{"id": {n}, "body": "@"}}' for n in range(5)) + "]",
    '{"note": "@", "beats": [' + ", ".join(f'{{"seq": {n}}}' for n in range(900)) + "]}",
]


@given(SPELLING, st.sampled_from(HOLDERS), CALLS, MODES)
def test_a_string_keeps_its_own_spelling(spelling, holder, call, mode):
    assert f'"{spelling}' in shown(holder.replace("@", spelling), call, mode=mode)


DATA = {"name": "shop", "tags": ["a", "b"], "lots": [{"id": n, "up": True} for n in range(9)]}
VARIANTS = [
    [json.dumps(DATA, **how) for how in ({"indent": 2}, {"indent": 4}, {}, {"separators": ",:"})],
    [json.dumps({"text": json.dumps(DATA, **how)}) for how in ({}, {"separators": ",:"})],
    ['{\n  "a": "<é"\n}', '{\n  "a": "\\u003cé"\n}', '{\n  "a": "<\\u00e9"\n}'],
    ["PASS", "\x1b[32mPASS\x1b[0m", "\x1b[1;32mPASS\x1b[0m", "PASS\x1b[K"],
    ["retrying the connection now\n" * n + "done" for n in (8, 9)],
]
PAIRS = st.sampled_from(VARIANTS).flatmap(st.permutations)
FRAMES = ["got:\n@\nwant:\n@\n", "got: @\nwant: @\n", "got:\n@\nwant: @\n"]


@given(PAIRS, st.sampled_from(FRAMES), st.sampled_from(["", "FAIL: test_dump\n"]), CALLS, MODES)
def test_unequal_texts_never_look_equal(texts, frame, title, call, mode):
    text = title + frame.replace("@", texts[0], 1).replace("@", texts[1])
    form = shown(text, call, mode=mode)
    got, want = re.search(r"got:\s(.*)\nwant:\s(.*)\n", form, re.DOTALL).groups()
    assert got != want


PARTS = [
    "checking links\n",
    rows("docs/guide/parts/page{n}.md", 3),
    rows("site/static/pages/page{n}.md", 4),
    rows("src/shop/cart.py:{n}:total = {n}", 4),
    rows("integration-suite-linux | Upload artefacts | part {n} of the bundle", 7),
    rows("integration-suite-linux | Upload artefacts | part {n} of the bundle", 40),
]
GROUPS = st.tuples(st.lists(st.sampled_from(PARTS), min_size=1, max_size=3), st.integers(1, 9))


@given(st.lists(GROUPS, min_size=1, max_size=4), MODES)
def test_counts_of_lines_are_true_of_the_form_as_it_is_read(groups, mode):
    """A reader counts the lines that are printed, so repeats are expanded first."""
    text = "".join("".join(parts) * times for parts, times in groups)
    form = shown(text, "make check", mode=mode)
    assert decoders.expand_paths(decoders.expand_prefixes(decoders.expand_repeats(form))) == text


BULK = [
    rows("t/a.py::test_rule[{n}] PASSED", 400) + "400 passed in 1s\n",
    rows("[{n}/399] Building C object part{n}.o", 400),
    rows(NOISE, 400),
]
HEADERS = ["", "Exit code 1\n", "Chunk ID: 8b\nWall time: 1 seconds\nOutput:\n"]
GAP = re.compile(r"\[… (\d+) (?:lines|items)[a-z ]* omitted: (\d+)-(\d+)\]")


@given(st.lists(st.sampled_from(BULK + PARTS), max_size=3), st.sampled_from(HEADERS), MODES)
def test_counts_of_omitted_lines_are_true_of_the_stored_original(parts, header, mode):
    text = header + "".join([BULK[0], *parts])
    form = shown(text, "make check", mode=mode)
    lines, restored, omitted = text.split("\n"), [], 0
    unfolded = decoders.expand_paths(decoders.expand_prefixes(decoders.expand_repeats(form)))
    for line in unfolded.split("\n"):
        if gap := GAP.fullmatch(line):
            assert (int(gap[2]), int(gap[3])) == (len(restored) + 1, len(restored) + int(gap[1]))
            restored += lines[int(gap[2]) - 1 : int(gap[3])]
            omitted += int(gap[1])
        elif not line.startswith("[Shortened"):
            restored.append(line)
    assert restored == lines
    assert not omitted or f"[Shortened: {omitted} lines are omitted." in form


def test_the_count_of_omitted_items_is_true_of_the_stored_original():
    form = shown(json.dumps([{"seq": n} for n in range(900)], indent=2), "curl ci", mode=Mode.MAX)
    omitted = 900 - form.count('"seq"')
    assert omitted > 800 and form.startswith(f"[Shortened: {omitted} items are omitted.")
