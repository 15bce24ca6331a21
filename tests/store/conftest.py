from contextlib import ExitStack

import pytest

from thinwire.store.config.home import Home
from thinwire.store.config.settings import Settings
from thinwire.store.storage import open_storage


@pytest.fixture(params=["sqlite", "redis"])
def connect(request, tmp_path):
    """Opens the store again, as another gateway would."""
    url = request.getfixturevalue("redis_server").url if request.param == "redis" else None
    homes = (tmp_path / (f"replica-{n}" if url else "home") for n in range(99))
    with ExitStack() as stack:
        yield lambda: stack.enter_context(open_storage(Home.at(next(homes)), Settings(store=url)))
