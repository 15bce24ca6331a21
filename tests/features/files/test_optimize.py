import ast
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.programs import program
from tests.support.samples import build_log, padded_json
from thinwire.features.files.documents import Document, Goal
from thinwire.features.files.optimize import optimize_documents
from thinwire.pipeline.tokens import encoding
from thinwire.stages.contract import Mode

GUIDE = "# Guide\n\n" + "The shop sells things to people who want them. " * 200
COMMENT = "# Card numbers are never\n# written to the log."
RULE = "Refunds must be approved\nby two people."


def one(text, name="-", mode=Mode.BALANCED, **goal):
    return optimize_documents([Document(text, name)], Goal(mode, **goal))


def project(budget, **goal):
    """`app` imports `near`, which imports `far`."""
    texts = {
        "alone.py": f"{COMMENT}\n" + program(functions=20, name="alone"),
        "app.py": "import near\n" + program(functions=10, name="app"),
        "far.py": program(functions=20, name="far"),
        "guide.md": f"{GUIDE}\n\n{RULE} That is all.\n",
        "near.py": "import far\n" + program(functions=20, name="near"),
    }
    documents = [Document(text, name, f"/{name}", name == "app.py") for name, text in texts.items()]
    return optimize_documents(documents, Goal(max_input_tokens=budget, **goal))


def outcomes(result):
    return {file.name.partition(".")[0]: file.outcome for file in result.files}


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (Mode.OBSERVE, ["unchanged", "unchanged", "unchanged"]),
        (Mode.LOSSLESS, ["unchanged", "folded", "folded"]),
        (Mode.BALANCED, ["unchanged", "elided", "folded"]),
        (Mode.MAX, ["elided", "elided", "folded"]),
    ],
)
def test_what_each_mode_may_change(mode, expected):
    texts = (program(), "\x1b[32mDone\x1b[0m\n" + build_log(), padded_json())

    assert [one(text, mode=mode).files[0].outcome for text in texts] == expected


def test_observe_says_what_balanced_would_save():
    balanced = one(build_log())

    would_save = one(build_log(), mode=Mode.OBSERVE).would_save_tokens

    assert would_save == balanced.tokens_in - balanced.tokens_out > 0


def test_json_stays_json_with_every_digit():
    text = padded_json().replace("0.5", "0.50000000000000000001")

    result = one(text, "package.json", Mode.MAX)

    assert json.loads(result.text, parse_float=str) == json.loads(text, parse_float=str)
    assert result.tokens_out < result.tokens_in


def test_calling_a_text_json_does_not_drop_the_rest_of_it():
    text = f"A title\n{padded_json()}\nA footnote\n"

    assert one(text, language="json").text == text


@pytest.mark.parametrize("text", [program(), build_log() + "\n", padded_json() + "\n"], ids=len)
def test_a_byte_order_mark_and_crlf_survive(text):
    plain = one(text, mode=Mode.MAX)

    dressed = one("\ufeff" + text.replace("\n", "\r\n"), mode=Mode.MAX)

    ids = plain.files[0].recall_id, dressed.files[0].recall_id
    assert plain.text != text
    assert dressed.text == "\ufeff" + plain.text.replace("\n", "\r\n").replace(*ids)


def test_readings_that_end_in_a_return_all_stay():
    readings = [f"07:00:{n:02} INFO pressure {n}.5 bar" for n in range(40)]

    assert (
        one("\r".join(readings), mode=Mode.LOSSLESS, language="log").text.splitlines() == readings
    )


def test_a_log_past_the_block_limit_is_cut_in_pieces():
    result = one("".join(f"INFO job {n % 500} done\n" for n in range(60_000)))

    assert result.tokens_saved > 90


def test_a_budget_takes_no_more_bodies_than_it_needs():
    result = one(program(), target_reduction=0.2)

    assert 20 <= result.tokens_saved < 23
    ast.parse(result.text)


def test_a_file_that_fails_the_gate_goes_out_whole():
    code = "def main():\n" + "".join(f"    step_{n}(value_{n})\n" for n in range(200))

    result = one(code, mode=Mode.MAX, max_input_tokens=50)

    assert result.text == code
    assert "drift gate" in result.files[0].note
    assert "drift gate" in result.shortfall


def test_lossless_mode_withholds_nothing_for_a_budget():
    result = one(program(), mode=Mode.LOSSLESS, max_input_tokens=2000)

    assert result.text == program()
    assert "lossless mode withholds nothing" in result.shortfall


def test_bodies_go_before_files_and_the_furthest_go_first():
    result = project(project(None).tokens_in - 1000)

    assert outcomes(result) == {
        "alone": "elided",
        "app": "unchanged",
        "far": "elided",
        "guide": "unchanged",
        "near": "unchanged",
    }


def test_the_nearest_files_are_chosen_and_directives_survive():
    result = project(1500)

    kept = {name for name, outcome in outcomes(result).items() if outcome != "left out"}
    assert kept == {"app", "near"}
    assert RULE in result.text
    assert COMMENT in result.text
    assert "[3 files are left out." in result.text
    assert result.shortfall is None


def test_a_pinned_file_stays_whole_even_over_the_budget():
    result = project(100, mode=Mode.MAX)

    assert program(functions=10, name="app") in result.text
    assert "pinned files" in result.shortfall
    assert RULE in result.text
    assert result.files[0].note == "its directives did not fit"


@settings(max_examples=25)
@given(st.integers(900, 7000))
def test_the_whole_output_fits_any_budget_that_can_be_met(budget):
    result = project(budget)

    assert result.shortfall is None
    assert len(encoding().encode_ordinary(result.text)) == result.tokens_out <= budget
