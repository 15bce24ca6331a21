"""Put an engine together. The gateway, the library and replay all start here."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..pipeline.engine import Engine
from ..pipeline.ledger.ledger import Ledger
from ..pipeline.ledger.store import Store
from ..pipeline.options import Options
from ..pipeline.prices import PriceList
from ..store.config.home import Home
from ..store.config.verdicts import load_findings
from ..store.recall_files import WithRecallFiles, restore_recall_files

MakeEngine = Callable[[Options, Ledger, PriceList], Engine]


def assemble(
    options: Options,
    prices: PriceList,
    store: Store | None = None,
    make: MakeEngine = Engine,
    home: Home | None = None,
) -> Engine:
    """Without a store, the ledger is in memory and no recall file is written.

    `home` holds the verdicts of `doctor --live`, and the recall files.
    """
    if home:
        options = replace(options, findings=load_findings(home))
    if store and options.recall_folder:
        store = WithRecallFiles(store, Path(options.recall_folder))
    engine = make(options, Ledger(store, replica=secrets.token_hex(4)), prices)
    if store and home:
        engine.restore_files = partial(restore_recall_files, home.recall)
    return engine
