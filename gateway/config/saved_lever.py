"""A lever as the config file holds it."""

from pydantic import BaseModel


class SavedLever(BaseModel, frozen=True, extra="forbid"):
    """A change to how `exec` starts a client, as `audit apply` saved it."""

    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    client_version: str = ""
    applied_at: float | None = None
    predicted_tokens: int | None = None
    measured_tokens: int | None = None
