"""Where the `thinwire` command starts.

A status bar asks for `status` many times a minute, and loading click would take a third of its
time. So its plain forms are answered here. All else, mistakes included, goes to `main`.
"""

import atexit
import gc
import sys

from ..store.errors import UserError


def main() -> None:
    atexit.register(gc.freeze)  # or Python would walk every loaded object on its way out
    gc.set_threshold(50_000)  # or it would walk them again and again while modules load
    if sys.argv[1:2] == ["status"] and _answer_status(sys.argv[2:]):
        return
    from .main import main as commands

    commands(prog_name="thinwire")


def _answer_status(words: list[str]) -> bool:
    from .status_line import print_status
    from .wording import harmless

    rest = [word for word in words if word not in ("--json", "--direct")]
    options = dict(zip(rest[::2], rest[1::2], strict=False))
    if len(rest) % 2 or options.keys() - {"--session", "--traces"}:
        return False
    try:
        session, traces = options.get("--session"), options.get("--traces")
        print_status(session, traces, "--json" in words, "--direct" in words)
    except UserError as error:
        print(f"thinwire: {harmless(str(error))}", file=sys.stderr)
        sys.exit(2)
    return True
