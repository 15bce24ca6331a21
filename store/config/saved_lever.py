"""A lever as the config file holds it."""

from pydantic import BaseModel

THINWIRE = "thinwire"  # stands in a client's place, for the levers that are thinwire's own settings
TUNE = "tune"


class SavedLever(BaseModel, frozen=True, extra="forbid"):
    """A change to how `exec` starts a client, or the record of a change to thinwire's settings."""

    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    unless: tuple[str, ...] = ()  # the client's settings that switch it off, if the user has one
    models: tuple[str, ...] = ()  # patterns, if it is only for some; "" is the client's default
    unattended: bool = False  # only a saved `flex` has this
    settings: dict[str, str | bool] = {}  # what it wrote at the top of the config file
    replaced: dict[str, str | bool] = {}  # what stood there before
    saved_by: str = ""  # TUNE, or empty for `audit apply` and the user
    client_version: str = ""
    applied_at: float | None = None
    predicted_tokens: int | None = None
    measured_tokens: int | None = None
    predicted_percent: float | None = None  # of the bill

    @property
    def is_withdrawn(self) -> bool:
        """`flex` can make every run fail. A saved one is never passed on, and can be undone."""
        return self.unattended
