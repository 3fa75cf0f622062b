"""Three planes through a scan, shown as radiologists read them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from octnnunet.imaging.geometry import Geometry

PLANES = ("axial", "coronal", "sagittal")
THICK = 3  # slices this many times their pixels' size are thick
MAX_TILT_DEGREES = 15
MAX_BAR_SHARE = 0.3  # of a picture's width


@dataclass(frozen=True)
class Plane:
    """The slice with `index` along `axis` of a (D, H, W) volume, whose `spacing` is in millimetres."""

    axis: int
    index: int
    spacing: Sequence[float]

    def of(self, volume: np.ndarray) -> np.ndarray:
        """Cut this slice, with anterior or superior at the top, and the patient's left or back on the right."""
        picture = volume.take(self.index, self.axis)
        return picture if self.axis == 0 else picture[::-1]

    def enlarged(self, picture: np.ndarray, pixels: int, least: int) -> np.ndarray:
        """Repeat a slice's voxels, to make room for thin lines.

        Args:
            picture: A slice, (height, width) or (height, width, 3).
            pixels: About how many nearly square pixels its longer side gets.
            least: The fewest pixels that a voxel's side gets.
        """
        voxel_mm = np.delete(self.spacing, self.axis)
        longer_side_mm = (voxel_mm * picture.shape[:2]).max()
        down, across = np.maximum(np.round(pixels * voxel_mm / longer_side_mm), least).astype(int)
        return picture.repeat(down, axis=0).repeat(across, axis=1)

    def show(self, axes: Axes, picture: np.ndarray, shape: Sequence[int]) -> None:
        """Draw an RGB picture that covers this plane of a volume of `shape`, in its true proportions."""
        height, width = np.delete(np.multiply(shape, self.spacing), self.axis)
        axes.imshow(picture, extent=(0, width, height, 0), interpolation="auto")
        axes.set(xticks=[], yticks=[], frame_on=False)


def scale_bar(axes: Axes) -> None:
    """Draw a bar of a round length in the corner of a picture that `Plane.show` has drawn."""
    longest = MAX_BAR_SHARE * axes.get_xlim()[1]
    decade = 10 ** np.floor(np.log10(longest))
    length = max(step * decade for step in (1, 2, 5) if step * decade <= longest)
    bar = AnchoredSizeBar(axes.transData, length, f"{length:g} mm", "lower right", color="white", pad=0.3)
    bar.patch.set(facecolor="black", edgecolor="none", alpha=0.6)
    axes.add_artist(bar)


def plane_titles(grid: Geometry) -> list[str]:
    """Name the planes along D, H and W of a scan's oriented grid, and claim no more than is known of them.

    Thick slices are planned on the organ, as the heart's short axis is, and converted files often lose that tilt.
    """
    spacing = np.array(grid.spacing[::-1])
    if spacing.max() >= THICK * np.median(spacing):
        return ["acquired slice" if axis == spacing.argmax() else "across the slices" for axis in range(3)]
    cosines = np.abs(np.reshape(grid.direction, (3, 3)).diagonal())
    if cosines.min() < np.cos(np.radians(MAX_TILT_DEGREES)):
        return [f"oblique, nearest to {plane}" for plane in PLANES]
    return list(PLANES)


def fullest_planes(mask: np.ndarray, spacing: Sequence[float]) -> list[Plane]:
    """Find, along each axis, the slice that holds the most of the mask."""
    planes = []
    for axis in range(3):
        counts = np.count_nonzero(mask, axis=tuple({0, 1, 2} - {axis}))
        planes.append(Plane(axis, int(counts.argmax()), spacing))
    return planes


def display_window(volume: np.ndarray, planes: Sequence[Plane]) -> np.ndarray:
    """Choose the intensities to show as black and as white, from those on the planes."""
    shown = np.concatenate([plane.of(volume).ravel() for plane in planes])
    return np.percentile(shown, [2, 99.5])


def grey(values: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Turn a slice into RGB between 0 and 1, from black to white across the window."""
    brightness = np.interp(values, window, (0, 1))
    return np.repeat(brightness[..., None], 3, axis=-1)


def edges(regions: np.ndarray) -> np.ndarray:
    """Mark the pixels whose neighbour above or to the left lies in another region."""
    from_above = np.diff(regions, axis=0, prepend=regions[:1])
    from_the_left = np.diff(regions, axis=1, prepend=regions[:, :1])
    return (from_above != 0) | (from_the_left != 0)
