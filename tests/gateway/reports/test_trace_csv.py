import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thinwire.gateway.reports.trace_csv import csv_line


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", " =1", "\t=1", "\uff1d1"])
def test_a_text_that_could_be_a_formula_gets_an_apostrophe(text):
    assert next(csv.reader([csv_line([text])]))[0].startswith("'")


def test_numbers_and_plain_texts_stay_as_they_are():
    assert csv_line([-3, -0.5, None, "gpt-6", "a, b; c"]) == '-3,-0.5,,gpt-6,"a, b; c"'


@given(st.text('=+-@;,"\t\r\n a', max_size=12), st.sampled_from(",;\t"))
def test_no_cell_starts_a_formula_whatever_the_spreadsheet_splits_at(text, delimiter):
    lines = csv_line(["id", text, "end"]).splitlines(keepends=True)

    for row in csv.reader(lines, delimiter=delimiter):
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)
