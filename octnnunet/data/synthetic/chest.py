"""What surrounds the heart: lungs, liver, bones and vessels. Lengths are in millimetres."""

import numpy as np

from octnnunet.data.synthetic.canvas import Canvas, capsule, ellipsoid, unit

# Intensities in HU
FAT = -90
LUNG = -820
LIVER = 70
MARROW = 280
CORTEX = 900

SIDES = (-1, 1)  # right and left


def paint_vessel_tree(
    canvas: Canvas, rng: np.random.Generator, start: np.ndarray, heading: np.ndarray, radius: float, blood: float
) -> None:
    """Paint a vessel of `blood` HU that forks into thinner ones, until their radius is a millimetre."""
    end = start + heading * rng.uniform(10, 22)
    canvas.paint(capsule(start, end, radius), blood)
    if radius <= 1:
        return
    for _ in range(2):
        branch_heading = unit(heading + rng.normal(0, 0.55, 3))
        paint_vessel_tree(canvas, rng, end, branch_heading, radius * 0.7, blood)


def _paint_lung(canvas: Canvas, rng: np.random.Generator, side: int, blood: float) -> None:
    centre = [side * rng.uniform(68, 78), 15, 15]
    radii = [50, rng.uniform(78, 90), 115]
    canvas.paint(ellipsoid(centre, radii), LUNG)
    for height in (-35, 5, 45):
        heading = unit(np.array([side, 0.3, height / 60]) + rng.normal(0, 0.3, 3))
        paint_vessel_tree(canvas, rng, np.array([side * 35, 35, height]), heading, rng.uniform(2.5, 3.5), 0.8 * blood)


def _paint_bones(canvas: Canvas, rng: np.random.Generator, spine: float, sternum: float) -> None:
    """Paint vertebrae, ribs and the sternum. `spine` and `sternum` are their positions towards posterior."""
    for height in np.arange(-90, 90, 26) + rng.uniform(0, 26):
        for inset, hounsfield in ((0, CORTEX), (1.8, MARROW)):
            canvas.paint(ellipsoid([0, spine, height], np.array([18, 15, 12]) - inset), hounsfield)
            for side in SIDES:
                rib = [
                    [side * 12, sternum, height],
                    [side * 55, sternum + 3, height - 5],
                    [side * 90, sternum + 25, height],
                ]
                canvas.tube(rib, 4.5 - inset, hounsfield)
    canvas.tube([[0, sternum, -50], [0, sternum + 2, 90]], 7, MARROW)


def paint_chest(canvas: Canvas, rng: np.random.Generator, blood: float) -> None:
    """Paint a random chest without its heart. `blood` is the intensity of blood with contrast, in HU."""
    for side in SIDES:
        _paint_lung(canvas, rng, side, blood)
    canvas.paint(ellipsoid([-35, 0, rng.uniform(-115, -100)], [90, 75, 50]), LIVER)
    spine = rng.uniform(72, 80)
    sternum = rng.uniform(-80, -73)
    _paint_bones(canvas, rng, spine, sternum)
    descending_aorta = [[28, spine - 10, 90], [24, spine - 8, -90]]
    canvas.tube(descending_aorta, rng.uniform(10, 13), blood)
