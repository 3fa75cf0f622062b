"""Finding out what a dataset is like. Taking the fingerprint reads, and so checks, every case."""

from collections.abc import Sequence

import numpy as np

from octnnunet.data.dataset import Case
from octnnunet.data.description import Description
from octnnunet.data.identity import CaseDigests
from octnnunet.data.labels import read_placed
from octnnunet.errors import InputError, raise_all
from octnnunet.imaging.intensities import Scheme
from octnnunet.planning.borders import border_footprints
from octnnunet.planning.case_summary import CaseSummary, summarise_cases
from octnnunet.planning.curves import CURVE_CASES, CURVE_VOXELS, measure_curves
from octnnunet.planning.label_detail import list_voxel_sizes, measure_border_errors
from octnnunet.planning.regions import plan_regions
from octnnunet.planning.spacing import order_spacings, plan_sampling
from octnnunet.schema.fingerprint import Fingerprint, IntensityStatistics
from octnnunet.schema.preprocessing import (
    Normalisation,
    Preprocessing,
    Sampling,
    TypicalIntensities,
    Window,
)
from octnnunet.transform.modality import check_spans, typical_intensities
from octnnunet.transform.size import check_extent

PERCENTILES = (0.5, 5, 25, 50, 75, 95, 99.5)
WINDOW_TAILS = (0.5, 5, 15, 30)  # percent of the border's intensities left out at either end


def _statistics(values: np.ndarray) -> IntensityStatistics:
    percentiles = dict(zip(map(str, PERCENTILES), np.percentile(values, PERCENTILES).tolist(), strict=True))
    return IntensityStatistics(mean=float(values.mean()), std=float(values.std()), percentiles=percentiles)


def _interval(low: float, high: float) -> tuple[float, float]:
    """Rounded, and never empty."""
    low, high = round(float(low), 3), round(float(high), 3)
    return (low, high) if low < high else (low - 1, high + 1)


def _normalisation(scheme: Scheme, foreground: np.ndarray, border: np.ndarray) -> Normalisation:
    if scheme != "ct":
        return Normalisation(scheme=scheme)
    # The border counts too: clipping to a blood pool's own range would erase the wall around it.
    ranges = np.array([np.percentile(values, [0.5, 99.5]) for values in (foreground, border)])
    clip = _interval(ranges.min(), ranges.max())
    pooled = np.concatenate([foreground, border]).clip(*clip)
    mean = round(float(pooled.mean()), 3)
    std = round(float(pooled.std()), 3) or 1
    return Normalisation(scheme=scheme, clip=clip, mean=mean, std=std)


def _windows(border: np.ndarray) -> list[Window]:
    """Ever narrower ranges of the border's intensities, which are given as (channels, samples)."""
    return [[_interval(*np.percentile(channel, [tail, 100 - tail])) for channel in border] for tail in WINDOW_TAILS]


def _check_intensities(
    summaries: Sequence[CaseSummary], schemes: Sequence[Scheme], problems: list[str]
) -> list[TypicalIntensities]:
    """Each channel's typical intensities. Cases that are of another modality or scale are added to `problems`."""
    spans_by_channel = zip(*(summary.spans for summary in summaries), strict=True)
    typical = [typical_intensities(spans) for spans in spans_by_channel]
    for summary in summaries:
        try:
            check_spans(summary.path, summary.spans, schemes, typical)
        except InputError as error:
            problems.append(str(error))
    return typical


def _check_sizes(summaries: Sequence[CaseSummary], problems: list[str]) -> None:
    """Add the cases whose size is absurd beside the others' to `problems`."""
    if not summaries:
        return
    extents = [np.sort(np.multiply(summary.shape, summary.spacing)) for summary in summaries]
    usual_extent = np.median(extents, axis=0)
    usual_spacing = np.median([sorted(summary.spacing) for summary in summaries], axis=0).tolist()
    for summary in summaries:
        try:
            check_extent(summary.path, summary.shape, summary.spacing, usual_extent, usual_spacing)
        except InputError as error:
            problems.append(str(error))


def _curve_cases(cases: Sequence[Case], summaries: Sequence[CaseSummary], sampling: Sampling) -> list[Case]:
    """The labelled cases nearest to the target spacing, which need no resampling to be typical."""
    spacings = order_spacings(np.array([summary.spacing for summary in summaries]), sampling)
    mismatch = np.abs(np.log(spacings / sampling.spacing)).sum(1)
    nearest_first = [cases[index] for index in mismatch.argsort(kind="stable") if summaries[index].border_share]
    return nearest_first[:CURVE_CASES]


def _likely_footprints(fingerprint: Fingerprint) -> list[float]:
    """Those that the planner tries, on whole scans and within regions."""
    footprints = list(border_footprints(fingerprint.border_share, fingerprint.flat))
    regions = plan_regions(fingerprint)
    if regions:
        footprints += border_footprints(regions.border_share, fingerprint.flat)
    return footprints


def _measure_label_detail(
    cases: Sequence[Case], description: Description, sampling: Sampling
) -> list[tuple[float, float]]:
    """Return the fingerprint's `border_errors`, as the mean over the first few cases."""
    errors = []
    voxel_count = 0
    for case in cases:
        classes, geometry = read_placed(case.label, description)
        axes = sampling.axes_for(geometry.spacing)
        spacing = np.take(geometry.spacing, axes).tolist()
        errors.append(measure_border_errors(classes.transpose(axes), spacing, sampling, len(description.label_values)))
        voxel_count += classes.size
        if voxel_count > CURVE_VOXELS:
            break
    return list(zip(list_voxel_sizes(sampling), np.mean(errors, axis=0).round(4).tolist(), strict=True))


def take_fingerprint(
    digests: CaseDigests,
    workers: int,
    footprint: float | None = None,
    known_problems: Sequence[str] = (),
    spacing: Sequence[float] | None = None,
) -> Fingerprint:
    """Read every case of a dataset, and sum them up.

    Args:
        digests: It names the dataset, and notes each case's content as that is read.
        workers: The number of cases to read at once.
        footprint: One to measure besides the usual ones.
        known_problems: They are raised together with those found here.
        spacing: The plan's, if the user has chosen it.

    Raises:
        InputError: It lists every bad case.
    """
    description = digests.dataset.description
    cases = list(digests.dataset.cases.values())
    problems = list(known_problems)
    summaries, schemes = summarise_cases(digests, workers, problems)
    intensities = _check_intensities(summaries, schemes, problems)
    _check_sizes(summaries, problems)
    raise_all(problems)

    foreground = np.concatenate([summary.foreground for summary in summaries], axis=1)
    border = np.concatenate([summary.border for summary in summaries], axis=1)
    if border.size == 0:
        raise InputError(f"No label file in {cases[0].label.parent} marks a structure, so there is nothing to learn.")
    spacings = np.array([summary.spacing for summary in summaries])
    sampling = plan_sampling(np.array([summary.shape for summary in summaries]), spacings, spacing)
    flat = sampling.slice_tolerance > 1
    preprocessing = Preprocessing(
        sampling=sampling,
        normalisation=list(map(_normalisation, schemes, foreground, border, strict=True)),
    )

    border_share = float(np.median([summary.border_share for summary in summaries if summary.border_share]))
    median_ml = np.median([summary.label_ml for summary in summaries], axis=0).tolist()
    fingerprint = Fingerprint(
        shapes=[summary.shape for summary in summaries],
        spacings=spacings.tolist(),
        pieces=[[(box.start.tolist(), box.end.tolist()) for box in summary.pieces] for summary in summaries],
        foreground=[_statistics(channel) for channel in foreground],
        border=[_statistics(channel) for channel in border],
        intensities=intensities,
        tilt=max(summary.tilt for summary in summaries),
        median_label_ml=dict(zip(description.foreground.values(), median_ml, strict=True)),
        border_share=border_share,
        preprocessing=preprocessing,
        flat=flat,
        curves=[],
    )
    footprints = _likely_footprints(fingerprint)
    if footprint:
        footprints.append(footprint)
    curve_cases = _curve_cases(cases, summaries, preprocessing.sampling)
    curves = measure_curves(curve_cases, description, preprocessing, flat, _windows(border), footprints)
    border_errors = _measure_label_detail(curve_cases, description, sampling)
    return fingerprint.model_copy(update={"curves": curves, "border_errors": border_errors})
