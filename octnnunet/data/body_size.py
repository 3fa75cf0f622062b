"""Height, weight and body surface area in a table of patients, in whichever units it has them."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from octnnunet.errors import InputError
from octnnunet.textfiles.numbers import parse_number
from octnnunet.textfiles.tables import letters_of

PLAUSIBLE_BMI = (7, 100)

_CELL = re.compile(r"(?P<number>[\d.,]+)\s*(?P<unit>[a-z]*)\^?[2²]?")
_FEET_AND_INCHES = re.compile(r"""(?P<feet>\d)\s*(?:'|’|ft)\s*(?P<inches>\d\d?(?:\.\d+)?)?\s*(?:"|”|''|in)?""")
_IMPERIAL = re.compile(r"""in|ft|['’]""")


class Measure(NamedTuple):
    """A measure of the body, and how tables give it.

    Attributes:
        name: What messages call it.
        titles: Its column's titles, by their letters alone. A unit may follow.
        units: The factor from each unit to the first.
        plausible: The lowest and highest value in the first unit.
        unstated: The unit that a bare number is taken to have, by the range that it lies in.
    """

    name: str
    titles: str
    units: Mapping[str, float]
    plausible: tuple[float, float]
    unstated: Mapping[str, tuple[float, float]]

    def unit_in(self, title: str) -> str | None:
        """Return the unit that a title of this measure names, "" if it names none, and None for other titles."""
        match = re.fullmatch(f"(?:{self.titles})(?:in)??({'|'.join(self.units)}|)", letters_of(title))
        return match[1] if match else None

    def read(self, text: str, title: str) -> float | None:
        """Convert a cell to the first unit. Scanners write 0 for a value that nobody entered, which gives None."""
        feet = _FEET_AND_INCHES.fullmatch(text.lower())
        if feet and self is HEIGHT:
            text = f"{12 * int(feet['feet']) + float(feet['inches'] or 0)} in"
        cell = _CELL.fullmatch(text.lower())
        number = parse_number(cell["number"].replace(",", "."), ".") if cell else None
        if cell is None or number is None or cell["unit"] not in ("", *self.units):
            raise InputError(f"the {self.name} '{text}' is not a number in {' or '.join(list(self.units)[:2])}")
        if number == 0:
            return None
        likely = [unit for unit, (low, high) in self.unstated.items() if low <= number <= high]
        unit = cell["unit"] or self.unit_in(title) or next(iter(likely), "")
        if not unit:
            raise InputError(f"the {self.name} '{text}' needs its unit, as in '{title} ({next(iter(self.units))})'")
        value = number * self.units[unit]
        if not self.plausible[0] <= value <= self.plausible[1]:
            raise InputError(f"a {self.name} of {number:g} {unit} is not plausible")
        return value


# A bare height under 100 could be a child's centimetres or an adult's inches.
HEIGHT = Measure(
    "height",
    "(?:body|patients?)?height|patients?size",
    {"cm": 1, "m": 100, "mm": 0.1, "in": 2.54, "inch": 2.54, "inches": 2.54, "metres": 100, "meters": 100},
    plausible=(20, 260),
    unstated={"m": (0.2, 2.6), "cm": (100, 260)},
)
WEIGHT = Measure(
    "weight",
    "(?:body|patients?)?weight|bodymass",
    {"kg": 1, "lb": 0.45359237, "lbs": 0.45359237, "pounds": 0.45359237, "g": 0.001},
    plausible=(0.3, 400),
    unstated={"kg": (0.3, 400)},
)
AREA = Measure(
    "body surface area", "bsa|bodysurface(?:area)?", {"m": 1, "sqm": 1}, plausible=(0.05, 4), unstated={"m": (0, 4)}
)


class BodySize(NamedTuple):
    """A patient's size. What is unknown is None.

    Attributes:
        height_cm: The height.
        weight_kg: The weight.
        bsa_m2: The body surface area: the table's own, or else by Mosteller's formula from the other two.
    """

    height_cm: float | None = None
    weight_kg: float | None = None
    bsa_m2: float | None = None


def is_body_size(title: str) -> bool:
    """Tell whether a column holds the height, the weight or the body surface area."""
    return any(measure.unit_in(title) is not None for measure in (HEIGHT, WEIGHT, AREA))


def _first_cell(measure: Measure, cells: Mapping[str, str]) -> tuple[str, str]:
    """Return the text and the title of the first cell that holds a measure, or else a 0, which is unknown."""
    return next(((text, title) for title, text in cells.items() if measure.unit_in(title) is not None), ("0", ""))


def read_body_size(cells: Mapping[str, str]) -> BodySize:
    """Read a patient's size from the filled cells of a row, by title.

    >>> read_body_size({"Height": "1,80", "Weight (kg)": "80"})
    BodySize(height_cm=180.0, weight_kg=80.0, bsa_m2=2.0)

    Raises:
        InputError: A value is no number, is implausible, or needs its unit.
    """
    height_text, height_title = _first_cell(HEIGHT, cells)
    weight_text, weight_title = _first_cell(WEIGHT, cells)
    height = HEIGHT.read(height_text, height_title)
    weight = WEIGHT.read(weight_text, weight_title)
    area = AREA.read(*_first_cell(AREA, cells))
    if height is None or weight is None:
        return BodySize(height, weight, area)

    is_imperial = _IMPERIAL.search(f"{height_text.lower()} {HEIGHT.unit_in(height_title)}")
    if is_imperial and not WEIGHT.unit_in(weight_title) and not weight_text[-1].isalpha():
        raise InputError(f"the weight '{weight_text}' needs its unit, as in '{weight_title} (lb)'")
    if not PLAUSIBLE_BMI[0] <= weight / (height / 100) ** 2 <= PLAUSIBLE_BMI[1]:
        raise InputError(f"a weight of {weight:g} kg at a height of {height:g} cm is not plausible")
    return BodySize(height, weight, area or math.sqrt(height * weight / 3600))
