"""Sizes and durations, in the spellings that the command line takes."""

import math
import re
from datetime import timedelta
from fractions import Fraction

_AMOUNT = r" *([0-9]+\.?[0-9]*|\.[0-9]+) *([a-z]+) *"
_BYTES = {"b": 1, "byte": 1, "bytes": 1} | {
    letter + rest: 1024**power
    for power, letter in enumerate("kmgt", 1)
    for rest in ("", "b", "i", "ib")
}
_MILLISECONDS = {
    name: factor
    for names, factor in [
        ("d day days", 86_400_000),
        ("h hr hrs hour hours", 3_600_000),
        ("m min mins minute minutes", 60_000),
        ("s sec secs second seconds", 1000),
        ("ms msec", 1),
    ]
    for name in names.split()
}


def to_bytes(size: object) -> int:
    if isinstance(size, int) and not isinstance(size, bool):
        return size
    found = re.fullmatch(_AMOUNT, size.lower()) if isinstance(size, str) else None
    if not found or found[2] not in _BYTES:
        raise ValueError(f"{size!r} is not a size; give an int of bytes, or text such as '512m'")
    return math.ceil(Fraction(found[1]) * _BYTES[found[2]])


def to_milliseconds(duration: object) -> int:
    """Rounds up, so that a short limit never becomes 0, which is none."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if isinstance(duration, str):
        text = duration.lower() + ("s" if re.fullmatch(r"[0-9. ]+", duration) else "")
        parts = re.findall(_AMOUNT, text)
        if parts and not re.sub(_AMOUNT, "", text) and all(u in _MILLISECONDS for _, u in parts):
            return math.ceil(sum(Fraction(number) * _MILLISECONDS[unit] for number, unit in parts))
    elif isinstance(duration, int | float) and duration is not True and 0 <= duration < math.inf:
        return math.ceil(Fraction(str(float(duration))) * 1000)
    raise ValueError(
        f"{duration!r} is not a duration; give seconds, a timedelta, or text such as '1h30m'"
    )
