import pytest

from thinwire.stages.tools.calls import Call
from thinwire.stages.tools.effects import file_printed, only_reads


def shell(command):
    return Call("1", "Bash", {"command": command})


@pytest.mark.parametrize(
    "command",
    [
        "cd src && rg -n 'a|b' . 2>/dev/null | head -20",
        "git diff --stat; git log -3",
        "bash -lc 'nl -ba a.py | sed -n 1,40p'",
        'const r = await tools.exec_command({cmd:"cat a.py"}); text(r.output)',
    ],
)
def test_only_reads(command):
    assert only_reads(shell(command))


@pytest.mark.parametrize(
    "command",
    [
        "terraform apply",
        "git stash drop",
        "make test",
        "cat a > b",
        "ls\nrm a",
        "ls & rm a",
        "echo $(rm a)",
        "sed -i s/a/b/ a.py",
        "sed -n 'w b' a",
        "find . -name '*.o' -delete",
        "sort -ro a a",
        "git diff --output=a",
        "cat 'a",
        'await tools.exec_command({cmd:"ls"}); await tools.apply_patch(patch)',
        'await tools.exec_command({cmd:"ls " + more})',
        "",
    ],
)
def test_may_change_something(command):
    assert not only_reads(shell(command))


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("nl -ba 'my a.py' | sed -n '1,40p'", "my a.py"),
        ("head -n 50 a.py", "a.py"),
        ("cat a.py b.py", None),
        ("cd b && cat a.py", None),
    ],
)
def test_the_file_that_is_printed(command, file):
    assert file_printed(shell(command)) == file
