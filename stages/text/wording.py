"""Words for notes and reports that people read."""


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def money(usd: float | None) -> str:
    """In cents, or to four places for a small sum that cents would hide. Unknown is a dash."""
    if usd is None:
        return "-"
    is_whole_cents = round(usd, 8) == round(usd, 2)
    places = 2 if abs(usd) >= 0.1 or is_whole_cents else 4
    return f"{'-' if usd < 0 else ''}${abs(usd):,.{places}f}"
