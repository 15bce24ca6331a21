from hypothesis import given
from hypothesis import strategies as st

from thinwire.gateway.reports.changes import diff_lines, side_by_side

TEXTS = st.lists(st.sampled_from(["a", " a", "b", "c\r", "", "src/main", "main"]), max_size=30).map(
    "\n".join
)


def test_lines_that_differ_in_spacing_share_a_row_across_a_cut():
    before = "   1\tone\n   2\ttwo\n   3\tthree\n   4\tfour"
    after = "1\tone\n[2 lines omitted]\n4\tfour"

    assert side_by_side(before, after) == [(0, 0), (1, 1), (2, None), (3, 2)]


def test_a_line_that_lost_its_start_stays_beside_its_original():
    rows = side_by_side("src/one.py\nsrc/two.py", "[in src/]\none.py\ntwo.py")

    assert rows == [(None, 0), (0, 1), (1, 2)]


@given(TEXTS, TEXTS)
def test_every_line_of_both_sides_is_shown_once_and_in_order(before, after):
    rows = side_by_side(before, after)

    for side, text in enumerate((before, after)):
        shown = [row[side] for row in rows if row[side] is not None]
        assert shown == list(range(text.count("\n") + 1))


def test_texts_too_long_to_align_are_still_shown_whole():
    rows = side_by_side("x\n" * 30_000, "x")

    assert (len(rows), rows[0], rows[-1]) == (30_001, (0, 0), (30_000, None))


@given(TEXTS, TEXTS)
def test_a_diff_accounts_for_every_line(before, after):
    sizes = [0, 0]
    for line in diff_lines(before, after):
        count = int(line.split()[1]) if line.startswith("@@") else 1
        sizes = [sizes[0] + count * (line[0] != "+"), sizes[1] + count * (line[0] != "-")]
    assert sizes == [before.count("\n") + 1, after.count("\n") + 1]


def test_the_lines_around_a_gap_stay_beside_their_own_originals():
    before = "".join(f"def f{n}():\n    pass\n\n" for n in range(9))
    after = "def f0():\n[lines 2-24 unchanged]\ndef f8():\n    pass\n\n"
    assert side_by_side(before, after)[-4:] == [(24, 2), (25, 3), (26, 4), (27, 5)]


def test_a_references_lines_stay_in_place_even_where_all_lines_are_alike():
    heading = '[Lines marked "unchanged" are the same as in the output of `make`.]'
    after = f"{heading}\nok\n[lines 2-499 of this output unchanged]\nok\nok"

    rows = side_by_side("\n".join(["ok"] * 501), after)

    assert (rows[:3], rows[-2:]) == ([(None, 0), (0, 1), (1, 2)], [(499, 3), (500, 4)])


def test_lines_whose_numbers_were_shortened_share_a_row():
    assert side_by_side("     1→a\n     2→b", "[note]\n1\ta\n2\tb") == [(None, 0), (0, 1), (1, 2)]
