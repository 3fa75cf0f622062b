"""Numbers and lists as a journal prints them."""

from collections.abc import Iterable, Sequence
from importlib.metadata import version

import pandas as pd

from octnnunet import __version__
from octnnunet.statistics import ALPHA

NOTHING = "–"
SYNTHETIC = "These scans are synthetic. The scores say nothing about real patients."
BOXES = "Each dot is a patient. Boxes span the quartiles, and whiskers the values within 1.5 times that range."
INTERVALS = (
    "Differences are Hodges-Lehmann estimates. Their 95% intervals invert the signed-rank test at Bonferroni's level "
    "for the same family. They are cut at zero (>0 or <0) where only Holm's method rejects, so an interval excludes "
    "zero exactly if its corrected test is significant."
)
MAX_DIGITS = 6


def listed(names: Sequence[str]) -> str:
    """Join names as "a, b and c"."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def counted(count: int, noun: str) -> str:
    """Word a count as "1 patient" or "2 patients"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def number(value: float | None, form: str) -> str:
    """Format a value, with a dash for None or NaN."""
    return NOTHING if pd.isna(value) else format(value, form)


def numbers(values: Iterable[float | None], form: str) -> list[str]:
    """Format each of the values as `number` does."""
    return [number(value, form) for value in values]


def p_value(p: float | None) -> str:
    """Format a p-value for a table: "<0.001", "0.012" or "0.35", with a dash for None or NaN."""
    if p is None or pd.isna(p):
        return NOTHING
    if p < 0.001:
        return "<0.001"
    if p >= 0.995:
        return ">0.99"
    if p < ALPHA <= round(p, 3):  # it must not be rounded up to the level
        return f"{ALPHA - 0.001:.3f}"
    return f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def p_clause(p: float) -> str:
    """Format a p-value for a sentence: "p < 0.001" or "p = 0.012"."""
    text = p_value(p)
    return f"p {text[0]} {text[1:]}" if text[0] in "<>" else f"p = {text}"


def interval(low: float | None, high: float | None, form: str) -> str:
    """Format an interval as "low to high", with a dash if there is none."""
    return NOTHING if pd.isna(low) else f"{low:{form}} to {high:{form}}"


def intervals(lows: Iterable[float | None], highs: Iterable[float | None], form: str) -> list[str]:
    """Format each pair of ends as `interval` does."""
    return [interval(low, high, form) for low, high in zip(lows, highs, strict=True)]


def _signed(value: float, digits: int) -> str:
    if not value:
        return f"{0:.{digits}f}"
    if round(value, digits):
        return f"{value:+.{digits}f}"
    return ">0" if value > 0 else "<0"


def signed_estimate(value: float | None, low: float | None, high: float | None, digits: int) -> tuple[str, str]:
    """Format a difference and its interval, with more digits where an end would otherwise pass for zero.

    >>> signed_estimate(0.0012, 0.0004, 0.002, 3), signed_estimate(0.01, 1e-12, 0.02, 3)
    (('+0.0012', '+0.0004 to +0.0020'), ('+0.010', '>0 to +0.020'))
    """
    if value is None or low is None or high is None or pd.isna(low):
        return number(value, f"+z.{digits}f"), NOTHING
    ends = [end for end in (low, high) if round(end, MAX_DIGITS)]
    while not all(round(end, digits) for end in ends):
        digits += 1
    if ends and max(map(abs, ends)) < 10 ** (1 - digits):  # one digit would not set the difference apart from an end
        digits += 1
    return f"{value:+z.{digits}f}", f"{_signed(low, digits)} to {_signed(high, digits)}"


def versions() -> str:
    """Name this package and its statistical libraries, with their versions."""
    libraries = [f"{name} {version(name)}" for name in ("NumPy", "SciPy", "scikit-posthocs", "statsmodels")]
    return f"octnnunet {__version__} with {listed(libraries)}"
