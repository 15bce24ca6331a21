"""The caps that keep work in proportion to size. benchmarks/hard_inputs.py times them."""

import json

import pytest

from tests.support.agent import block
from tests.support.samples import source
from thinwire.features.files.code.gaps import find_gaps
from thinwire.features.files.code.languages import LANGUAGES, first_bad_line, parse
from thinwire.pipeline.dialects.contract import tool_names
from thinwire.stages.content_hash import refer_back
from thinwire.stages.contract import Shown, Unable
from thinwire.stages.text.relevance import Terms
from thinwire.stages.text.thinning import cut_json

HARD_CODE = {
    "comments that never close": ("javascript", "/* a b c;\n" * 2000),
    "continued lines": ("python", "def f():\n    x = 1\n" + "        \\\n" * 2000 + "y"),
    "errors that fork the parser": ("tsx", "=> } a " * 150),
    "errors that run on": ("rust", ") ` : | " * 600),
    "brackets that may open types": ("typescript", "a<b," * 2000),
    "a very deep tree": ("javascript", "a" + ".then(() => { /* must */ })\n" * 600),
}


@pytest.mark.parametrize(("language", "code"), HARD_CODE.values(), ids=list(HARD_CODE))
def test_code_that_would_stall_the_parser_is_given_up(language, code):
    outcome = find_gaps(code, LANGUAGES[language], keep_docs=True)
    assert outcome == Unable(f"it would take too much work to parse as {language}")


def test_nested_namespaces_do_not_multiply_names():
    tool = {"name": "recall"}
    for _ in range(12):
        tool = {"name": "n" * 5000, "tools": [tool]}
    assert sum(map(len, tool_names([tool]))) < 1000


def test_arrays_deep_inside_arrays_stay_whole():
    innermost = json.dumps([{"n": n} for n in range(200)])

    def nested(depth):
        return ("[" + "1," * 100) * depth + innermost + "]" * depth

    assert cut_json(nested(2), Terms()).omitted and not cut_json(nested(20), Terms()).omitted


def test_a_short_block_is_not_looked_for_in_a_huge_text():
    earlier = [Shown("old", source(2000), block("").call, exact=source(2000))]
    assert refer_back(block(source(5), earlier=earlier)) is None
    assert refer_back(block(source(50), earlier=earlier)) is not None


@pytest.mark.parametrize("language", LANGUAGES.values(), ids=list(LANGUAGES))
def test_what_is_given_up_counts_as_not_parsing(language):
    assert first_bad_line(parse(b"(" * 900, language), language) == 1
