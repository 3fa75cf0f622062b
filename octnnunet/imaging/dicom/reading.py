"""DICOM files as one image."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
lazy from pydicom import Dataset

from octnnunet.imaging.dicom.frames import frames_in, is_bystander, parsing, read_header
from octnnunet.imaging.dicom.pixels import stored_pixels
from octnnunet.imaging.dicom.stacks import Stack, find_stack
from octnnunet.imaging.geometry import NOTE, Geometry, frames_of, straightened
from octnnunet.imaging.integrity import SizeCheck
from octnnunet.imaging.shear import check_axes, is_sheared, without_shear

_PERCENTAGES_NOTE = f"{NOTE}phase_percentages"
_PERCENTAGE_CLOCKS = (0, 3, 4)  # of `Frame.times`


def phase_percentages(grid: Geometry) -> list[float] | None:
    """Return each frame's place in the R-R interval, if the grid is that of a DICOM scan whose files say so."""
    return json.loads(grid.notes.get(_PERCENTAGES_NOTE, "null"))


def _percentages_of(stack: Stack) -> list[float | None] | None:
    """Return the phases' percentages by the first clock that tells them apart, and on which all slices agree."""
    for clock in _PERCENTAGE_CLOCKS:
        first, *others = [[frame.times[clock] for frame in phases] for phases in stack.slices]
        if len(set(first) - {None}) == len(first) > 1 and all(other == first for other in others):
            return first
    return None


def grid_of(stack: Stack) -> Geometry:
    """Return a stack's grid as it was acquired, which is sheared after a gantry tilt, and 4D for several phases."""
    rows, columns, _ = stack.slices[0][0].shape
    phases = len(stack.slices[0])
    steps = stack.steps
    check_axes(steps)
    if not is_sheared(steps):  # what is left is the rounding of the positions
        steps = np.column_stack([steps[:, :2], without_shear(steps)[:, 2]])
    grid = Geometry.from_steps((columns, rows, len(stack.slices)), steps, stack.origin)
    return grid.with_frames(phases) if phases > 1 else grid


def _right_angled_image(voxels: np.ndarray, grid: Geometry) -> sitk.Image:
    """Straighten a tilted scan at once. Its mask will be NIfTI, in which ITK would ignore a shear."""
    image = grid.apply_to(sitk.GetImageFromArray(voxels, isVector=False))
    if not is_sheared(grid.axes):
        return image
    frames = [straightened(frame, is_mask=False) for frame in frames_of(image)]
    straight_grid = Geometry.of(frames[0])
    return straight_grid.with_frames(len(frames)).join(frames) if len(frames) > 1 else frames[0]


def read_stack(paths: Sequence[Path]) -> tuple[Stack, dict[Path, Dataset]]:
    """Find the one scan that some DICOM files hold, and return it with the files' headers.

    Raises:
        ValueError: A file is damaged, or they are not one whole scan of evenly spaced, parallel slices.
    """
    if not paths:
        raise ValueError("it holds no DICOM files")
    headers = {}
    frames = []
    for path in paths:
        with parsing(path):
            headers[path] = read_header(path)
            if not is_bystander(headers[path]):
                frames += frames_in(headers[path], path)
    if not frames:
        raise ValueError("it holds no scan, but only such things as reports, contours and localisers")
    return find_stack(frames), headers


def read_dicom(paths: Sequence[Path], check_size: SizeCheck) -> sitk.Image:
    """Read the scan of `read_stack`, in real values. It is 4D if it has several cardiac phases."""
    stack, headers = read_stack(paths)
    grid = grid_of(stack)
    check_size(grid.size, stack.slices[0][0].shape[2])

    voxels = np.empty(grid.size[::-1], np.float32)
    by_phase = voxels.reshape(-1, *voxels.shape[-3:])
    planes_by_file = defaultdict(list)
    for number, phases in enumerate(stack.slices):
        for phase, frame in enumerate(phases):
            planes_by_file[frame.path].append((frame, by_phase[phase, number]))
    for path, planes in planes_by_file.items():
        with parsing(path):
            pixels = stored_pixels(headers.pop(path))  # a header keeps the pixels once it has read them
        for frame, plane in planes:
            plane[:] = pixels[frame.index] if frame.slope == 1 else pixels[frame.index] * frame.slope
            plane += frame.intercept
    image = _right_angled_image(voxels, grid)
    percentages = _percentages_of(stack)
    if percentages:
        image.SetMetaData(_PERCENTAGES_NOTE, json.dumps(percentages))
    return image
