"""Telling when a scan's intensities cannot be of the kind that a model was trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from octnnunet.errors import InputError
from octnnunet.imaging.hounsfield import INTERCEPT, even_sample, offset_advice, offset_from_hu, without_metal
from octnnunet.imaging.intensities import AIR, BRIGHTEST_COLOUR, Scheme
from octnnunet.imaging.scans import Scan
from octnnunet.schema.plan import Plan
from octnnunet.schema.preprocessing import Normalisation, TypicalIntensities

SCALE_FACTOR = 20  # no change of anatomy, contrast or field of view moves the range of HU so far
BELOW_WATER = -50  # HU
LUNG = -500  # HU
RAISED_TISSUE = INTERCEPT + 200  # scans whose bright end lies lower cannot be offset from HU themselves


class Span(NamedTuple):
    """The intensities of one channel of one scan, in the file's own values. Padding counts as air."""

    minimum: float
    low: float
    """The 0.5th percentile."""
    high: float
    """The 99.5th percentile, without any metal."""
    offset: int = 0
    """How far it lies from HU, if it is a CT."""


def measure_spans(scan: Scan) -> list[Span]:
    """Measure each channel's span on an even sample of its voxels. A blank scan is refused."""
    samples = [even_sample(channel) for channel in scan.channels]
    percentiles = np.array([np.percentile(without_metal(sample), [0, 0.5, 99.5]) for sample in samples])
    sample_is_blank = (percentiles[:, 0] == percentiles[:, 2]).all()
    if sample_is_blank and not np.ptp(scan.channels, axis=(1, 2, 3)).any():
        raise InputError(f"{scan.path} is blank: every voxel holds {percentiles[0, 0]:g}. Export it again.")
    spans = [Span(*channel) for channel in percentiles.clip(min=AIR).tolist()]
    return [span._replace(offset=offset_from_hu(sample)) for span, sample in zip(spans, samples, strict=True)]


def typical_intensities(spans: Sequence[Span]) -> TypicalIntensities:
    """Sum up the spans that one channel has in all training scans."""
    low = float(np.median([span.low for span in spans]))
    most_hold_air = low < LUNG
    all_hold_fat = low < BELOW_WATER and all(span.minimum < 0 for span in spans)
    return TypicalIntensities(
        low=low,
        high=float(np.median([span.high for span in spans])),
        lowest=min(span.low for span in spans),
        signed=most_hold_air or all_hold_fat,
    )


def _is_offset(span: Span, typical_high: float) -> bool:
    """Whether a CT is offset from HU, unlike the training scans. A model that learnt on stored values takes those."""
    if span.offset > 0:
        return typical_high < RAISED_TISSUE or span.high - typical_high > 0.7 * INTERCEPT
    return span.offset < 0 < typical_high


def _mismatch(span: Span, scheme: Scheme, typical: TypicalIntensities) -> str | None:
    """Why a channel cannot be of the training scans' kind, if it cannot."""
    if scheme == "ct":
        typical_range = typical.high - typical.low
        rescaled = typical_range and not 1 / SCALE_FACTOR < (span.high - span.low) / typical_range < SCALE_FACTOR
        lacks_negatives = (typical.signed and span.minimum >= 0) or (typical.low < LUNG and span.low >= 0)
        if _is_offset(span, typical.high):
            return f"and it {offset_advice(span.offset)}"
        if rescaled or lacks_negatives:
            return "so it cannot be CT on the same scale. Give the scan in the same units, usually HU"
    if scheme == "rgb" and (span.minimum < 0 or span.high > BRIGHTEST_COLOUR):
        return f"but an rgb_to_0_1 channel must lie within 0 to {BRIGHTEST_COLOUR}"
    if scheme in ("zscore", "masked_zscore", "rescale") and typical.lowest >= 0 and span.low < LUNG:
        return "so it looks like CT, which they are not. Use a model of its own modality"
    return None


def check_spans(
    path: Path, spans: Sequence[Span], schemes: Sequence[Scheme], typical: Sequence[TypicalIntensities]
) -> None:
    """Refuse the scan at `path` if a channel is unlike the training scans'. The sequences have an entry a channel."""
    for channel, (span, scheme, seen) in enumerate(zip(spans, schemes, typical, strict=True)):
        cause = _mismatch(span, scheme, seen)
        if cause:
            name = f"{path} (channel {channel})" if channel else path
            raise InputError(
                f"{name} spans {span.low:.4g} to {span.high:.4g} and the training scans "
                f"about {seen.low:.4g} to {seen.high:.4g}, {cause}."
            )


def _check_against_clipping(path: Path, spans: Sequence[Span], channels: Sequence[Normalisation]) -> None:
    for span, channel in zip(spans, channels, strict=True):
        if channel.scheme == "ct" and channel.clip and span.offset > 0 and channel.clip[1] < INTERCEPT:
            raise InputError(f"{path} {offset_advice(span.offset)}.")
        if channel.clip and (span.high - span.low) * SCALE_FACTOR < channel.clip[1] - channel.clip[0]:
            raise InputError(
                f"{path} spans {span.low:.4g} to {span.high:.4g}, so it cannot be CT. Give the scan in HU."
            )


def check_modality(scan: Scan, plan: Plan) -> None:
    """Refuse a scan that is blank, or of another modality or scale than the plan's training scans."""
    spans = measure_spans(scan)
    if plan.intensities:
        check_spans(scan.path, spans, plan.preprocessing.schemes, plan.intensities)
    else:  # all that the plan says of the scale is a CT's clipping range
        _check_against_clipping(scan.path, spans, plan.preprocessing.normalisation)
