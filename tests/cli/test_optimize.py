import json
import re

import pytest
from click.testing import CliRunner

from tests.support.gateway import thinwire
from tests.support.programs import program
from thinwire.cli.main import main
from thinwire.features.files import sources
from thinwire.pipeline.tokens import count_tokens


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "shop.py").write_bytes(program(functions=90).encode())
    monkeypatch.chdir(folder)
    return folder


def run(*arguments, stdin=b""):
    return CliRunner().invoke(main, arguments, input=stdin, catch_exceptions=False)


async def test_what_is_elided_from_a_pipe_is_recalled_byte_for_byte():
    code = ("\ufeff# café\n" + program()).replace("\n", "\r\n")

    done = await thinwire("optimize", "--mode", "max", stdin=code.encode())
    recalled = await thinwire("recall", re.search(r"thinwire recall (\w+)", done.stdout)[1])

    assert "shipping_cost" not in done.stdout
    assert recalled.stdout == code


def test_a_budget_of_ten_is_not_met_and_says_why():
    assert count_tokens(program(functions=90)) > 5000

    done = run("optimize", "shop.py", "--max-input-tokens", "10")

    assert done.exit_code == 1
    assert f"has {count_tokens(done.stdout)} tokens, and the budget is 10" in done.stderr
    assert "signatures" in done.stderr
    assert "def step_89(" in done.stdout


@pytest.mark.parametrize(
    "data", [program().encode() + b"# caf\xe9", program().encode("utf-16")], ids=len
)
def test_text_that_is_not_utf8_passes_unchanged(folder, data):
    (folder / "shop.py").write_bytes(data)

    for source in ("shop.py", "-"):
        assert run("optimize", source, "--mode", "max", stdin=data).stdout_bytes == data


def test_files_that_are_left_out_are_listed_and_recalled(folder):
    data = b"caf\xe9 au lait\r\n" * 900
    (folder / "menu.txt").write_bytes(data)
    (folder / ".env").write_text("KEY=hunter2")

    done = run("optimize", ".", "--max-input-tokens", "3000")

    assert done.exit_code == 0
    assert "skipped .env (likely a secret" in done.stderr
    recall_id = re.search(r"left out menu.txt .* recall (\w+)", done.stderr)[1]
    assert run("recall", recall_id).stdout_bytes == data
    listing = run("recall", re.search(r"For the list, run `thinwire recall (\w+)", done.stdout)[1])
    assert listing.stdout == f"{recall_id}  menu.txt\n"


@pytest.mark.parametrize("share", ["30", "30%", "0.3"])
def test_target_reduction(share):
    result = json.loads(run("optimize", "shop.py", "--target-reduction", share, "--json").stdout)

    assert result["budget_met"] is True
    assert 30 <= result["tokens_saved"] < 32


def test_diff_and_trace(folder):
    done = run("optimize", "shop.py", "--mode", "max", "--diff", "--trace", "trace.json")

    assert "\n-        notify(" in done.stdout
    assert "\n+        ...  # [… 3 lines omitted: 5-7]" in done.stdout
    trace = (folder / "trace.json").read_text()
    (stage,) = json.loads(trace)["files"][0]["stages"]
    assert (stage["name"], stage["metrics"]["gaps"]) == ("skeleton", 90)
    assert "step_1" not in trace


def test_a_second_run_replaces_the_trace_and_does_not_read_it():
    first, second = (run("optimize", ".", "--trace", "trace.json") for _ in range(2))

    assert (second.exit_code, second.stdout) == (0, first.stdout)


def test_language_and_docstrings(folder):
    code = program().replace("order):\n", 'order):\n        """Bills it."""\n')
    (folder / "shop.in").write_text(code)
    flags = ("optimize", "shop.in", "--mode", "max")

    assert run(*flags).stdout == code
    assert "Bills it" not in run(*flags, "--language", "py").stdout
    assert run(*flags, "--language", "py", "--keep-docstrings").stdout.count("Bills it") == 50


def test_nothing_is_withheld_if_it_cannot_be_stored(folder, monkeypatch):
    monkeypatch.setenv("THINWIRE_HOME", str(folder / "shop.py" / "home"))

    done = run("optimize", "shop.py", "--mode", "max")

    assert (done.exit_code, done.stdout) == (2, "")
    assert "THINWIRE_HOME" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], 'cannot read "missing.py"'),
        (["shop.py", "--language", "pyton"], 'Did you mean "python"'),
        (["shop.py", "--target-reduction", "140"], "not a share"),
        (["shop.py", "--target-reduction", "nan"], "not a share"),
        (["shop.py", "--max-input-tokens", "0"], "--max-input-tokens"),
        (["shop.py", "--trace", "shop.py"], "would overwrite"),
        ([".", "--trace", "shop.py"], "would overwrite"),
        (["shop.py", "--trace", "no/trace.json"], "cannot write the trace"),
        ([".", "--exclude", "*.py"], "found no text files"),
    ],
)
def test_bad_input_is_named(arguments, message):
    done = run("optimize", *arguments)

    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


def test_past_a_limit_the_input_is_refused(folder, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILE_MB", 1)
    monkeypatch.setattr(sources, "MAX_TOTAL_MB", 1)
    large = b"a line\n" * 150_000
    for name, data in {
        "large.log": large,
        "a.log": large[:600_000],
        "b.log": large[:600_000],
    }.items():
        (folder / name).write_bytes(data)

    refusals = {
        '"large.log" is over the limit of 1 MB': run("optimize", "large.log"),
        "standard input is over the limit of 1 MB": run("optimize", stdin=large),
        'with "b.log", the inputs are over the limit of 1 MB in all': run("optimize", "."),
    }

    for message, done in refusals.items():
        assert (done.exit_code, done.stdout) == (2, "") and message in done.stderr


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("10:00:00 INFO " + "word " * 420_000, "a line is over the limit of 2 MB"),
        ("10:00:00 INFO started\n", "it was read as log, and balanced mode found nothing"),
    ],
    ids=["a long line", "nothing redundant"],
)
def test_a_log_that_comes_out_unchanged_says_why(text, reason):
    done = run("optimize", "--language", "log", stdin=text.encode())

    assert done.stdout == text and reason in done.stderr
