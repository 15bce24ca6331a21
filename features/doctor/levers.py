"""Check that an installed client still has the undocumented settings which levers rely on."""

from collections.abc import Iterator

from ...store.config.settings import Settings
from ..clients.contract import Client
from .checks import Check


def check_levers(client: Client, settings: Settings) -> Iterator[Check]:
    """A missing setting is a failure only if its lever is saved."""
    saved = settings.levers.get(client.name, {})
    for lever in client.levers.entries if client.levers else ():
        if not lever.undocumented:
            continue
        name, setting = f"{client.name} lever", lever.undocumented.partition("=")[0]
        needs = f"{lever.name} needs {setting}"
        is_known = client.knows(lever.undocumented)
        if is_known is None:
            yield Check(name, "not checked", f"{needs}, and this program does not show its own")
        elif is_known:
            yield Check(name, "ok", f"{needs}, which this version has")
        elif lever.name in saved:
            fix = f"Update {client.title}, or run `thinwire audit undo {lever.name}`."
            yield Check(name, "failed", f"{needs}, which this version lacks", fix)
        else:
            yield Check(name, "note", f"{needs}, which this version lacks")
