"""Editing a user's file changes nothing but its text, however the edit ends."""

import itertools
import os
import signal
import sys
from functools import partial

import pytest

from thinwire.store.config.files import UserFile
from thinwire.store.errors import UserError

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="owners, modes and fork are POSIX's"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

OLD = "first\n" + "old line\n" * 20 + "last\n"
NEW = {"shorter": "first\nlast\n", "longer": OLD.replace("old", "a longer")}


@pytest.fixture(params=["plain", "symbolic link", "hard link"])
def names(request, tmp_path):
    """The name that is edited, and one that must show the edit."""
    (folder := tmp_path / "files").mkdir()
    (real := folder / "real").write_text(OLD)
    real.chmod(0o640)
    if os.getuid() == 0:
        os.chown(real, 1234, 1235)
    if request.param == "plain":
        return real, real
    link = folder / "link"
    (link.symlink_to if request.param == "symbolic link" else link.hardlink_to)(real)
    return link, real


def facts(path):
    return [(s.st_mode, s.st_uid, s.st_gid, s.st_nlink) for s in (path.stat(), path.lstat())]


def in_child(work):
    """Its exit status, or the negative of the signal that ended it."""
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        except UserError:
            os._exit(2)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("new", NEW.values(), ids=list(NEW))
def test_a_kill_after_any_call_that_can_write_leaves_the_old_text_or_the_new(names, new):
    path, other = names
    before, listed = facts(path), sorted(path.parent.iterdir())
    writers = {"open", "write", "flush", "truncate", "replace", "chmod", "chown", "fsync"}

    def save_until_killed(step):
        calls = itertools.count()

        def watch(_, event, function):
            name = function.__qualname__ if event == "c_return" else "str."
            is_writer = not name.startswith("str.") and name.rpartition(".")[2] in writers
            if is_writer and next(calls) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        file = UserFile.read(path)
        sys.setprofile(watch)
        file.save(new)

    for step in range(50):
        path.write_text(OLD)
        status = in_child(partial(save_until_killed, step))
        assert other.read_text().rstrip("\n") + "\n" in (OLD, new) and facts(path) == before
        if status != -signal.SIGKILL:
            break

    assert step > 3 and (status, other.read_text()) == (0, new)
    assert sorted(path.parent.iterdir()) == listed


def test_a_write_that_runs_out_of_room_changes_nothing(names):
    import resource

    path, other = names
    listed = sorted(path.parent.iterdir())

    def save_in_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(OLD) + 9, len(OLD) + 9))
        UserFile.read(path).save(NEW["longer"])

    assert in_child(save_in_little_room) == 2
    assert (other.read_text(), sorted(path.parent.iterdir())) == (OLD, listed)


def test_a_read_only_file_stays_as_it_is_even_for_root(names):
    path, other = names
    other.chmod(0o444)

    with pytest.raises(UserError, match="is read-only"):
        UserFile.read(path).save("new")

    assert other.read_text() == OLD
