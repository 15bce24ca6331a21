"""Find the budgets that limit nobody, since no user has their name."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from ..config.settings import Settings
from ..roster import UserToken


def unmatched_budgets(settings: Settings, tokens: Iterable[UserToken]) -> Iterator[str]:
    """A sentence for each, and a second one with its remedy."""
    users = {token.user for token in tokens if not token.is_revoked}
    by_lower_case = {user.lower(): user for user in users}
    for name in settings.budgets:
        if name not in users:
            close = get_close_matches(name.lower(), by_lower_case, n=1)
            advice = f"Correct its name, or run `thinwire users add {name}`."
            advice = f'Did you mean "{by_lower_case[close[0]]}"?' if close else advice
            yield f'the budget for "{name}" matches no user, so it limits nobody. {advice}'
