"""`max` thins lines and items by their shape, and the default never does."""

import json
import random
import re
import uuid

import pytest

from tests.stages.outputs import NOISE, amid_noise, cut, rows, shown
from tests.support.samples import build_log, source
from thinwire.stages.contract import Mode
from thinwire.stages.text.markers import MARKER


def id_of(n):
    return uuid.uuid5(uuid.NAMESPACE_OID, str(n))


GAP = re.compile(r"\[… (\d+) (?:lines|items) omitted: (\d+)-(\d+)\]")
PODS = "NAME          READY   STATUS    RESTARTS\n" + rows("api-{n:04}   1/1   Running   0", 600)
REDUNDANT = {
    "a log": rows(NOISE, 600),
    "a log with Windows line ends": rows(NOISE + "\r", 600),
    "a log in Russian": rows("07:{m:02}:{s:02} получен пакет {n}", 600),
    "two phases": rows("INFO opened job {n}", 400) + rows("DEBUG closed job {n}", 400),
    "two kinds of object": rows('{{"opened":{n}}}\n{{"closed":{n},"tries":{d}}}', 600),
    "syslog": rows("May  6 07:{m:02}:{s:02} gate cron[{n}]: session opened", 600),
    "a container's log": rows("web-1  | " + NOISE, 600),
    "a CI log": rows("build\tUpload\t2030-05-06T07:{m:02}:{s:02}.1234567Z sent part {n}", 600),
    "an access log": rows(
        '10.0.0.{d} - - [06/May/2030:07:{m:02}:{s:02} +0000] "GET /cart/{n} HTTP/1.1" 200 {n}', 600
    ),
    "ids": "".join(f"INFO took {id_of(n)} at {id_of(-n).hex}\n" for n in range(600)),
    "steps": rows("[{n}/600] Linking target unit{n}", 600),
    "unittest": rows("test_{n} (tests.shop.Cart.test_{n}) ... ok", 600),
    "cargo": rows("test cart::rule_{n} ... ok", 600),
    "TAP": rows("ok {n} - case {n}", 600),
    "a table": PODS,
    "psql": " id | state | total\n----+-------+------\n" + rows(" {n} | paid  | {d}.50", 600),
    "JSON Lines": rows('{{"at":"07:{m:02}:{s:02}","msg":"sent part {n} on","error":null}}', 600),
    "one error, logged again": rows("2030-05-06 07:{m:02}:{s:02} ERROR port 80 is taken", 600),
}


@pytest.mark.parametrize("text", REDUNDANT.values(), ids=list(REDUNDANT))
def test_the_redundant_goes_and_each_gap_names_its_lines(text):
    lines = text.split("\n")
    marker, *form = cut(text).split("\n")
    restored, omitted = [], 0
    for line in form:
        gap = GAP.fullmatch(line)
        restored += lines[int(gap[2]) - 1 : int(gap[3])] if gap else [line]
        omitted += int(gap[1]) if gap else 0
        assert not gap or int(gap[3]) - int(gap[2]) + 1 == int(gap[1]) >= 10
    assert restored == lines and len(form) < len(lines) / 4
    assert marker.startswith(f"[Shortened: {omitted} lines are omitted. ")
    assert marker.endswith(" For the whole output, read /recall/1.txt]")


@pytest.mark.parametrize("text", REDUNDANT.values(), ids=list(REDUNDANT))
def test_the_default_thins_nothing_by_its_shape(text):
    assert cut(text, mode=Mode.BALANCED) == text


def products(*sold_out):
    stocks = (0 if n in sold_out else n * 37 % 59 + 1 for n in range(900))
    return json.dumps([{"id": n, "stock": stock} for n, stock in enumerate(stocks)])


def test_the_default_thins_no_array():
    assert cut(products(), "curl shop", Mode.BALANCED) == products()


def test_a_few_rows_that_tie_for_an_extreme_all_stay():
    form = cut(products(40, 290, 540, 870), "curl shop")
    assert form.count('"stock":0}') == 4 and GAP.search(form)


def test_many_ties_are_counted():
    marker = cut(products(*range(5, 900, 30)), "curl shop").split("\n")[0]
    assert 'Not all ties are shown: at least 30 have `"stock":0`' in marker


@pytest.mark.parametrize("order", [7, 57, 457])
def test_the_row_that_the_user_names_stays(order):
    text = json.dumps([{"id": n, "cents": 1000 + n * 37 % 900} for n in range(900)])
    assert f'{{"id":{order},' not in cut(text, "curl shop")
    assert f'{{"id":{order},' in cut(text, "curl shop", user_request=f"What is order {order}?")


def test_the_rows_that_the_user_names_by_a_word_stay():
    text = rows("INFO paid in Oslo {n}", 150) + rows("INFO paid in Lima {n}", 900)
    form = cut(text, user_request="List the payments from Oslo.")
    assert form.count("Oslo") == 150 and GAP.search(form)


ODD = {
    "Polish": "src/sieć.c:41:9: błąd: „bufor” niezadeklarowany",
    "Finnish": "2030-05-06 07:15:00 INFO levy on täynnä",
    "Chinese": "07:15:00 磁盘已满",
    "another level": "2030-05-06 07:15:00 FTL stored batch 900 in 3 ms",
    "spelt-out colours": "2030-05-06 07:15:00 INFO ^[[31mstored^[[0m batch 900 in 3 ms",
    "a slow step": "2030-05-06 07:15:00 INFO stored batch 900 in 91000 ms",
    "a negative number": "2030-05-06 07:15:00 INFO stored batch -1 in 3 ms",
    "a zero": "2030-05-06 07:15:00 INFO stored batch 900 in 0 ms",
    "another year": "1970-01-01 00:00:00 INFO stored batch 900 in 3 ms",
    "errors that differ in a time": "\n".join(
        f"2030-05-06 07:15:00 ERROR the shift starts at 09:{n % 60:02}:{n // 60:02}"
        for n in range(300)
    ),
    "dozens of failures in Finnish": rows("07:15:00 testi {n} kaatui: {d} ei ole {s}", 90),
    "hundreds at an unknown level": rows("[07:15:00 WTF] payment {n} bounced", 400),
    "hundreds of compiler errors": rows("main.c:{n}:3: virhe: x{n} puuttuu", 400),
    "jest": rows("  ● cart › rule {n}\n\n    Expected: 7{n}\n    Received: 8{n}\n", 200),  # noqa: RUF001
    "go test": rows("--- FAIL: TestRule{n} (0.0{d}s)\n    rule_test.go:9: got {n}, want {d}", 200),
    "pytest": rows("tests/test_a.py::test_rule[{n}] FAILED [{s:3}%]", 400),
    "TAP": rows("not ok {n} - rule {n}\n#   got: {n}\n#  want: {d}", 200),
    "mocha": rows("  {n}) rule {n} ({d}ms)\n     {n} == {d}", 200),
    "dotnet": rows("  Failed Shop.Rule{n} [{d} ms]", 400),
    "a list under a title": "Failed:\n" + rows(NOISE, 2000, 2060) + "End of list",
}


@pytest.mark.parametrize("odd", ODD.values(), ids=list(ODD))
def test_what_is_unlike_the_rest_stays(odd):
    form = cut(amid_noise(odd))
    assert form.startswith("[Shortened") and odd in form


@pytest.mark.parametrize(
    "row",
    [
        "api-0300   0/1   Running   0",
        "api-0300   1/1   Running   41",
        "api-0300   1/1   Evicted   0",
        "web-0300   1/1   Running   0",
    ],
)
def test_an_odd_row_stays_under_the_header(row):
    form = cut(PODS.replace("api-0300   1/1   Running   0", row), "kubectl get pods")
    assert form.split("\n")[1].startswith("NAME") and row in form and GAP.search(form)


@pytest.mark.parametrize("usual", [[200], [200, 304], [200, 201, 204, 301, 304, 404]])
def test_every_row_with_a_rare_number_stays(usual):
    codes = [usual[n % len(usual)] for n in range(1200)]
    codes[100:1100:100] = [202, 500] * 5
    lines = [f"INFO request {n} answered {code}" for n, code in enumerate(codes)]
    form = cut("\n".join(lines)).split("\n")
    assert set(lines[100:1100:100]) < set(form) and len(form) < 200


def test_an_odd_name_among_passed_tests_stays():
    odd = "test cart::refund ... ok\n"
    form = cut(REDUNDANT["cargo"].replace("test cart::rule_300 ... ok\n", odd))
    assert odd in form and GAP.search(form)


@pytest.mark.parametrize("where", [{"call": "make unit_177.o"}, {"user_request": "Why unit_177?"}])
def test_what_is_pointed_at_stays(where):
    assert "unit_177.o" not in cut(build_log())
    assert "unit_177.o" in cut(build_log(), **where)


FAILED = [
    {"done": False},
    {"done": None},
    {"done": "no"},
    {"code": 137},
    {"state": "abgebrochen"},
    {"why": {"kind": "quota"}},
    {"tags": ["retry"]},
]


@pytest.mark.parametrize("change", FAILED, ids=str)
@pytest.mark.parametrize("count", [1, 40])
def test_the_failed_items_of_an_array_stay(change, count):
    items = [{"id": n, "done": True, "code": 0, "state": "fertig", "tags": []} for n in range(900)]
    for item in items[400 : 400 + count]:
        item |= change
    text = json.dumps({"total": 900, "jobs": items}, indent=2)
    form = json.loads(cut(text, ("list_jobs", {})).partition("\n")[2])
    restored = []
    for item in form["jobs"]:
        gap = GAP.fullmatch(item) if isinstance(item, str) else None
        restored += items[int(gap[2]) - 1 : int(gap[3])] if gap else [item]
    assert restored == items and len(form["jobs"]) < 100
    assert all(item in form["jobs"] for item in items[400 : 400 + count])


def test_a_log_inside_json_is_cut_and_other_strings_are_not():
    members = {"patch": source(30), "story": "東京の空は青い。" * 100, "log": build_log(2000)}
    form = json.loads(cut(json.dumps(members), "curl ci").partition("\n")[2])
    assert form | {"log": ""} == members | {"log": ""}
    assert "error: undefined reference to `parse_unit'" in form["log"] and len(form["log"]) < 2000


def test_a_gap_has_no_numbers_where_the_original_counts_otherwise():
    wrapped = json.dumps({"chunk_id": "8b", "exit_code": 0, "output": rows(NOISE, 600)})
    assert re.search(r"\[… \d+ lines omitted\]", shown(wrapped, mode=Mode.MAX))


STEPS = {
    "shell": "install -m 644 part{n} /opt/lib{k}\nsleep {d}s",
    "shell that logs": 'echo "07:{m:02}:{s:02} INFO step {n} done in {d} ms"',
    "shell with comments": "run_step {n} # took {d} ms",
    "batch": "ECHO 07:{m:02}:{s:02} STEP {n}",
    "SQL": "INSERT INTO runs VALUES ({n}, '2030-05-06 07:{m:02}:{s:02}')",
    "Dockerfile": "RUN fetch-layer {n}",
    "Makefile": "step{n}: step{k}\n\tbuild {n}",
    "Haskell": "cost {n} = {d}",
    "Ruby": "retry_job {n}",
    "Fortran": "      CALL STEP({n})",
    "BASIC": "{n}0 PRINT {d}",
    "assembly": "l{n}    mov    r{d}    {n}",
    "constants": "DEBUG = {n}",
    "YAML": "- 2030-05-06 07:{m:02}:{s:02} run {n}",
    "Gherkin": "And job {n} ends in {d} ms",
    "cron": "{s} {d} * * * backup {n}",
}
NAMES = {
    "hits": "docs/page{k}.md:{n}:limit {n} (3 ms)",
    "hits in this folder": "page{k}.md:stored {n} in {d} ms",
    "hits with spaces": "C:\\Mes données\\page {k}.md({n}): stored {n} in {d} ms",
    "hits under headings": "lot{n}/log\n07:{m:02}:{s:02} stored {n}",
    "objects in a bucket": "2030-05-06 07:{m:02}:{s:02}   {n} 报告{k}/part{n}",
    "files with times": "2030-05-06 07:{m:02}:{s:02}   {n} part {n}.csv",
    "a tree": "├── lot{n}\n│   └── part{n}",
}
WHOLE = {
    **{name: (rows(form, 900), "./emit") for name, form in (STEPS | NAMES).items()},
    "under 2,000 tokens": (build_log(120), "make"),
    "less than half is redundant": (rows("step {n} of lot {k} left", 900) + build_log(300), "make"),
    "a script with a log in it": ("#!/bin/sh\ncat <<END\n" + rows(NOISE, 600), "./emit"),
    "a diff": ("@@ -0,0 +1,600 @@\n" + rows(" " + NOISE, 600), "review 12"),
    "a file": (build_log(), "cat steps.log"),
    "a search": (build_log(), "grep -h compiled steps"),
    "a listing": (rows("07:{m:02}:{s:02} lot{n}", 900), "ls -l --time-style=+%T"),
    "prose": (rows("Der Fluss stand in jenem Jahr {n} sehr hoch über dem Ufer.", 400), "make"),
    "a web page": (build_log(), ("WebFetch", {"url": "http://localhost/"})),
    "a sub-agent's report": (build_log(), ("Task", {"prompt": "Build it."})),
    "the user's words": (build_log() + "\nThe user said: stop", "make"),
    "code in objects": (json.dumps([{"text": f"cp a{n} b"} for n in range(900)]), "curl ci"),
    "code in an array": (json.dumps([f"retry_job {n}" for n in range(900)]), "curl ci"),
    "paths in objects": (json.dumps([{"at": f"lot{n}/a"} for n in range(900)]), "curl ci"),
    "many failed items": (json.dumps([{"n": n, "ok": False} for n in range(900)]), "curl ci"),
}


@pytest.mark.parametrize(("text", "call"), WHOLE.values(), ids=list(WHOLE))
def test_never_cut(text, call):
    assert cut(text, call) == text


ENTRIES = [
    NOISE,
    "[07:{m:02}:{s:02} INF] Auftrag {n} nach {d} Versuchen gebucht",
    "DEBUG 已处理 {n} 共 {d}",
    "  ✓ case {n} ({d} ms)",
]
HEADINGS = ["== lot {n}", "lot{n}:", "第{n}章", "INFO begin lot {n}", "07:00:00 ---- {n} ----"]
WORDS = ["gestoppt", "保留", "lento", "✱", "n/a"]


def made_odd(line, chance):
    numbers = list(re.finditer(r"\d+", line))
    if chance.random() < 0.5:
        return f"{line[: numbers[-1].start()]}987654{line[numbers[-1].end() :]}"
    words = line.split(" ")
    words.insert(chance.randrange(len(words) + 1), chance.choice(WORDS))
    return " ".join(words)


def random_log(chance):
    """Each line, with the places of the headings that it stands under."""
    levels = chance.sample(HEADINGS, chance.randint(0, 2))
    forms = chance.sample(ENTRIES, chance.randint(1, 3))
    sizes = chance.choice([(1, 9), (0,) * 40 + (4,), (3, 150), (40, 90), (400,)])
    lines, above = [], []
    while len(lines) < 900:
        for n in range(len(lines), len(lines) + chance.choice(sizes)):
            lines.append((rows(forms[n // 130 % len(forms)], n, n + 1)[:-1], above))
        depth = min(len(above), int(chance.random() < 0.98), len(levels) - 1)
        if levels:
            lines.append((levels[depth].format(n=len(lines)), above[:depth]))
            above = [*above[:depth], len(lines) - 1]
    return lines


def random_table(chance):
    gap = chance.choice(["   ", "\t", " | "])
    row = gap.join(["node-{n}", "Ready", "{d}d", "0"])
    header = gap.join(["NAME", "STATE", "AGE", "RESTARTS"])
    return [(header, []), *((line, [0]) for line in rows(row, 700).splitlines())]


def places_shown(form):
    places = []
    position = 0
    for line in form.split("\n")[form.startswith("[Shortened") :]:
        gap = GAP.fullmatch(line)
        places += [] if gap else [position]
        position += int(gap[1]) if gap else 1
    return set(places)


@pytest.mark.parametrize("make", [random_log, random_table])
def test_one_odd_line_anywhere_survives_and_every_line_keeps_its_headings(make):
    cuts = 0
    for chance in map(random.Random, range(60)):
        lines, headings = map(list, zip(*make(chance), strict=True))
        odd = chance.choice([n for n, line in enumerate(lines) if re.search(r"\d", line)])
        lines[odd] = made_odd(lines[odd], chance)

        form = cut("\n".join(lines))

        places = places_shown(form)
        assert odd in places and lines[odd] in form.split("\n")
        assert all(places.issuperset(headings[place]) for place in places)
        cuts += len(places) < len(lines)
    assert cuts > 30


def test_one_odd_item_anywhere_survives_under_its_key():
    for chance in map(random.Random, range(40)):
        usual = {"up": True, "status": 200, "zone": "eu", "load": 0.5}
        pools = {pool: [{"id": n} | usual for n in range(200)] for pool in ("blue", "green")}
        pool, key = chance.choice(list(pools)), chance.choice([*usual, "note"])
        odd = chance.choice(pools[pool])
        odd[key] = chance.choice([False, None, 503, 0, "保留", [], {"a": 1}])

        form = cut(json.dumps(pools, indent=chance.choice([None, 1])), ("list_nodes", {}))

        kept = json.loads(form.partition("\n")[2])[pool]
        assert odd in kept and len(kept) < 40


@pytest.mark.parametrize(
    "marker",
    [
        "[… 12 lines omitted]",
        "[… 12 lines of passes omitted: 4-15]",
        "[… 12 similar items omitted: 4-15]",
        "[lines 3-161 unchanged, there 2-160]",
        "[lines 12-80 unchanged; they were lines 2-70]",
        "[lines 12-80 of this output unchanged]",
        "[lines 12-80 are the same as above]",
        "[Identical to the output of the previous `make` call.]",
    ],
)
def test_markers_old_and_new_are_recognised(marker):
    assert MARKER.search(marker)
