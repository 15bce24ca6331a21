"""`thinwire-vscode`, for the setting claudeCode.claudeProcessWrapper.

The setting takes one executable and no arguments. The extension passes its own Claude Code
first, if it has one, and speaks JSON with it on stdin and stdout.
"""

import sys
from pathlib import Path

from ..features.clients.claude import Claude
from ..features.clients.plan import make_plan
from ..features.clients.registry import client_for
from ..store.config.sources import load_config
from ..store.errors import UserError
from .exec_notes import execute, execute_direct, say


def main() -> None:
    words = sys.argv[1:]
    if not words or not (Path(words[0]).is_absolute() or words[0] in ("node", Claude.name)):
        words.insert(0, Claude.name)
    try:
        config = load_config()
        if Claude.name in config.settings.direct_clients:
            sys.exit(execute_direct(client_for(words, kind=Claude), config))
        sys.exit(execute(make_plan(words, config, Claude), "editor"))
    except UserError as error:
        say([str(error)])
        sys.exit(2)


if __name__ == "__main__":
    main()
