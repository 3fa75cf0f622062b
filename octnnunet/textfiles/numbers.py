"""Numbers in a table's cells, with a decimal point or a decimal comma."""

import re
import unicodedata
from collections.abc import Iterable

_PLAIN = r"[+-]?(\d+{mark}?\d*|{mark}\d+)(e[+-]?\d{{1,2}})?"
_GROUPED = r"[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+({mark}\d+)?"
_GROUP_MARKS = {".": "[,' ’]", ",": "[.' ’]"}


def parse_number(text: str, decimal_mark: str) -> float | None:
    """Read a number that has this decimal mark and perhaps marks between its thousands, or return None.

    >>> parse_number("1.234,5", ",")
    1234.5
    """
    text = " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").lower().split())
    mark = re.escape(decimal_mark)
    group = _GROUP_MARKS[decimal_mark]
    if not any(re.fullmatch(form.format(mark=mark, group=group), text) for form in (_PLAIN, _GROUPED)):
        return None
    return float(re.sub(group, "", text).replace(",", "."))


def parse_column(texts: Iterable[str]) -> dict[str, float] | None:
    """Return the number that each of a column's texts means, or None if one is no number or is ambiguous.

    The other cells tell what "1,234" means. If they do not, it is ambiguous, while "1.234" has a decimal point.

    >>> parse_column(["1,234", "0,5"])
    {'1,234': 1.234, '0,5': 0.5}
    """
    readings = {text: {mark: parse_number(text, mark) for mark in ".,"} for text in texts}
    shown_marks = set()
    for by_mark in readings.values():
        possible = [mark for mark, number in by_mark.items() if number is not None]
        if len(possible) == 1:
            shown_marks.update(possible)

    numbers = {}
    for text, by_mark in readings.items():
        meanings = {number for number in by_mark.values() if number is not None}
        if len(meanings) > 1:
            marks = shown_marks or set(text) & {"."}
            meanings = {number for mark, number in by_mark.items() if mark in marks and number is not None}
        if len(meanings) != 1:
            return None
        numbers[text] = meanings.pop()
    return numbers
