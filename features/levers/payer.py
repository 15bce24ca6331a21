"""What a user's settings say about who pays."""

from ...stages.history import LONG_MARK
from ...store.config.sources import Config
from .catalogue import lifetime_levers, own_value


def chose_an_hour(config: Config, client: str) -> bool:
    """Whether the user asked for the one-hour cache, which then is no sign of a subscription."""
    hour = lifetime_levers(client)[LONG_MARK]
    return hour.name in config.settings.levers.get(client, {}) or bool(own_value(client, hour))
