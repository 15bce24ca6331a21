"""A return or a colour code goes only where it carries nothing."""

import pytest

from tests.stages.outputs import rows
from tests.support.agent import block
from thinwire.stages.terminal import clean_terminal


def styled(code, text, end="0"):
    return f"\x1b[{code}m{text}\x1b[{end}m"


def cleaned(text, command="./compare"):
    proposal = clean_terminal(block(text, command))
    return proposal.text if proposal else text


TELLING = {
    "values side by side": f"timeout = {styled(31, 30, '')}{styled(32, 60, '')}",
    "values with a space": f"timeout = {styled(31, 30)} {styled(32, 60)}",
    "one code between them": "verify = \x1b[31mTrue\x1b[32mFalse\x1b[m",
    "a word that was removed": f"do {styled(31, 'not')} deploy",
    "a digit that was added": f"port 80{styled(32, 80)}",
    "other colours": f"{styled('38;5;208', 'a')} {styled('38;2;0;0;255', 'b')}",
    "no colours": f"retries {styled(9, 3, 29)} {styled(1, 5, 22)}",
    "words that sound like a status": f"level = {styled(31, 'error')} {styled(32, 'ok')}",
    "a diff with headers": f"{styled(36, '@@ -1 +1 @@')}\nlevel = {styled(31, 'error')}",
    "jobs": f"{styled(32, 'billing')}\n{styled(31, 'search')}\n{styled(32, 'done')}",
    "lamps": f"{styled(32, '●')} web\n{styled(31, '●')} db",
    "a status against its colour": styled(31, "done"),
    "the chosen line": f"staging\n{styled(7, 'production', 27)}",
    "trailing spaces": f"x = 1{styled(41, '  ')}",
    "a colour over several lines": "\x1b[31mweb\ndb\x1b[39m\ncache",
}


@pytest.mark.parametrize("text", TELLING.values(), ids=list(TELLING))
def test_a_colour_that_tells_something_stays(text):
    assert cleaned(text) == text


IDLE = {
    "verdicts": (f"a {styled(32, 'PASSED')}\nb {styled('1;31', 'FAILED')}", "a PASSED\nb FAILED"),
    "a tally": (f"{styled(31, '1 failed')}, {styled(32, '3 passed')}", "1 failed, 3 passed"),
    "a level and a time": (f"{styled(2, '07:00:01')} {styled(34, 'INFO')} up", "07:00:01 INFO up"),
    "a tick beside a colour that tells": (
        f"{styled(32, '✓')} saved\n{styled(32, 'web')}",
        f"✓ saved\n{styled(32, 'web')}",
    ),
    "modes": ("\x1b[?25lhello\x1b[0m\x1b[K", "hello"),
}


@pytest.mark.parametrize(("text", "expected"), IDLE.values(), ids=list(IDLE))
def test_a_colour_that_repeats_its_text_goes(text, expected):
    assert cleaned(text) == expected


RECORDS = [
    "2030-05-0{d} 10:00,{n}.50",
    "{n}",
    "T={n}.5 C",
    "sensor {d}: {n}%",
    "07:00:{s:02} battery {n}%",
    "humidity {n}%",
    "row {n}/40 weight {d}.5",
    "{d}/{n}/2030 paid",
    "day {n} ███ {d}",
    "ready",
]


@pytest.mark.parametrize("form", RECORDS)
def test_records_that_end_in_a_return_all_stay(form):
    text = rows(form, 1, 41)
    assert cleaned(text.replace("\n", "\r")) == text


PROGRESS = [
    "get {n}%",
    "Receiving objects: {n}% ({n}/100), {d}.2 MiB | {d}.0 MiB/s",
    "{n}%|████  | {n}/100 [00:{s:02}<00:0{d}, {d}.1it/s]",
    "copied {n}/100",
    "⠋ waiting {n}s",
]


@pytest.mark.parametrize("form", PROGRESS)
def test_progress_ends_at_its_last_frame(form):
    frames = rows(form, 1, 101).splitlines()
    assert cleaned("\r".join(frames) + "\ndone") == f"{frames[-1]}\ndone"


def test_a_line_that_the_cursor_went_back_to_shows_its_last_value():
    assert cleaned("queued 3\n\x1b[1Aqueued 2\n\x1b[1Aqueued 1\n") == "queued 1\n"
