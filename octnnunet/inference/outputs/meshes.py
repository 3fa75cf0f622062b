"""Surface meshes of segmented structures."""

from pathlib import Path

import numpy as np
lazy from skimage.measure import marching_cubes
lazy from trimesh import Trimesh

from octnnunet.imaging.geometry import Geometry
from octnnunet.imaging.masks import bounding_box

LEVEL = 0.499  # at exactly a half, voxels that share only an edge would leave the surface ambiguous


def write_mesh(path: Path, mask: np.ndarray, grid: Geometry) -> None:
    """Write a closed surface halfway between a (D, H, W) mask's voxels and the others, in LPS millimetres."""
    box = bounding_box(mask)
    vertices, faces, _, _ = marching_cubes(np.pad(mask[box], 1), LEVEL)
    indices = vertices + [side.start - 1 for side in box]
    mesh = Trimesh(grid.points(indices[:, ::-1]), faces, process=False)
    if mesh.volume < 0:
        mesh.invert()
    mesh.export(path)
