"""A beating heart. Both phases of a patient draw the same random numbers, so they share one anatomy.

Lengths are in millimetres, and intensities in HU.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from octnnunet.data.synthetic.canvas import Canvas, capsule, ellipsoid, unit
from octnnunet.data.synthetic.chest import FAT, SIDES, paint_vessel_tree

# The labels
LV = 1
LA = 2


@dataclass(frozen=True)
class _Heart:
    """One heart's position, size and intensities at one phase.

    Attributes:
        origin: The mitral valve's centre at end-diastole.
        axes: The directions towards the apex, the outflow tract and the septum, as rows.
        length: From the origin to the apex, which stays in place.
        base: From the origin to the valve plane, which moves towards the apex in systole.
        relaxed_radius: The left ventricle's inner radius at end-diastole.
        relaxed_wall: Its wall's thickness at end-diastole.
        filling: Its volume as a share of that at end-diastole.
        atrium_radii: The left atrium's, along the `axes`.
    """

    origin: np.ndarray
    axes: np.ndarray
    length: float
    base: float
    relaxed_radius: float
    relaxed_wall: float
    filling: float
    atrium_radii: np.ndarray
    muscle: float
    left_blood: float
    right_blood: float

    def at(self, towards_apex: float, towards_outflow: float = 0, towards_septum: float = 0) -> np.ndarray:
        """Convert a position along the heart's own axes to a point on the canvas."""
        return self.origin + np.array([towards_apex, towards_outflow, towards_septum]) @ self.axes

    @property
    def inner_radius(self) -> float:
        """The radius of the left ventricle's blood pool."""
        return self.relaxed_radius * self.filling**0.4

    @property
    def outer_radius(self) -> float:
        """The left ventricle's radius with its wall, which thickens because muscle keeps its volume."""
        relaxed_ring = (self.relaxed_radius + self.relaxed_wall) ** 2 - self.relaxed_radius**2
        return np.sqrt(self.inner_radius**2 + relaxed_ring / self.filling**0.2)

    @property
    def middle(self) -> float:
        """From the origin to where the left ventricle is widest."""
        return self.base + 0.25 * (self.length - self.base)

    @property
    def long_radius(self) -> float:
        """From the `middle` to the apex."""
        return 0.75 * (self.length - self.base)

    @property
    def atrium_centre(self) -> np.ndarray:
        """The left atrium's centre on the canvas."""
        return self.at(self.base - 0.72 * self.atrium_radii[0], -5)

    def on_wall(self, depth: float, angle: float, reach: float = 1) -> np.ndarray:
        """Return a point in the left ventricle.

        `depth` runs from 0 at the middle to 1 at the apex, and `reach` from 0 on the long axis to 1 on the wall.
        """
        radius = reach * self.inner_radius * np.sqrt(1 - depth**2)
        return self.at(self.middle + depth * self.long_radius, radius * np.cos(angle), radius * np.sin(angle))


def _random_axes(rng: np.random.Generator) -> np.ndarray:
    apex = unit(np.array([0.62, -0.55, -0.56]))
    outflow = unit(np.cross(apex, [-0.6, -0.8, 0]))
    outflow *= np.sign(outflow[2])  # towards superior
    septum = np.cross(apex, outflow)
    septum *= -np.sign(septum[0])  # towards the right
    return Rotation.from_rotvec(rng.normal(0, 0.16, 3)).apply([apex, outflow, septum])


def _random_heart(rng: np.random.Generator, blood: float, systole: bool) -> _Heart:
    axes = _random_axes(rng)
    origin = np.array([2, 6, 4]) + rng.uniform(-7, 7, 3)
    muscle = rng.uniform(80, 125)
    right_blood = blood * rng.uniform(0.55, 1.05)
    length = rng.uniform(64, 80)
    radius = rng.uniform(22, 29)
    wall = rng.uniform(7, 11)
    ejection_fraction = rng.uniform(0.2, 0.72)
    atrium_radii = rng.uniform([19, 19, 22], [26, 25, 29])
    filling = 1 - ejection_fraction if systole else 1.0
    return _Heart(
        origin=origin,
        axes=axes,
        length=length,
        base=length * (1 - filling**0.2),
        relaxed_radius=radius,
        relaxed_wall=wall,
        filling=filling,
        atrium_radii=atrium_radii * 1.13 if systole else atrium_radii,
        muscle=muscle,
        left_blood=blood,
        right_blood=right_blood,
    )


def _paint_right_side(canvas: Canvas, heart: _Heart) -> None:
    ventricle_centre = heart.at(heart.middle, 4, heart.outer_radius + 3)
    ventricle_radii = np.array([0.55 * heart.length, heart.relaxed_radius + 4, 25 * heart.filling**0.3])
    atrium_centre = heart.at(heart.base - 20, -4, heart.atrium_radii[2] + 19)
    atrium_radii = np.array([22, 22, 18])
    pulmonary_trunk = [heart.at(22, 22, heart.outer_radius), heart.at(12, 48, 8), heart.at(-18, 60, -18)]
    for wall, hounsfield in ((3, heart.muscle), (0, heart.right_blood)):
        canvas.paint(ellipsoid(ventricle_centre, ventricle_radii + wall, heart.axes), hounsfield)
        canvas.paint(ellipsoid(atrium_centre, atrium_radii + wall, heart.axes), hounsfield)
        canvas.tube(pulmonary_trunk, 10 + wall, hounsfield)


def _paint_left_walls(canvas: Canvas, heart: _Heart) -> None:
    canvas.paint(ellipsoid(heart.atrium_centre, heart.atrium_radii + 2.5, heart.axes), heart.muscle)
    radii = [heart.long_radius + 0.7 * heart.relaxed_wall, heart.outer_radius, heart.outer_radius]
    ventricle = ellipsoid(heart.at(heart.middle), radii, heart.axes)
    canvas.paint(ventricle.cut(heart.at(heart.base - 3), heart.axes[0]), heart.muscle)


def _paint_aorta_and_veins(canvas: Canvas, rng: np.random.Generator, heart: _Heart) -> None:
    """Paint the vessels that open into the left chambers. They have no intensity edge there, and carry no label."""
    aorta = [
        heart.at(heart.base + 8, 0.45 * heart.inner_radius, 3),
        heart.at(heart.base - 12, heart.atrium_radii[1] + 9, 12),
        np.array([-12, -8, 90]),
    ]
    canvas.tube(aorta, rng.uniform(10, 13), heart.left_blood)
    centre = heart.atrium_centre
    for side in SIDES:
        for rise in (-0.35, 0.45):
            heading = unit(np.array([side, 0.55, rise]) + rng.normal(0, 0.13, 3))
            canvas.tube([centre, centre + 48 * heading], rng.uniform(4.5, 7), heart.left_blood)
            paint_vessel_tree(canvas, rng, centre + 46 * heading, heading, 3, heart.left_blood)


def _paint_appendage(canvas: Canvas, rng: np.random.Generator, heart: _Heart) -> None:
    apex, outflow, septum = heart.axes
    start = heart.atrium_centre + 0.8 * heart.atrium_radii[2] * unit(outflow - septum)
    heading = unit(0.6 * outflow - septum)
    for radius in np.linspace(rng.uniform(6.5, 9), 3, 4):
        tip = start + heading * rng.uniform(5, 9)
        canvas.paint(capsule(start, tip, radius).cut(heart.at(heart.base), -apex), heart.left_blood, LA)
        start = tip
        heading = unit(heading + 0.2 * apex + rng.normal(0, 0.35, 3))


def _paint_blood_pools(canvas: Canvas, heart: _Heart) -> None:
    # The chambers overlap a little in the image, so the valve plane leaves no seam.
    opening = capsule(heart.at(heart.base - 2, -3), heart.at(heart.base + 2, -3), 0.55 * heart.inner_radius)
    canvas.paint(opening, heart.left_blood)

    valve = heart.at(heart.base)
    apex = heart.axes[0]
    atrium = ellipsoid(heart.atrium_centre, heart.atrium_radii, heart.axes)
    canvas.paint(atrium.cut(valve, -apex), heart.left_blood, LA)
    radii = [heart.long_radius, heart.inner_radius, heart.inner_radius]
    ventricle = ellipsoid(heart.at(heart.middle), radii, heart.axes)
    canvas.paint(ventricle.cut(valve, apex), heart.left_blood, LV)


def _paint_inner_muscles(canvas: Canvas, rng: np.random.Generator, heart: _Heart) -> None:
    for angle in rng.normal([-0.7, -2.5], 0.15):
        papillary_muscle = [heart.on_wall(0.55, angle), heart.on_wall(0.08, angle, reach=0.62)]
        canvas.tube(papillary_muscle, rng.uniform(3.5, 5), heart.muscle)
    for _ in range(rng.integers(25, 50)):
        depth = rng.uniform(0.1, 0.8)
        angle = rng.uniform(0, 2 * np.pi)
        trabecula = [
            heart.on_wall(depth, angle, reach=0.97),
            heart.on_wall(depth + rng.uniform(0.05, 0.18), angle + rng.normal(0, 0.35), reach=0.92),
        ]
        canvas.tube(trabecula, rng.uniform(0.8, 1.8), heart.muscle)


def paint_heart(canvas: Canvas, rng: np.random.Generator, blood: float, systole: bool) -> None:
    """Paint a random heart, and label the blood pools of its left ventricle and left atrium.

    Args:
        canvas: What to paint on.
        rng: Draws the anatomy.
        blood: The intensity of blood in the left side.
        systole: Paint it at end-systole, in place of end-diastole.
    """
    heart = _random_heart(rng, blood, systole)
    canvas.paint(ellipsoid(heart.at(15, 3, 14), [heart.length - 2, 48, 58], heart.axes), FAT)
    _paint_right_side(canvas, heart)
    _paint_left_walls(canvas, heart)
    _paint_aorta_and_veins(canvas, rng, heart)
    _paint_appendage(canvas, rng, heart)
    _paint_blood_pools(canvas, heart)
    _paint_inner_muscles(canvas, rng, heart)
