"""The public tables that ship with the package."""

import calendar
import csv
from collections import defaultdict
from functools import cache
from importlib.resources import files

import numpy as np

from offline_bandit_env.checks import Floats, Integers

BIKE_SLOTS = 6  # of three hours, from 6:00
RUSH_HOURS = 7, 8, 17, 18
DEMAND_LEVELS = 50, 150, 300  # the rentals in an hour at which the next level begins


@cache
def routes() -> dict[tuple[str, str], dict[str, Integers]]:
    """By origin and destination out of New York, and by carrier: the flights and on-time flights of 2013's months."""
    found: dict[tuple[str, str], dict[str, Integers]] = defaultdict(dict)
    for row in csv.DictReader(_lines("flights.csv")):
        months = found[row["origin"], row["dest"]].setdefault(row["carrier"], np.zeros((2, 12), dtype=np.int64))
        months[:, int(row["month"]) - 1] = int(row["flights"]), int(row["on_time"])
    return dict(found)


def split_route(route: tuple[str, str], log: slice, truth: slice, least: int) -> tuple[list[str], Integers, Integers]:
    """The carriers with `least` flights in both spans of months, and their flights and on-time flights.

    These have one row for each month of the log, and a last one for all the months of the truth.
    """
    known = routes()[route]
    carriers = sorted(
        name for name, (flights, _) in known.items() if min(flights[log].sum(), flights[truth].sum()) >= least
    )
    months = np.array([known[name] for name in carriers]).reshape(-1, 2, 12).transpose(1, 2, 0)
    flights, on_time = np.hstack([months[:, log], months[:, truth].sum(axis=1, keepdims=True)])
    return carriers, flights, on_time


@cache
def flights_by_time() -> tuple[list[str], Integers, Integers]:
    rows = list(csv.DictReader(_lines("flights-by-time.csv")))  # sorted by those three
    carriers = sorted({row["carrier"] for row in rows})
    shape = (2, -1, len(carriers))
    flights = np.reshape([int(row["flights"]) for row in rows], shape)
    on_time = np.reshape([int(row["on_time"]) for row in rows], shape)
    return carriers, flights, on_time


@cache
def bike_demand() -> Floats:
    """The probability of each demand, in units of 150 rentals, by month from 0, working day or not, and slot.

    It is that of Capital Bikeshare in Washington in 2011, from Hadi Fanaee-T's UCI data; CC BY 4.0.
    """
    month, working_day, slot, demand, days = np.loadtxt(_lines("bikes.csv")[1:], np.int64, delimiter=",").T
    counts = np.zeros((12, 2, BIKE_SLOTS, demand.max() + 1))
    counts[month - 1, working_day, slot, demand] = days
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True))


def rentals() -> tuple[Floats, Integers, list[str]]:
    month, hour, is_working_day, *weather, rented = np.loadtxt(_lines("rentals.csv")[1:], delimiter=",").T
    slots = np.eye(8)[hour.astype(int) // 3]
    is_rush_hour = is_working_day * np.isin(hour, RUSH_HOURS)
    features = np.column_stack([slots, is_working_day, is_rush_hour, *weather])
    return features, np.digitize(rented, DEMAND_LEVELS), [calendar.month_name[int(number)] for number in month]


@cache
def digits() -> tuple[Floats, Integers]:
    """The images, of length 1, and labels of the UCI digits' test set, by E. Alpaydin and C. Kaynak; CC BY 4.0."""
    table = np.loadtxt(_lines("digits.csv"), delimiter=",")
    pixels = table[:, :-1]
    return pixels / np.linalg.norm(pixels, axis=1, keepdims=True), table[:, -1].astype(np.int64)


def _lines(name: str) -> list[str]:
    return files(__name__).joinpath(name).read_text(encoding="utf-8").splitlines()
