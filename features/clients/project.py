"""The repository that a client runs in. It is someone else's text, and chooses nothing."""

import hashlib
import os
from pathlib import Path

from ...store.errors import UserError
from .contract import Client

_MAX_LABEL = 200


class ProjectChooses(UserError):
    """A project's settings may choose the provider. It is no mistake in thinwire's own."""


def project_folders(client: Client) -> list[Path]:
    """From where the client works up to its repository's root, or all the way without one."""
    start = client.folder.resolve()
    folders = []
    for folder in (start, *start.parents):
        folders.append(folder)
        if _is_root(folder, client):
            break
    return folders


def project_name(client: Client) -> str:
    """A digest, since the name goes into markers and a folder's own name could say anything."""
    return hashlib.blake2b(os.fsencode(_root(client)), digest_size=5).hexdigest()


def project_label(client: Client) -> str:
    """The name of the repository's folder, which the run's traces are booked to."""
    return "".join(filter(str.isprintable, _root(client).name))[:_MAX_LABEL] or "/"


def check_project(client: Client) -> None:
    """Stops where a project would choose who gets the user's code and keys."""
    advice = "If you trust it, pass --upstream with the URL that should get this run's traffic."
    try:
        found = (choice for f in project_folders(client) for choice in client.project_choices(f))
        first = next(found, None)
    except UserError as error:
        raise ProjectChooses(f"{error}. The file could choose the provider. {advice}") from error
    if first:
        path, key = first
        raise ProjectChooses(
            f"{path} sets {key[:80]}, and a project may not choose the base URL, the provider,"
            f" the proxy or the credential. {advice}"
        )


def _root(client: Client) -> Path:
    folders = project_folders(client)
    return folders[-1] if _is_root(folders[-1], client) else folders[0]


def _is_root(folder: Path, client: Client) -> bool:
    """A repository of dotfiles does not make the whole home one project."""
    return os.path.lexists(folder / ".git") and folder != client.invocation.home.resolve()
