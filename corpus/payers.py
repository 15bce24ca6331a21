"""Whether a client's traffic is paid for by a subscription or by an API key."""

from collections.abc import Callable, Sequence


def subscribes(
    client: str, said: Sequence[bool], long_writes: int, chose_an_hour: Callable[[str], bool]
) -> tuple[bool, str]:
    """The answer, and the evidence for it.

    `said` is what the traffic itself states. `long_writes` are the tokens that main agents cached
    for an hour, less those for five minutes. Claude Code gives the hour to subscribers unasked.
    """
    if said:
        return 2 * sum(said) >= len(said), "the traffic says so"
    if client != "claude" or not long_writes:
        return False, "nothing says otherwise"
    if long_writes < 0:
        return False, "it caches for five minutes"
    if chose_an_hour(client):
        return False, "you chose the one-hour cache, which a subscription has anyway"
    return True, "it caches for an hour"
