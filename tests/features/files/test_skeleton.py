"""`optimize` shows a source file as its declarations, without the bodies of its functions."""

import re

import pytest

from tests.support.programs import EXTENSIONS, program
from thinwire.features.files.code.languages import language_of_path, parse
from thinwire.features.files.documents import Document, Goal
from thinwire.features.files.optimize import optimize_documents
from thinwire.stages.contract import Mode
from thinwire.stages.registry import STAGE_NAMES
from thinwire.stages.text.markers import MARKER
from thinwire.stages.text.signatures import signatures

CODE = program()


def outline(code, name="shop.py", **goal):
    return optimize_documents([Document(code, name, f"/{name}")], Goal(Mode.MAX, **goal)).files[0]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_the_skeleton_parses_and_keeps_every_signature(extension):
    code, name = program(extension), f"shop.{extension}"

    text = outline(code, name).text

    assert "shipping_cost" not in text and MARKER.search(text)
    assert not parse(text.encode(), language_of_path(name)).has_error
    assert len(signatures(code)) >= 50
    assert signatures(text) == signatures(code)


def test_kept_lines_are_exact_and_gaps_name_all_the_others():
    lines = CODE.splitlines()

    *shown, notice = outline(CODE).text.splitlines()

    restored = []
    for line in shown:
        gap = re.search(r"omitted: (\d+)-(\d+)\]", line)
        restored += lines[int(gap[1]) - 1 : int(gap[2])] if gap else [line]
    assert restored == lines and len(shown) < len(lines)
    assert f" of {len(lines)} lines are omitted" in notice


def test_code_that_does_not_parse_is_reported_without_quoting_it():
    file = outline(CODE + "def broken(:\n")
    assert (file.outcome, file.note) == ("unchanged", "line 254 does not parse as python")


def test_it_can_be_disabled_as_a_stage():
    assert "skeleton" in STAGE_NAMES
    assert outline(CODE, disabled_stages=frozenset({"skeleton"})).text == CODE
