"""Kinds of damage that no calibration sees. Each takes a case, a severity from 0 to 1, and a random generator.

The estimate was designed with `DEVELOPMENT` in view. `HELD_OUT` was first scored when it was finished.
"""

import numpy as np
from scipy import ndimage


def _slice_axis(case):
    return int(np.argmax(case.scan.spacing))


def _axis_in_plane(case, rng):
    return int(rng.choice([axis for axis in range(3) if axis != _slice_axis(case)]))


def _profile(values, axis):
    """Shape values along one axis of space so that they broadcast over (C, D, H, W)."""
    return np.reshape(values, [-1 if index == 1 + axis else 1 for index in range(4)]).astype(np.float32)


def ghosts(case, severity, rng):
    """Motion: two displaced copies of the anatomy lie over it."""
    axis = _axis_in_plane(case, rng)
    shift = int(case.box.size[axis] * rng.uniform(0.2, 0.6)) + 1
    channels = case.scan.channels
    copies = (np.roll(channels, shift, 1 + axis) + np.roll(channels, -shift, 1 + axis)) / 2
    weight = 0.2 + 0.7 * severity
    return case.showing((1 - weight) * channels + weight * copies)


def stripes(case, severity, rng):
    """A spike in k-space."""
    axis = _axis_in_plane(case, rng)
    wave = np.sin(2 * np.pi * np.arange(case.truth.shape[axis]) / rng.uniform(4, 16))
    return case.showing(case.scan.channels + _profile(wave, axis) * case.contrast * (0.3 + 3 * severity))


def shifted_slices(case, severity, rng):
    """Each slice was taken in another breath-hold. Its labels move with it."""
    channels = case.scan.channels.copy()
    truth = case.truth.copy()
    axis = _slice_axis(case)
    reach = np.median(case.box.size) * (0.02 + 0.2 * severity)
    for planes, labels in zip(np.moveaxis(channels, 1 + axis, 0), np.moveaxis(truth, axis, 0), strict=True):
        shift = rng.normal(0, reach, 2).round().astype(int)
        planes[:] = np.roll(planes, shift, (1, 2))
        labels[:] = np.roll(labels, shift, (0, 1))
    return case.regridded(channels, truth, np.array(case.scan.spacing))


def few_grey_levels(case, severity, rng):
    """Saved with too few bits."""
    step = case.contrast * (0.5 + 4 * severity)
    return case.showing(np.round((case.scan.channels - case.darkest) / step) * step + case.darkest)


def wrap_around(case, severity, rng):
    """Anatomy from half a field of view away folds over the scan."""
    axis = _axis_in_plane(case, rng)
    folded = np.roll(case.scan.channels - case.darkest, case.truth.shape[axis] // 2, 1 + axis)
    return case.showing(case.scan.channels + folded * (0.2 + 1.8 * severity))


def rotated(case, severity, rng):
    """The patient is turned by 15 to 120 degrees in the slices' plane, and the header does not say so."""
    axes = [axis for axis in range(3) if axis != _slice_axis(case)]
    angle = (15 + 105 * severity) * rng.choice([-1, 1])
    turn = {"angle": angle, "axes": axes, "reshape": False}
    channels = [ndimage.rotate(channel, order=1, mode="nearest", **turn) for channel in case.scan.channels]
    return case.regridded(np.stack(channels), ndimage.rotate(case.truth, order=0, **turn), np.array(case.scan.spacing))


def saturated(case, severity, rng):
    """Exported through a window that cuts off the bright 20 to 90% of the structures' box."""
    near = case.scan.channels[:, *case.box.slices(case.truth.shape)]
    top = np.quantile(near, 0.8 - 0.7 * severity, axis=(1, 2, 3), keepdims=True)
    return case.showing(np.minimum(case.scan.channels, top))


def lost_slices(case, severity, rng):
    """From 10 to 70% of the slices are blank."""
    axis = _slice_axis(case)
    is_kept = rng.random(case.truth.shape[axis]) > 0.1 + 0.6 * severity
    return case.showing((case.scan.channels - case.darkest) * _profile(is_kept, axis) + case.darkest)


def inverted(case, severity, rng):
    """Another contrast: intensities above a level are mirrored at it, as if bright blood were dark."""
    near = case.scan.channels[:, *case.box.slices(case.truth.shape)]
    level = np.quantile(near, 0.9 - 0.8 * severity, axis=(1, 2, 3), keepdims=True)
    return case.showing(np.maximum(level - np.abs(case.scan.channels - level), case.darkest))


def shuffled(case, severity, rng):
    """From 10% of the voxels to all of them change places."""
    channels = case.scan.channels.reshape(len(case.scan.channels), -1).copy()
    moved = np.flatnonzero(rng.random(channels.shape[1], np.float32) < 0.1 + severity)
    channels[:, moved] = channels[:, rng.permutation(moved)]
    return case.showing(channels.reshape(case.scan.channels.shape))


DEVELOPMENT = [ghosts, stripes, shifted_slices, few_grey_levels]
HELD_OUT = [wrap_around, rotated, saturated, lost_slices, inverted, shuffled]
