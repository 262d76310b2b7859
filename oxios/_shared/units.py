"""Sizes and durations as people write them. The parsers raise ValueError."""

from __future__ import annotations

import math
import re

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)"


def size(value: int | str) -> int:
    """Bytes, from `4096`, `256M` or `1.5GiB`. Units are powers of 1024."""
    match = re.fullmatch(_NUMBER + r"\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not match or not 0 < float(match[1]) < 1 << 50:
        raise ValueError(f"{value!r} is not a size, such as 256M or 2G")
    return min(math.ceil(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")), 1 << 60)


def duration(value: float | str) -> float:
    """Seconds, from `90`, `10m` or `1h30m`."""
    text, part = str(value).strip().lower(), _NUMBER + r"\s*(ms|s|m|h|d)\s*"
    if type(value) is int or isinstance(value, float) or re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{part})+", text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))
    else:
        seconds = 0
    if not 0 < seconds < 1e10:
        raise ValueError(f"{value!r} is not a duration, such as 30s, 10m or 2h")
    return seconds


def count(value: int | str) -> int:
    if not re.fullmatch("[0-9]{1,18}", str(value).strip()):
        raise ValueError(f"{value!r} is not a whole number")
    return int(value)


def show_size(number: int) -> str:
    for power, unit in ((40, "T"), (30, "G"), (20, "M"), (10, "K")):
        if number >= 1 << power:
            return f"{number / (1 << power):.4g}{unit}"
    return str(number)
