"""Times as people type them. One with no zone is in the user's own."""

from __future__ import annotations

import re
from datetime import date, datetime, time, timedelta

from oxios._shared import units

_DAYS_AGO = {"today": 0, "yesterday": 1}
_UNITS = {"second": "s", "sec": "s", "minute": "m", "min": "m", "hour": "h", "day": "d"}


def moment(text: str, now: datetime) -> datetime:
    """`now` is local, with no zone. A day stands for its start. Raises ValueError."""
    try:
        found = _read(" ".join(text.lower().split()), now).astimezone()
        if found.year >= 1970:
            return found
    except (ValueError, OverflowError):
        pass
    raise ValueError(
        f"{text!r} is not a time, such as 2h, today, yesterday, 14:30 or 2030-01-31 14:30"
    )


def day(text: str, now: datetime) -> tuple[datetime, datetime]:
    """The start of the day that has this time, and of the next, which may not be 24 hours on."""
    start = datetime.combine(moment(text, now).date(), time())
    try:
        return start.astimezone(), (start + timedelta(days=1)).astimezone()
    except OverflowError:
        raise ValueError(f"{text!r} is too late") from None


def _read(words: str, now: datetime) -> datetime:
    first, _, rest = words.partition(" ")
    if words == "now":
        return now
    if first in _DAYS_AGO:
        return _at(now.date() - timedelta(days=_DAYS_AGO[first]), rest or "0:00")
    if re.match(r"\d{4}-", words):
        return datetime.fromisoformat(words.upper())
    if re.search(r":|\d ?[ap]m$", words):
        return _at(now.date(), words)
    # A bare number could be seconds, a year or a date.
    if words.replace(".", "").isdigit():
        raise ValueError
    words = re.sub(f"({'|'.join(_UNITS)})s?", lambda unit: _UNITS[unit[1]], words)
    words = re.sub(r"(\d+) ?w(?:eeks?)?", lambda weeks: f"{int(weeks[1]) * 7}d", words)
    return now.astimezone() - timedelta(seconds=units.duration(words.removesuffix("ago")))


def _at(day: date, clock: str) -> datetime:
    if not (found := re.fullmatch(r"(\d\d?)(?::(\d\d)(?::(\d\d))?)? ?([ap]m)?", clock)):
        raise ValueError
    hour, minute, second = (int(part or 0) for part in found.groups()[:3])
    if found[4] and not 1 <= hour <= 12:
        raise ValueError
    hour = hour % 12 + 12 * (found[4] == "pm") if found[4] else hour
    return datetime.combine(day, time(hour, minute, second))
