"""Ways to spoil a scan, so that a calibration sees bad masks as well as good ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from octnnunet.imaging.boxes import Box
from octnnunet.imaging.masks import bounding_box
from octnnunet.imaging.resampling import resize
from octnnunet.imaging.scans import Scan


@dataclass(frozen=True)
class Labelled:
    """A scan with the true class of each voxel, as (D, H, W)."""

    scan: Scan
    truth: np.ndarray

    @property
    def box(self) -> Box:
        """The box around the structures, or the whole scan if there are none."""
        box = Box.of(bounding_box(self.truth))
        return box if box.voxels else Box.whole(self.truth.shape)

    @property
    def contrast(self) -> np.ndarray:
        """Each channel's standard deviation in `box`, as (C, 1, 1, 1)."""
        near = self.scan.channels[:, *self.box.slices(self.truth.shape)]
        return near.std(axis=(1, 2, 3), keepdims=True)

    @property
    def darkest(self) -> np.ndarray:
        """Each channel's lowest value, as (C, 1, 1, 1)."""
        return self.scan.channels.min(axis=(1, 2, 3), keepdims=True)

    def showing(self, channels: np.ndarray) -> Labelled:
        """The same anatomy with other intensities."""
        return Labelled(replace(self.scan, channels=channels.astype(np.float32, copy=False)), self.truth)

    def regridded(self, channels: np.ndarray, truth: np.ndarray, spacing: np.ndarray) -> Labelled:
        """Other voxels and their classes, with this spacing along (D, H, W)."""
        grid = replace(self.scan.oriented, size=truth.shape[::-1], spacing=tuple(spacing[::-1].tolist()))
        return Labelled(Scan(self.scan.path, grid, grid, np.ascontiguousarray(channels)), np.ascontiguousarray(truth))


type Damage = Callable[[Labelled, float, np.random.Generator], Labelled]
"""Spoils a case with a severity from 0, which is mild, to 1, which few networks withstand."""


def add_noise(case: Labelled, severity: float, rng: np.random.Generator) -> Labelled:
    """Gaussian noise of up to four times the structures' contrast."""
    noise = rng.standard_normal(case.scan.channels.shape, np.float32)
    noise *= 0.25 * 16**severity * case.contrast
    return case.showing(case.scan.channels + noise)


def blur(case: Labelled, severity: float, rng: np.random.Generator) -> Labelled:
    """A resolution so low that the structures span from 20 down to 3 voxels."""
    shape = np.array(case.truth.shape)
    millimetres = np.cbrt(np.prod(case.box.size * case.scan.spacing)) / (20 * 0.15**severity)
    coarse_shape = np.clip(shape * case.scan.spacing / millimetres, 2, shape).astype(int)
    coarse = resize(torch.from_numpy(case.scan.channels), coarse_shape.tolist())
    return case.showing(resize(coarse, case.truth.shape).numpy())


def change_gamma(case: Labelled, severity: float, rng: np.random.Generator) -> Labelled:
    """Intensities raised to a power of up to 6, or down to a sixth."""
    above_darkest = case.scan.channels - case.darkest
    span = above_darkest.max(axis=(1, 2, 3), keepdims=True).clip(min=1e-6)
    gamma = float((1.5 * 4**severity) ** rng.choice([-1, 1]))
    return case.showing((above_darkest / span) ** gamma * span + case.darkest)


def shade(case: Labelled, severity: float, rng: np.random.Generator) -> Labelled:
    """A smooth gain that varies over about the structures' size."""
    knots = np.ceil(1.5 * np.array(case.truth.shape) / case.box.size).astype(int) + 1
    exponents = torch.from_numpy(rng.standard_normal(knots, np.float32)) * (0.2 + 0.8 * severity)
    gain = resize(exponents.exp(), case.truth.shape).numpy()
    return case.showing((case.scan.channels - case.darkest) * gain + case.darkest)


def blank_part(case: Labelled, severity: float, rng: np.random.Generator) -> Labelled:
    """A box without signal, somewhere among the structures."""
    box = case.box
    size = np.ceil(box.size * (0.3 + 0.6 * severity)).astype(int)
    start = box.start + rng.integers(box.size - size + 1)
    channels = case.scan.channels.copy()
    channels[:, *Box(start, start + size).slices(case.truth.shape)] = case.darkest
    return case.showing(channels)


def cut_off(case: Labelled, severity: float, rng: np.random.Generator) -> Labelled:
    """A field of view that ends within the structures."""
    box = case.box
    axis = rng.integers(3)
    lost = np.zeros(3, int)
    lost[axis] = box.size[axis] * (0.2 + 0.6 * severity)
    kept = Box.whole(case.truth.shape)
    if rng.random() < 0.5:
        kept.start[axis] = box.start[axis] + lost[axis]
    else:
        kept.end[axis] = box.end[axis] - lost[axis]
    part = kept.at_least(2).slices(case.truth.shape)
    return case.regridded(case.scan.channels[:, *part], case.truth[part], np.array(case.scan.spacing))


def misstate_spacing(case: Labelled, severity: float, rng: np.random.Generator) -> Labelled:
    """A header that makes the anatomy up to three times too small. A larger one could exhaust the memory."""
    return case.regridded(case.scan.channels, case.truth, np.array(case.scan.spacing) / (1.2 + 1.8 * severity))


def misstate_axes(case: Labelled, severity: float, rng: np.random.Generator) -> Labelled:
    """A header that reverses an axis and, if the damage is severe, swaps the two finest."""
    order = np.arange(3)
    if severity > 0.5:
        finest = np.argsort(case.scan.spacing)[:2]
        order[finest] = order[finest[::-1]]
    axis = int(rng.integers(3))
    channels = np.flip(case.scan.channels.transpose(0, *(1 + order)), 1 + axis)
    return case.regridded(channels, np.flip(case.truth.transpose(order), axis), np.array(case.scan.spacing)[order])


DAMAGES: list[Damage] = [add_noise, blank_part, blur, change_gamma, misstate_axes, shade, misstate_spacing, cut_off]
