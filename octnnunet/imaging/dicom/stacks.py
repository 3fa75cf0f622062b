"""Finding the one scan among some DICOM frames, and putting its slices and cardiac phases in order."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from octnnunet.imaging.dicom.frames import Frame

ROUNDING_TOLERANCE = 1e-3  # millimetres a pixel, and cosines, that differ by less are the same
SAME_HEIGHT = 0.011  # millimetres: positions may be rounded to two decimals
STEP_TOLERANCE = 0.1  # of the distance between slices
DRIFT_TOLERANCE = 0.5  # voxels between a slice's own position and its place on the grid
LOCALISER_NAME = re.compile(
    r"locali[sz]er|\bloc\b|scout|survey|surview|topogram", re.IGNORECASE
)  # MRI has no other sign


class Stack(NamedTuple):
    """A scan's frames, and their grid.

    Attributes:
        slices: For each slice in order, its frame of each phase in order.
        origin: The first voxel's centre in the patient.
        steps: The millimetres from one column, row and slice to the next, as the columns of (3, 3).
    """

    slices: list[list[Frame]]
    origin: np.ndarray
    steps: np.ndarray


def _normal(frame: Frame) -> np.ndarray:
    normal = np.cross(*frame.steps.T)
    return normal / np.linalg.norm(normal)


def _positions(frames: Sequence[Frame]) -> np.ndarray:
    return np.array([frame.position for frame in frames])


def _heights(frames: Sequence[Frame]) -> np.ndarray:
    """Return the positions of parallel frames along their normal."""
    return _positions(frames) @ _normal(frames[0])


def _has_depth(frames: Sequence[Frame]) -> bool:
    return bool(np.ptp(_heights(frames)) > SAME_HEIGHT)


def _by_layout(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Group the frames that are parallel, and alike in size and spacing."""
    groups: list[list[Frame]] = []
    for frame in frames:
        for group in groups:
            if frame.shape == group[0].shape and np.abs(frame.steps - group[0].steps).max() <= ROUNDING_TOLERANCE:
                group.append(frame)
                break
        else:
            groups.append([frame])
    return groups


def _series_with_depth(frames: Sequence[Frame]) -> list[list[Frame]]:
    by_series = defaultdict(list)
    for frame in frames:
        by_series[frame.series].append(frame)
    return [series for series in by_series.values() if _has_depth(series)]


def _several_series(frames: Sequence[Frame]) -> ValueError:
    counts = Counter((frame.series, frame.description) for frame in frames)
    if len(counts) == 1:
        return ValueError("its series holds several stacks of slices, which differ in size or direction. Keep one")
    listed = ", ".join(f"'{title}' with {count} image(s)" for (_, title), count in counts.items())
    return ValueError(f"it holds several series ({listed}). Give each a folder")


def _choose_scan(frames: Sequence[Frame]) -> list[Frame]:
    """Leave out the localisers and single pictures, such as those that watch for the contrast agent."""
    layouts = _by_layout([frame for frame in frames if frame.position is not None])
    if not layouts:
        raise ValueError(f"{frames[0].name} lacks its position, orientation or pixel spacing. Export it again")
    stacks = []
    for layout in filter(_has_depth, layouts):
        deep_frames = [frame for series in _series_with_depth(layout) for frame in series]
        stacks.append(deep_frames or layout)  # cine MRI often has a series for each slice
    if not stacks:
        raise ValueError("it holds a single slice. A 3D scan is needed, so give the folder with all its slices")
    scans = [stack for stack in stacks if not LOCALISER_NAME.search(stack[0].description)]
    longest = max(stacks, key=len)
    if len(stacks) > 1 and (len(scans) != 1 or scans[0] is not longest):
        raise _several_series([frame for stack in stacks for frame in stack])
    return longest


def _check_none_left_out(scan: Sequence[Frame], frames: Sequence[Frame]) -> None:
    """A picture across the slices only shows where they lie. Any other of their series may be one of them."""
    series = {frame.series for frame in scan}
    chosen = set(map(id, scan))
    for frame in frames:
        if frame.series not in series or id(frame) in chosen:
            continue
        if frame.position is None:
            raise ValueError(f"{frame.name} lacks its position, orientation or pixel spacing. Export it again")
        if abs(_normal(frame) @ _normal(scan[0])) > 0.9:
            raise ValueError(f"{frame.name} differs from the other slices in size, spacing or tilt. Export it again")


def _by_height(frames: Sequence[Frame]) -> list[list[Frame]]:
    heights = _heights(frames)
    order = np.argsort(heights, kind="stable")
    starts = np.flatnonzero(np.diff(heights[order]) > SAME_HEIGHT) + 1
    return [[frames[index] for index in group] for group in np.split(order, starts)]


def _telling_clock(slices: Sequence[Sequence[Frame]]) -> int | None:
    """Return the index of the first of `Frame.times` that tells apart the frames of every slice."""
    for clock in range(len(slices[0][0].times)):
        if all(len({frame.times[clock] for frame in frames} - {None}) == len(frames) for frames in slices):
            return clock
    return None


def _in_phase_order(slices: list[list[Frame]]) -> list[list[Frame]]:
    """Sort the frames of each slice in time. Trigger times differ from slice to slice, so only their order counts."""
    frames = [frame for phases in slices for frame in phases]
    fullest = max(slices, key=len)
    is_several_series = len({frame.series for frame in frames}) > 1
    if is_several_series and len({frame.study for frame in frames}) > 1:
        raise _several_series(frames)
    if len(fullest) == 1:
        if len(_series_with_depth(frames)) > 1:
            raise _several_series(frames)
        return slices

    clock = _telling_clock(slices)
    if clock is None or len({frame.contrast for frame in fullest}) > 1:
        if len({frame.series for frame in fullest}) > 1:
            raise _several_series(frames)
        raise ValueError(
            f"{fullest[0].name} and {fullest[1].name} share a position, and are not marked as cardiac phases. "
            "Remove copies, and give each echo or reconstruction a folder"
        )
    for number, phases in enumerate(slices, start=1):
        if len(phases) < len(fullest):
            raise ValueError(
                f"slice {number}, that of {phases[0].name}, has {len(phases)} of {len(fullest)} cardiac phases, so a "
                "frame is missing. Export it again"
            )
    return [sorted(phases, key=lambda frame: frame.times[clock] or 0) for phases in slices]


def _check_even(frames: Sequence[Frame]) -> None:
    """Check the distances between the ordered frames of one phase."""
    distances = np.diff(_heights(frames))
    if np.abs(distances - distances.mean()).max() <= STEP_TOLERANCE * distances.mean():
        return
    usual = np.quantile(distances, 0.5, method="lower")
    before = int(np.abs(distances - usual).argmax())
    cause = f"{frames[before].name} and {frames[before + 1].name} are {distances[before]:.3g} mm apart"
    cause += f" and most slices {usual:.3g} mm"
    missing = round(distances[before] / usual) - 1
    if missing < 1:
        raise ValueError(f"{cause}. Export it again with even slices")
    numbers = f"slice {before + 2}" if missing == 1 else f"slices {before + 2} to {before + 1 + missing}"
    raise ValueError(f"{cause}, so {numbers} of {len(frames) + missing} may be missing. Export it again")


def _check_on_grid(stack: Stack) -> None:
    for number, phases in enumerate(stack.slices):
        indices = np.linalg.solve(stack.steps, (_positions(phases) - stack.origin).T).T
        drifts = np.abs(indices - [0, 0, number]).max(axis=1)
        if drifts.max() > DRIFT_TOLERANCE:
            raise ValueError(
                f"{phases[drifts.argmax()].name} lies {drifts.max():.2g} voxels off the even grid from the first "
                "slice to the last. Resample the scan to one grid"
            )


def find_stack(frames: Sequence[Frame]) -> Stack:
    """Find the scan among the frames of a file or folder.

    Raises:
        ValueError: They hold no scan or several, or its slices are not complete and evenly spaced.
    """
    scan = _choose_scan(frames)
    _check_none_left_out(scan, frames)
    slices = _in_phase_order(_by_height(scan))
    first_phase = [phases[0] for phases in slices]
    _check_even(first_phase)
    positions = _positions(first_phase)
    slice_step = (positions[-1] - positions[0]) / (len(positions) - 1)
    stack = Stack(slices, positions[0], np.column_stack([first_phase[0].steps, slice_step]))
    _check_on_grid(stack)
    return stack
