import pytest
from hypothesis import given
from hypothesis import strategies as st

from thinwire.features import recall as module
from thinwire.features.recall import PAGE_BYTES, excerpt, page_of
from thinwire.pipeline.rewrite.recall import recall_failed
from thinwire.store.errors import UserError

TEXT = "one\r\ntwo \x0c 2\n\nfour \nfive"


@pytest.mark.parametrize(
    ("lines", "pattern", "expected"),
    [
        ("2", None, "two \x0c 2\n"),
        ("1-3", None, "one\r\ntwo \x0c 2\n\n"),
        ("4-", None, "four \nfive"),
        ("-1", None, "one\r\n"),
        ("5-99", None, "five"),
        (None, "e$", "1:one\n5:five\n"),
        ("2-", "o", "2:two \x0c 2\n4:four \n"),
        (None, "(?i)FOUR", "4:four \n"),
        (None, r"\w{8}-\w{4}-\w{4}-\w{4}-\w{12}-\w{40}", ""),
    ],
)
def test_a_part_comes_back_exactly(lines, pattern, expected):
    assert excerpt(TEXT, lines, pattern) == expected


@given(st.text())
def test_the_whole_is_the_whole(text):
    assert excerpt(text) == text


@pytest.mark.parametrize(
    ("lines", "pattern", "words"),
    [
        ("ten", None, "not a line range"),
        ("-", None, "not a line range"),
        ("1 2", None, "not a line range"),
        ("0-2", None, "first line is 1"),
        ("3-2", None, "runs upward"),
        ("6-", None, "only 5 lines"),
        (None, "(", "not a regular expression"),
        (None, "(?:(?:a{999}){999}){999}", "too large"),
    ],
)
def test_a_bad_request_is_explained_and_is_no_failed_recall(lines, pattern, words):
    with pytest.raises(UserError, match=words) as error:
        excerpt(TEXT, lines, pattern)
    assert not recall_failed(str(error.value), is_error=True)


def test_a_search_that_would_never_end_is_stopped(monkeypatch):
    monkeypatch.setattr(module, "_SEARCH_SECONDS", 0.05)
    with pytest.raises(UserError, match="took too long"):
        excerpt("a" * 80 + "!", pattern="^(a|aa)+$")


def test_a_match_in_a_very_long_line_comes_with_its_surroundings():
    found = excerpt("x" * 5000 + "needle needle" + "y" * 5000, pattern="needle")
    assert found == f"1:…{'x' * 200}needle needle{'y' * 193}…\n"


@pytest.mark.parametrize(
    "text", ["a line of é\n" * 8000, "x" + "語" * 30_000], ids=["lines", "one line"]
)
def test_pages_add_up_to_the_text(text):
    pages = [page_of(text, n).split("\n[Page ")[0] for n in (1, 2, 3)]
    assert "".join(pages) == text
    assert all(len(page.encode()) <= PAGE_BYTES for page in pages)
    assert pages[0].endswith(text[-1])
    assert page_of(text, 1).endswith("[Page 1 of 3. Call again with page 2.]")
    with pytest.raises(UserError, match="the last is 3"):
        page_of(text, 4)
