"""The default drops what a test's or a build's report says went well, and nothing else."""

import re

import pytest

from tests.stages.outputs import cut, rows
from thinwire.stages.contract import Mode

GAP = re.compile(r"\[… (\d+) lines of (?:passes|progress) omitted: (\d+)-(\d+)\]")
GREEN, END = "\x1b[32m", "\x1b[0m"
PYTEST = "==== 1 failed, 400 passed in 0.41s ===="
JEST = "Tests:       1 failed, 400 passed, 401 total"
# The command, how it reports a pass, a failure, and its totals.
REPORTS = {
    "pytest": ("./ci", "t/a.py::test_b[cart {n}] PASSED  [{s:3}%]", "t/a.py::c FAILED", PYTEST),
    "pytest in colour": (
        "pytest",
        f"t/a.py::test_b[{{n}}] {GREEN}PASSED{END}\x1b[31m [{{s:3}}%]{END}",
        "t/a.py::c ERROR",
        f"\x1b[31m== 1 error{END}, {GREEN}400 passed{END} in 61.2s (0:01:01) =={END}",
    ),
    "xdist": (
        "pytest -n 2",
        "t/a.py::test_{n} \n[gw{d}] [{s:3}%] PASSED t/a.py::test_{n} ",
        "t/a.py::c \n[gw0] [ 50%] FAILED t/a.py::c",
        PYTEST,
    ),
    "unittest": (
        "./ci",
        "test_{n} (a.T.test_{n}) ... ok",
        "c (a.T.c) ... FAIL",
        "Ran 401 tests in 1s",
    ),
    "cargo": (
        "./ci",
        "test cart::rule_{n} ... ok",
        "test cart::tax ... FAILED",
        "test result: FAILED. 400 passed; 1 failed; 0 filtered out; finished in 0.01s",
    ),
    "go": (
        "go test -v ./...",
        "=== RUN   TestRule{n}\n--- PASS: TestRule{n} (0.00s)",
        "=== RUN   TestHangs",
        "FAIL\tshop\t0.006s",
    ),
    "ctest": (
        "ctest",
        "  Start {n}: rule{n}\n{n}/401 Test #{n}: rule{n} .....   Passed    0.00 sec",
        "  Start 9: tax\n9/401 Test #9: tax .....***Failed    0.00 sec",
        "99% tests passed, 1 tests failed out of 401",
    ),
    "GoogleTest": (
        "./unit",
        "[ RUN      ] Cart.Rule{n}\n[       OK ] Cart.Rule{n} (0 ms)",
        "[ RUN      ] Cart.Tax\n[  FAILED  ] Cart.Tax (0 ms)",
        "[  PASSED  ] 400 tests.",
    ),
    "jest": ("./ci", "    ✓ throws an error for rule {n} ({d} ms)", "    ✕ taxes (1 ms)", JEST),
    "jest's files": (
        "npm test",
        "PASS src/part{n}.test.ts",
        "FAIL src/tax.test.ts",
        "Test Suites: 1 failed, 400 passed, 401 total",
    ),
    "vitest": (
        "./ci",
        " ✓ a.ts > rule {n} {d}ms",
        " ↓ a.ts > tax",
        "Tests  400 passed | 1 skipped (401)",
    ),
    "mocha": ("npx mocha", "  ✔ prüft die Regel {n}", "  1) taxes", "  400 passing (20ms)"),
    "node": (
        "node --test",
        "✔ rule {n} (0.{n}ms)",
        "✖ tax (1ms)",
        "\u2139 tests 401\n\u2139 pass 400",
    ),
    "TAP": (
        "./t",
        "# Subtest: r{n}\nok {n} - r{n}\n  ---\n  duration_ms: 0.{n}\n  ...",
        "# Subtest: tax\nnot ok 9 - tax\n  ---\n  duration_ms: 0.1\n  ...",
        "1..401",
    ),
    "Maven": (
        "mvn test",
        "[INFO] Running a.R{n}\n[INFO] Tests run: 2, Failures: 0, Errors: 0, Skipped: 0,"
        " Time elapsed: 0.00{d} s -- in a.R{n}",
        "[WARNING] Tests run: 2, Failures: 0, Errors: 0, Skipped: 1, Time elapsed: 0 s -- in a.T",
        "[WARNING] Tests run: 802, Failures: 0, Errors: 0, Skipped: 1",
    ),
    "Gradle": (
        "./ci",
        "Cart > rule{n}() PASSED",
        "Cart > t() FAILED",
        "401 tests completed, 1 failed",
    ),
    "dotnet": (
        "./ci",
        "  Passed Shop.Rule{n} [{d} ms]",
        "  Failed Shop.T [1 ms]",
        "Total tests: 401",
    ),
    "bun": ("bun test", "(pass) rule {n} [0.{d}ms]", "(fail) tax [0.1ms]", " 400 pass\n 1 fail"),
    "CMake": (
        "make",
        "[{s:3}%] Building C object src/part{n}.c.o",
        "a.c:1:2: warning: unused",
        "[100%] Built target shop",
    ),
    "cargo build": (
        "cargo build",
        "   Compiling part{n} v1.{d}.0",
        "warning: unused import",
        "    Finished `dev` profile [unoptimized] target(s) in 9.1s",
    ),
}


def default(text, call, **fields):
    return cut(text, call, Mode.BALANCED, **fields)


def report(line, odd, totals):
    return rows(line, 200) + odd + "\n" + rows(line, 200, 400) + totals + "\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("call", "line", "odd", "totals"), REPORTS.values(), ids=list(REPORTS))
def test_passes_go_and_failures_and_totals_stay(call, line, odd, totals, ending):
    text = report(line, odd, totals).replace("\n", ending)

    form = default(text, call).replace("\r", "")

    assert f"\n{odd}\n" in form and form.endswith(f"{totals}\n") and len(form) < len(text) / 10
    assert len(GAP.findall(form)) == 2


@pytest.mark.parametrize(("call", "line", "odd", "_"), REPORTS.values(), ids=list(REPORTS))
def test_without_totals_nothing_goes(call, line, odd, _):
    text = report(line, odd, "Killed")
    assert default(text, call) == text


@pytest.mark.parametrize(
    "line",
    [
        "✓ tax (skipped)",
        "✓ tax # TODO later",
        "✓ tax.test.ts (3 tests | 1 failed)",
        "✓ tax (retry x2)",
        "✓ tax: DeprecationWarning",
        "✓ tax (9000 ms)",
        f"\x1b[33m✓{END} tax",
        "✓ refund_in_full",
        "levy on täynnä",
    ],
)
def test_a_pass_that_says_more_or_was_asked_about_stays(line):
    text = report("✓ rule {n} ({d} ms)", line, JEST)
    form = default(text, "jest", user_request="Does refund_in_full run?")
    assert line in form and GAP.search(form)


TICKS = rows("✓ node-{n} answers ({d} ms)", 400)
NO_REPORT = {
    "a health check": ("./health", TICKS + "400 passed, 0 failed in 3.1s"),
    "a health check by make": ("make check", rows("host-{n} ... ok", 400) + "400 checks passed"),
    "a list of jobs": ("gh pr checks 7", rows("✓ unit tests {n}  1m{s}s", 400) + "400 successful"),
    "rows of results": ("sqlite3 ci", rows("test_rule_{n} PASSED", 400) + "(400 rows)"),
    "rows beside totals": ("./ci", rows("{n},order,passed", 400) + JEST),
    "more marks than tests": ("pytest -s", TICKS + "== 2 passed in 1s =="),
    "far fewer marks than tests": ("pytest -s", TICKS + "== 900 passed in 1s =="),
    "a failed test's own output": ("pytest", f"--- Captured stdout call ---\n{TICKS}{PYTEST}"),
    "passes that a filter chose": ("jest | grep ✓", TICKS + JEST),
    "a saved report": ("cat ci.log", TICKS + JEST),
    "numbered work": ("make import", rows("[{n}/399] Building invoice {n} for {d} EUR", 400)),
    "numbered checks": ("make", rows("[{n}/399] Checking host{n}.example", 400)),
}


@pytest.mark.parametrize(("call", "text"), NO_REPORT.values(), ids=list(NO_REPORT))
def test_a_mark_of_success_is_no_evidence_alone(call, text):
    assert default(text, call) == text


def test_the_end_of_a_report_is_a_report():
    assert GAP.search(default(TICKS + "Tests: 900 passed, 900 total", "jest | tail -n 401"))
