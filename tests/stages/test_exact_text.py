"""Text that may be a file's is exact, and someone's writing is left alone."""

import json

import pytest

from tests.stages.outputs import NOISE, rows, shown
from tests.support.samples import padded_json
from thinwire.stages.contract import Mode
from thinwire.stages.tools.calls import Call, Role

FILES = {
    "JSON": padded_json() + "\n",
    "repeats": "retry the upload once more\n" * 30,
    "shared starts": rows("shop.checkout.labels: item {n}", 40),
    "paths": rows("packages/core/dist/part{n}.js", 30),
    "padded figures": rows("{n:6}\tpart", 40),
}
LOGS = {
    "a log": rows(NOISE, 600),
    "colours": rows("\x1b[32mPASSED\x1b[0m case {n}", 30),
    "a saved result": json.dumps({"exit_code": 0, "stdout": '\t"a" = "b"\n\n' * 60}),
}
READS = [
    "cat a.json",
    "CAT a.json",
    "/usr/bin/tac a.json | tac",
    "get-content a.json",
    "gc -Raw 'C:\\Mes données\\a.json'",
    "[IO.File]::ReadAllText('a.json')",
    'powershell -NoProfile -Command "Get-Content a.json"',
    "cmd /c TYPE a.json",
    "find . -name a.json | xargs cat",
    "ls *.json | xargs -I{} sh -c 'cat {}'",
    "find . -name '*.json' -exec cat {} \\;",
    "Get-ChildItem *.json | Get-Content",
    "make && head -99 a.json",
    "true | cat a.json",
    "gh api repos/o/r/contents/a.json --jq .content | base64 -d",
    "curl -s https://example.org/o/r/main/a.json",
    "aws s3 cp s3://shop/a.json -",
    "python3 -c \"print(open('a.json').read())\"",
    "python - <<'END'\nimport pathlib\nprint(pathlib.Path('a.json').read_text())\nEND",
    "node -p \"fs.readFileSync('a.json', 'utf8')\"",
    "perl -pe1 a.json",
    "python -m json.tool a.json",
    "jq . a.json",
    'echo "$(<a.json)"',
    'printf %s "`cat a.json`"',
    'while read -r l; do echo "$l"; done < a.json',
    "cp a.json /dev/stdout",
    "sort a.json",
    "unzip -p shop.zip a.json",
    "git -C shop show HEAD:a.json",
    "git --no-pager log -p a.json",
    "ssh box 'cat a.json'",
    "kubectl exec web -- cat a.json",
    "npx prettier a.json",
    "./show a.json",
    "kubectl get configmap web -o jsonpath='{.data.a\\.json}'",
    ("write_stdin", {"chars": "cat a.json\n"}),
    "make 'unclosed; cat a.json",
    "text(await tools.exec_command({cmd: `cat ${name}.json`}))",
    ("mcp__box__shell", {"command": "cat a.json"}),
    ("run", {"cmd": ["bash", "-lc", "cat a.json"]}),
    ("spawn", {"command": "cat", "args": ["a.json"]}),
    ("sandbox", {"CommandLine": "cat a.json"}),
    ("get_object", {"where": {"key": "a.json"}}),
    ("Read", {"file_path": "a.json"}),
]
UNKNOWN = [
    "./emit",
    "python emit.py",
    "npm run emit",
    "go run ./cmd/emit",
    "make show-config",
    "bun emit.ts",
    'echo "$SETTINGS"',
    "docker run --rm shop",
    "grep '' config",
    ("write_stdin", {"chars": ""}),
]


@pytest.mark.parametrize("call", READS, ids=str)
def test_a_file_is_exact_however_it_is_read(call):
    texts = FILES | LOGS
    if call == ("Read", {"file_path": "a.json"}):
        del texts["padded figures"]  # a read tool numbers its lines
    assert [name for name, text in texts.items() if shown(text, call) != text] == []


@pytest.mark.parametrize("call", UNKNOWN, ids=str)
def test_what_an_unknown_program_prints_may_be_a_file(call):
    assert [name for name, text in FILES.items() if shown(text, call) != text] == []


@pytest.mark.parametrize("name", ["a log", "colours"])
def test_text_that_shows_itself_to_be_output_is_folded_whatever_printed_it(name):
    assert len(shown(LOGS[name], "./emit", mode=Mode.MAX)) < len(LOGS[name])


@pytest.mark.parametrize(
    "call",
    [
        "cd shop && pytest tests/test_cart.py 2>&1 | tail -50",
        "CI=1 timeout 60 uv run python -m pytest",
        "npm run build",
        "cat > notes.txt <<'END'\nsee cat a.json\nEND\nmake",
        "git commit -m \"$(cat <<'END'\nShow the diff\nEND\n)\"",
        "gh pr view 7 --json files --jq .files",
        "curl -s http://api.example.org/orders | jq .items",
        "orders list --json",
        'text(await tools.exec_command({cmd:"find src -name \\"*.js\\""}))',
    ],
)
def test_a_programs_own_report_is_folded(call):
    texts = [FILES[name] for name in ("JSON", "repeats", "shared starts", "paths")]
    assert all(len(shown(text, call)) < len(text) for text in texts)


PROSE = [
    "- **Checkout module**: the cart keeps item {n} until the session ends",
    "Hinweis zur Prüfung: der Wagen behält den Posten {n} bis zum Ende der Sitzung",
    "Замечание для проверки: корзина хранит этот товар до конца сеанса номер {n}",
    "チェックアウトについての注意事項です: カートはセッションが終わるまで商品{n}を保持します",
]


@pytest.mark.parametrize("form", PROSE)
@pytest.mark.parametrize("call", ["gh issue view 7", ("Task", {}), ("ask_wiki", {})], ids=str)
def test_prose_keeps_its_lines(form, call):
    assert shown(rows(form, 30), call) == rows(form, 30)


def test_a_declared_tool_may_give_its_arguments_any_name():
    shell = Call("1", "box", {"reason": "To look.", "line": "cat config"}, Role.SHELL)
    read = Call("2", "peek", {"encoding": "utf-8", "what": "src/app.py"}, Role.READ)
    assert (shell.command, shell.prints_source, read.path) == ("cat config", True, "src/app.py")


def test_one_command_on_two_machines_has_two_purposes():
    def purpose(**arguments):
        return Call("1", "mcp__ssh__run", {"command": "uptime"} | arguments).purpose

    assert purpose(host="a") == purpose(host="a", description="Again.") != purpose(host="b")
