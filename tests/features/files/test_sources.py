import io
import os
import shutil
import subprocess
import sys

import pytest

from thinwire.features.files.sources import read_sources
from thinwire.store.errors import UserError


@pytest.fixture
def write(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def write(files):
        for name, content in files.items():
            path = tmp_path / "project" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    return write


def read(*paths, **options):
    return read_sources(paths, io.BytesIO(), **options)


def names(sources):
    return [document.name for document in sources.documents]


IGNORING = {
    ".gitignore": "*.log\r\n/build\r\nvendor/\r\n!vendor/keep.py\r\n**/made/*\r\n!**/made/a.*",
    "src/.gitignore": "\ufeff!wanted.log\n/local.py\n",
    **dict.fromkeys(["a.log", "build/a.py", "vendor/keep.py", "vendor/lib/b.py", "local.py"], "x"),
    **dict.fromkeys(["src/build/a.py", "src/wanted.log", "src/b.log", "src/local.py"], "x"),
    **dict.fromkeys(["src/made/a.py", "src/made/b.py", "src/deep/local.py"], "x"),
}


@pytest.mark.parametrize("folder", [".", "src"])
def test_a_folder_holds_what_git_would_add(write, folder):
    write(IGNORING)
    git = [shutil.which("git"), "-c", f"core.excludesFile={os.devnull}"]
    subprocess.run([*git, "init", "-q"], check=True)

    listed = subprocess.check_output([*git, "ls-files", "-o", "--exclude-standard", folder])

    assert sorted(names(read(folder))) == listed.decode().split()


def test_an_ignored_folder_that_is_named_is_read(write):
    write(IGNORING | {".git/HEAD": ""})

    assert names(read("vendor")) == ["vendor/keep.py", "vendor/lib/b.py"]


def test_binaries_and_secrets_are_skipped_with_a_reason(write):
    token = "ghp_" + "a1" * 18
    write(
        {
            ".env": "A=1",
            ".env.example": "A=",
            "logo.png": b"\x89PNG\r\n",
            "settings.py": f"import os\nTOKEN = '{token}'",
            "wide.txt": "text".encode("utf-16"),
            "wide_secret.txt": token.encode("utf-16"),
        }
    )

    sources = read(".")

    assert names(sources) == [".env.example", "wide.txt"]
    assert dict(sources.skipped.values()) == {
        ".env": "likely a secret, by its name",
        "logo.png": "binary",
        "settings.py": "likely a secret: an access token on line 2",
        "wide_secret.txt": "likely a secret: an access token on line 1",
    }
    assert ".env" in names(read(".", ".env"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and pipes")
def test_links_and_pipes_are_not_opened(write, tmp_path):
    write({"a.py": "x"})
    os.mkfifo("pipe")
    (tmp_path / "project" / "loop").symlink_to(tmp_path)

    sources = read(".")

    assert names(sources) == ["a.py"]
    assert [skipped.name for skipped in sources.skipped.values()] == ["loop", "pipe"]


@pytest.mark.parametrize(
    ("pin", "pinned"),
    [
        ("src/core/a.py", ["src/core/a.py"]),
        ("core/a.py", ["src/core/a.py"]),
        ("src/core", ["src/core/a.py", "src/core/b.ts"]),
        ("*.py", ["src/c.py", "src/core/a.py"]),
        ("notes.md", ["notes.md"]),
    ],
)
def test_pins(write, pin, pinned):
    write(dict.fromkeys(["src/core/a.py", "src/core/b.ts", "src/c.py", "notes.md"], "x"))

    documents = read("src", pins=[pin]).documents

    assert [document.name for document in documents if document.is_pinned] == pinned


def test_a_pin_that_matches_nothing_is_an_error(write):
    write({"a.py": "x"})

    with pytest.raises(UserError, match=r"b\.py.*matches none"):
        read(".", pins=["b.py"])


def test_exclusions_and_repeats(write):
    write(dict.fromkeys(["a.py", "tests/b.py"], "x"))

    assert names(read(".", "./a.py", excluded=["tests/"])) == ["a.py"]
