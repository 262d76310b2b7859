"""Respells the forms that other schedulers accept as the ones that cronsim reads."""

from __future__ import annotations

import re

_NICKNAMES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_DAYS = ("SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY")
_MONTHS = (
    *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE"),
    *("JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER"),
)
# From the last field to the first: its values in order, and their names.
_FIELDS = (
    (range(7), _DAYS),
    (range(1, 13), _MONTHS),
    (range(1, 32), ()),
    (range(24), ()),
    (range(60), ()),
    (range(60), ()),
)
_RANGE = re.compile(r"([0-9]{1,2})-([0-9]{1,2})(?:/([1-9][0-9]?))?")


def plain(expression: str) -> str:
    """Raises ValueError. What this does not know is left for cronsim to judge."""
    fields = expression.upper().split()
    if fields and fields[0].startswith("@"):
        if len(fields) > 1 or fields[0] not in _NICKNAMES:
            raise ValueError(f"the names are {', '.join(_NICKNAMES)}, each alone")
        return _NICKNAMES[fields[0]]
    if len(fields) not in (5, 6):
        return expression
    if fields[-3] == "?" and re.search("(?<![#/])[0-9]", fields[-1]):
        # Quartz, which brought the ?, counts Sunday as 1.
        raise ValueError("with ?, schedulers differ on weekday numbers, so name the day")
    for at in (-1, -3):
        fields[at] = "*" if fields[at] == "?" else fields[at]
    respelled = [_field(text, *kind) for text, kind in zip(fields[::-1], _FIELDS, strict=False)]
    return " ".join(respelled[::-1])


def _field(text: str, values: range, names: tuple[str, ...]) -> str:
    def number(word: re.Match[str]) -> str:
        named = (
            value for value, name in zip(values, names, strict=False) if name.startswith(word[0])
        )
        return str(next(named, word[0]))

    return ",".join(
        _unwrapped(term, values) for term in re.sub("[A-Z]{3,}", number, text).split(",")
    )


def _unwrapped(term: str, values: range) -> str:
    """Lists a range that goes round the end, as SAT-SUN or 22-2 does."""
    if not (found := _RANGE.fullmatch(term)) or int(found[1]) <= int(found[2]):
        return term
    first, last = int(found[1]), int(found[2])
    if len(values) == len(_DAYS) and first == 7:
        return f"0{term[len(found[1]) :]}"
    if first not in values or last not in values:
        return term
    through = [*range(first, values.stop), *range(values.start, last + 1)]
    return ",".join(map(str, through[:: int(found[3] or 1)]))
