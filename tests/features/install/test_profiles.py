"""`install` and `uninstall` change a profile by one block, and give every byte back."""

import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.user import user_home  # noqa: F401 - used by every test
from thinwire.cli import tune
from thinwire.cli.main import main
from thinwire.features.install import changes, profile
from thinwire.features.install.profile import Profile
from thinwire.features.install.shells import PowerShell, Zsh

SAVED = {
    "empty": b"",
    "no final newline": b"export A=1",
    "blank lines at the end": b"export A=1\n\n\n",
    "CRLF": b"export A=1\r\nexport B=2\r\n",
    "byte-order mark": b"\xef\xbb\xbfexport A=1\n",
    "Latin-1": b"# Zo\xeb\n",
}


@pytest.fixture(autouse=True)
def _no_subprocess(monkeypatch):
    monkeypatch.setattr(changes, "can_start", lambda: True)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("ZDOTDIR", raising=False)


@pytest.fixture
def zshrc(tmp_path):
    return tmp_path / "user" / ".zshrc"


def run(command, *flags, shell="zsh", answer=None):
    flags += ("--yes",) if answer is None else ()
    return CliRunner().invoke(main, [command, "--shell", shell, *flags], input=answer)


@pytest.mark.parametrize("saved", SAVED.values(), ids=list(SAVED))
def test_installing_twice_changes_nothing_and_uninstall_restores_each_byte(zshrc, saved):
    zshrc.write_bytes(saved)
    zshrc.chmod(0o640)

    first, installed, second = run("install"), zshrc.read_bytes(), run("install")

    assert installed.startswith(saved) and b"\r" not in installed[len(saved) :]
    assert installed[len(saved) :].decode().strip() in first.stdout
    assert "thinwire tune" in first.stdout
    assert "nothing was changed" in second.stdout and zshrc.read_bytes() == installed
    assert run("uninstall").exit_code == 0
    assert (zshrc.read_bytes(), zshrc.stat().st_mode & 0o777) == (saved, 0o640)


@example("a\r", "", True)
@given(st.text("a\r\n#\ufeff", max_size=6), st.sampled_from(["", "later\n"]), st.booleans())
def test_lines_added_after_the_block_stay_lines_of_their_own(text, later, takes_crlf):
    shell = PowerShell() if takes_crlf else Zsh()
    installed = Profile(Path("rc"), text).with_block(shell, "python").text

    assert not Profile(Path("rc"), installed).with_block(shell, "python").is_needed
    left = Profile(Path("rc"), installed + later).without_block(shell).text

    assert left.startswith(text) and left.endswith(later)
    assert left == text + later or not text.endswith("\n")
    assert left.splitlines()[-1] == "later" if later else left == text


def test_a_file_that_install_made_goes_unless_the_user_has_added_to_it(zshrc):
    run("install"), run("uninstall")
    assert not zshrc.exists()

    run("install")
    zshrc.write_text(f"{zshrc.read_text()}export A=1\n")
    run("uninstall")
    assert zshrc.read_text() == "export A=1\n"


def test_a_link_stays_a_link_and_two_to_one_file_give_one_block(zshrc):
    (kept := zshrc.with_name("dotfile")).write_text("export A=1\n")
    zshrc.symlink_to(kept)
    zshrc.with_name(".bashrc").symlink_to(kept)

    assert f"a link to {kept}" in run("install", "--shell", "bash").stdout
    assert zshrc.is_symlink() and kept.read_text().count(">>> thinwire >>>") == 1
    run("uninstall")
    assert zshrc.is_symlink() and kept.read_text() == "export A=1\n"


def test_a_block_from_another_installation_is_replaced_where_it_stands(zshrc):
    zshrc.write_text(f"first\n\n{profile.marked('old')}last\n".replace("old", "old\n"))

    run("install")

    first, *block, last = zshrc.read_text().splitlines()
    assert (first, last) == ("first", "last") and "old" not in block


@pytest.mark.parametrize(
    ("login", "is_changed"), [(". ~/.bashrc\n", False), ("# . ~/.bashrc\n", True)]
)
def test_bashs_login_file_gets_the_block_only_if_it_does_not_read_bashrc(zshrc, login, is_changed):
    (file := zshrc.with_name(".bash_profile")).write_text(login)

    run("install", shell="bash")

    assert (file.read_text() != login) == is_changed


REFUSED = {
    "is read-only": lambda path: (path.write_text("export A=1\n"), path.chmod(0o444)),
    "is a link that leads to no file": lambda path: path.symlink_to("gone"),
    "is not a file": os.mkfifo,
    "is in UTF-16": lambda path: path.write_text("export A=1\n", encoding="utf-16"),
    "should have one line": lambda path: path.write_text("# >>> thinwire >>>\nexport A=1\n"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_one_profile_that_cannot_be_changed_stops_all(zshrc, cause):
    REFUSED[cause](zshrc)
    before = zshrc.lstat()

    done = run("install", "--shell", "bash")

    assert done.exit_code == 2 and f"{zshrc} {cause}" in done.stderr
    assert list(zshrc.parent.iterdir()) == [zshrc]
    assert zshrc.lstat().st_mtime_ns == before.st_mtime_ns


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-8"])
def test_powershells_profile_keeps_its_encoding_and_line_endings(encoding):
    (path,) = PowerShell().profiles() or pytest.skip("PowerShell has to name its profile here")
    path.parent.mkdir(parents=True)
    path.write_bytes(saved := "\ufeff# Zoë\r\n".encode(encoding))

    run("install", shell="pwsh")
    assert path.read_bytes().decode(encoding).endswith("}\r\n# <<< thinwire <<<\r\n")
    run("uninstall", shell="pwsh")
    assert path.read_bytes() == saved


OWN = "if true; then\n  export A=1\nfi\n"
PLACES = {
    "first": ("if [ -n", OWN),
    "last": ("# <<< thinwire", OWN),
    "among its commands": ("    local python", "# if true; then\n#   export A=1\n# fi\n"),
    "before its last command": ("fi\n# <<<", "# if true; then\n#   export A=1\n# fi\n"),
}


@pytest.mark.parametrize(("before", "left"), PLACES.values(), ids=list(PLACES))
def test_lines_added_inside_the_block_are_never_lost(zshrc, monkeypatch, before, left):
    python = changes.sys.executable
    zshrc.write_text("first\n")
    monkeypatch.setattr(changes.sys, "executable", "/an old/python")
    run("install")
    zshrc.write_text(edited := zshrc.read_text().replace(before, OWN + before))
    monkeypatch.setattr(changes.sys, "executable", python)

    run("install")
    assert zshrc.read_text() == edited.replace("'/an old/python'", python)
    assert left in run("uninstall").stdout
    assert zshrc.read_text() == f"first\n{left}"


def test_a_line_of_thinwires_that_the_user_changed_is_kept_as_a_comment(zshrc):
    run("install")
    installed, changed = zshrc.read_text(), '      A=1 command "$@"\n'
    zshrc.write_text(installed.replace('      command "$@"\n', changed))

    assert f"# {changed}" in run("install").stdout
    assert zshrc.read_text() == f"{installed}# {changed}"


@pytest.mark.parametrize(("answer", "status"), [("n\n", 1), ("", 2)])
def test_nothing_is_changed_without_a_yes(zshrc, answer, status):
    assert run("install", answer=answer).exit_code == status
    assert not zshrc.exists()


def test_an_alias_that_goes_past_thinwire_is_named(zshrc):
    zshrc.write_text("alias claude='claude -c'\nalias codex=/opt/codex\ngemini() { :; }\n")

    said = run("install").stdout

    assert [f"function `{name}`" in said for name in ("claude", "codex", "gemini")] == [0, 1, 1]


def test_it_ends_by_offering_tune(zshrc, monkeypatch):
    ran = []
    monkeypatch.setattr(tune.command, "callback", lambda **options: ran.append(options["yes"]))

    assert "Run it now?" in run("install", answer="y\nn\n").stderr and ran == []
    run("uninstall")
    run("install", answer="y\ny\n")
    assert ran == [False]
