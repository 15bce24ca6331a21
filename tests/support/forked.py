"""Run the command line in a fork of a process that has loaded it already.

Loading takes about two seconds, and hundreds of tests run a command. The process, its streams and
its exit status are still real. Commands whose start-up matters are run afresh instead.
"""

import asyncio
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_STREAMS = {"stdin": "r", "stdout": "w", "stderr": "w"}


async def run_forked(arguments, env, cwd, stdin):
    """Returns the exit status, and the bytes of standard output and standard error."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "tests.support.loaded"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "stdin").write_bytes(stdin)
        process = context.Process(target=_main, args=(arguments, env, cwd, folder))
        process.start()
        await asyncio.to_thread(process.join)
        return process.exitcode, (folder / "stdout").read_bytes(), (folder / "stderr").read_bytes()


def _main(arguments, env, cwd, folder):
    from thinwire.cli.start import main

    for number, (name, mode) in enumerate(_STREAMS.items()):
        with (folder / name).open(mode) as file:
            os.dup2(file.fileno(), number)
    sys.stdin, sys.argv = open(0, closefd=False), ["thinwire", *arguments]  # noqa: SIM115
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    tempfile.tempdir = None
    main()
