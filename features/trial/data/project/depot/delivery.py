"""When a parcel is due."""

from datetime import time, timedelta

from .parcels import ZONES

CLOSING_TIME = time(17)
HOLIDAYS = {(1, 1), (5, 1), (12, 25), (12, 26)}
ONE_DAY = timedelta(days=1)


def is_working_day(day):
    return day.weekday() < 5 and (day.month, day.day) not in HOLIDAYS


def next_working_day(day):
    day += ONE_DAY
    while not is_working_day(day):
        day += ONE_DAY
    return day


def accepted_on(handed_in):
    day = handed_in.date()
    return day + ONE_DAY if handed_in.time() > CLOSING_TIME else day


def due_on(parcel, handed_in):
    day = accepted_on(handed_in)
    for _ in range(ZONES[parcel.zone].working_days - parcel.express):
        day = next_working_day(day)
    return day
