"""Each lossless stage can be undone. Every property says up to what equivalence."""

import json
import re

from hypothesis import assume, given
from hypothesis import strategies as st

from tests.stages import decoders
from tests.support import reader
from tests.support.agent import block
from thinwire.stages.contract import Mode
from thinwire.stages.json_fold import fold_json
from thinwire.stages.line_numbers import drop_implied_numbers, unpad_line_numbers
from thinwire.stages.line_prefixes import fold_line_prefixes
from thinwire.stages.paths import fold_paths, shorten_echoed_path
from thinwire.stages.repeated_lines import fold_repeated_lines
from thinwire.stages.terminal import clean_terminal
from thinwire.stages.unwrap import unwrap

LINE = st.text(st.characters(exclude_characters="\n"), max_size=40)
WORDS = st.text("abcxyz 語é", min_size=1, max_size=12)
FOLDER = st.sampled_from(
    ["src/", "packages/core/", "2026-06-23-plan/", "./a/", "/srv/app/", "lib/"]
)
PATH = st.builds(
    lambda folders, name: "".join(folders).replace("//", "/") + name,
    st.lists(FOLDER, min_size=1, max_size=4),
    st.sampled_from(["main.go", "util.py", "2026-01-02-12-notes.md", "sub/"]),
)
SCALAR = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
STRING = WORDS | st.lists(st.text('ab "\\\t語', max_size=9), max_size=9).map("\n".join)
VALUE = st.recursive(
    SCALAR | STRING,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(WORDS, inner, max_size=3)
        | st.lists(st.fixed_dictionaries({"id": inner, "a b": SCALAR}), min_size=4, max_size=5)
    ),
    max_leaves=15,
)


def form(stage, text, *call, **fields):
    proposal = stage(block(text, *call, **fields))
    assume(proposal is not None)
    return proposal.text


@given(st.lists(st.tuples(st.lists(LINE, min_size=1, max_size=3), st.integers(1, 30)), min_size=1))
def test_repeated_lines_expand_exactly(runs):
    text = "\n".join(line for group, count in runs for line in group * count)
    assert decoders.expand_repeats(form(fold_repeated_lines, text)) == text


@given(
    st.lists(
        st.tuples(PATH, st.sampled_from(["::", "\t", ": "]), st.lists(LINE, min_size=8)),
        min_size=1,
        max_size=3,
    )
)
def test_line_prefixes_expand_exactly(runs):
    text = "\n".join(f"job {path}{end}{line}" for path, end, lines in runs for line in lines)
    assert decoders.expand_prefixes(form(fold_line_prefixes, text)) == text


HITS = st.builds(
    lambda path, hits: [f"{path}x.py{mark}{n}{mark}{text}" for n, mark, text in hits],
    PATH,
    st.lists(st.tuples(st.integers(1, 999), st.sampled_from(":-"), LINE), min_size=2, max_size=5),
)
OTHER = st.lists(st.sampled_from(["", "--", "12:stray", "  indented", "Found 4 files"]), max_size=2)


@given(st.lists(HITS | st.lists(PATH, min_size=3).map(sorted) | OTHER, min_size=1, max_size=6))
def test_paths_expand_to_what_the_original_does(groups):
    """Exactly, unless the original is itself in the form of a tree or of headings."""
    text = "\n".join(line for group in groups for line in group)
    folded = form(fold_paths, text, "rg -n x")
    assert decoders.expand_paths(folded) == decoders.expand_paths(text)


@given(VALUE, st.sampled_from([2, 4, "\t", None]), st.booleans())
def test_json_keeps_every_key_value_and_digit(value, indent, escaped):
    """Up to spacing."""
    text = json.dumps({"result": value}, indent=indent, ensure_ascii=escaped)
    restored = decoders.expand_json(form(fold_json, text))
    assert decoders.exact_json(restored) == decoders.exact_json(text)


@given(st.lists(LINE | st.just("TEXT"), min_size=2).map("\n".join), st.integers())
def test_unwrapped_output_is_the_same_json(output, code):
    text = json.dumps(
        {"chunk_id": "8b7329", "exit_code": code, "output": output}, ensure_ascii=False
    )
    restored = decoders.expand_json(form(unwrap, text, "cat notes.txt"))
    assert decoders.exact_json(restored) == decoders.exact_json(text)


@given(st.lists(LINE, min_size=3), st.integers(1, 99_990), st.sampled_from("→\t"))
def test_line_numbers_and_their_lines_survive(lines, first, separator):
    """Up to the padding, and which separator follows the number."""
    text = "\n".join(f"{n:>6}{separator}{line}" for n, line in enumerate(lines, first))
    unpadded = form(unpad_line_numbers, text, "a.py", "Read")
    assert reader.numbered_lines(unpadded) == list(enumerate(lines, first))


@given(
    st.lists(LINE | st.sampled_from(["", "7\tseven", "8: eight"]), min_size=3, max_size=9),
    st.sampled_from([1, 20]),
    st.integers(1, 999),
    st.sampled_from([Mode.BALANCED, Mode.MAX]),
)
def test_a_line_number_goes_only_where_its_neighbours_imply_it(lines, times, first, mode):
    lines = list(enumerate(lines * times, first))
    text = "\n".join(f"{n}\t{line}" for n, line in lines)
    thinned = form(drop_implied_numbers, text, "a.py", "Read", mode=mode)
    assert reader.numbered_lines(thinned) == lines
    assert mode is Mode.MAX or all(f"{n}\t{line}" in thinned for n, line in lines if line)


@given(PATH.filter(lambda path: not path.endswith("/")))
def test_an_echoed_path_is_the_one_in_the_call(path):
    text = f"The file {path} has been updated successfully."
    name = path.rpartition("/")[2]
    assert form(shorten_echoed_path, text, path, "Edit").replace(f" {name} ", f" {path} ") == text


STYLE = st.sampled_from(["", "\x1b[0m", "\x1b[K", "\x1b[?25l"])
STEPS = st.lists(st.integers(0, 100)).map(lambda steps: [*sorted(steps), 100])


@given(st.lists(st.tuples(STYLE, WORDS, STEPS), min_size=1, unique_by=lambda row: row[1].strip()))
def test_terminal_output_is_what_a_terminal_ends_up_showing(rows):
    """Up to modes, and the earlier values of a progress line."""
    text = "\n".join("\r".join(f"{style}{w} {n}%" for n in steps) for style, w, steps in rows)
    assert form(clean_terminal, text) == "\n".join(f"{w} {steps[-1]}%" for _, w, steps in rows)


MOVE = st.sampled_from(["\r", "\n", "\r\n", "\x1b[2A", "\x1b[3;9H", "\x1bM", "\x1b[1G", "\x08\x08"])


@given(st.lists(st.tuples(st.text("abc 123", max_size=6), MOVE), min_size=1))
def test_terminal_loses_no_word_wherever_the_cursor_goes(frames):
    cleaned = form(clean_terminal, "".join(text + move for text, move in frames))

    def letters(lines):
        return {re.sub(r"[\d\s]", "", line) for line in lines} - {""}

    assert letters(cleaned.split("\n")) == letters(text for text, _ in frames)


CODE_LINE = st.sampled_from(["}", "", "    return nil"]) | st.integers(0, 60).map(
    lambda n: f"    value_{n} := compute(input, {n}) // step {n}  "
)
EDIT = st.tuples(st.integers(0, 80), st.integers(0, 4), st.lists(CODE_LINE, max_size=4))
