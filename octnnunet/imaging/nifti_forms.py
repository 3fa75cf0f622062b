"""Where a NIfTI header places its voxels.

It does so twice, by a qform and an sform, and programs differ in which they believe. A scan is placed as ITK would
place it. Its mask gets a copy of both forms, so that it lies on the scan in every program.

Forms are (3, 4) matrices from (x, y, z, 1) to RAS, in the file's units.
"""

import json
import math
from dataclasses import replace

import numpy as np
lazy import nibabel
lazy from nibabel import Nifti1Header

from octnnunet.imaging.geometry import NOTE, Geometry
from octnnunet.imaging.shear import check_axes, is_sheared, without_shear

PIXDIM_TOLERANCE = 0.01  # of the spacing
ITK_SHEAR_TOLERANCE = 1e-4  # ITK takes no sform that is further from right angles

_FORMS_NOTE = f"{NOTE}nifti_forms"
_QUATERNION = ("quatern_b", "quatern_c", "quatern_d")
_OFFSET = ("qoffset_x", "qoffset_y", "qoffset_z")
_ROWS = ("srow_x", "srow_y", "srow_z")
_FORM_FIELDS = ("pixdim", "xyzt_units", "toffset", "sform_code", *_ROWS, "qform_code", *_QUATERNION, *_OFFSET)
_HALF_TURN = 1e-7  # the standard's limit for the square of a quaternion's scalar, below which it is 0
_SCANNER, _ALIGNED = 1, 2  # the codes of forms. Higher ones are mappings to an atlas.
_SPACE_BITS, _TIME_BITS = 0o07, 0o70  # of `xyzt_units`
_MILLIMETRES = {1: 1000, 3: 0.001}  # in a metre and a micrometre, by their codes
_SECONDS = {16: 0.001, 24: 1e-6}  # in a millisecond and a microsecond
_FLIP = np.diag([-1.0, -1, 1])  # between NIfTI's RAS and ITK's LPS


def finite_or_zero(field: np.ndarray) -> float:
    """Return a field's number. Writers mark one as unused by 0 or by NaN."""
    return float(field) if np.isfinite(field) else 0


def _spacing(header: Nifti1Header) -> np.ndarray:
    return np.abs(header["pixdim"][1:4]).astype(float)


def _sform(header: Nifti1Header) -> np.ndarray | None:
    return header.get_sform()[:3] if header["sform_code"] > 0 else None


def _qform(header: Nifti1Header) -> np.ndarray | None:
    """nibabel's `get_qform` refuses a half turn that is rounded up, and takes more turns for one than ITK does."""
    if header["qform_code"] <= 0:
        return None
    vector = np.array([header[field] for field in _QUATERNION], float)
    remainder = 1 - vector @ vector
    scalar = math.sqrt(remainder) if remainder >= _HALF_TURN else 0
    handedness = -1 if header["pixdim"][0] < 0 else 1
    steps = nibabel.quaternions.quat2mat([scalar, *vector]) * _spacing(header) * [1, 1, handedness]
    form = np.column_stack([steps, [header[field] for field in _OFFSET]])
    return form.astype(header["pixdim"].dtype).astype(float)  # rounded as an sform is, and as ITK rounds it


def _check_pixdim(spacing: np.ndarray, steps: np.ndarray) -> None:
    """Between tilted slices, writers give either the shortest distance or that along the table."""
    lengths = np.linalg.norm(steps, axis=0)
    distances = np.linalg.norm(without_shear(steps), axis=0)
    if not any(np.allclose(spacing, expected, rtol=PIXDIM_TOLERANCE, atol=0) for expected in (lengths, distances)):
        raise ValueError(
            f"its pixdim gives the spacing {spacing.round(4).tolist()}, but its sform {lengths.round(4).tolist()}. "
            "Correct the one that is wrong"
        )


def _chosen_form(header: Nifti1Header) -> np.ndarray:
    """Return the form that ITK believes, unless that would drop a shear."""
    qform = _qform(header)
    sform = _sform(header)
    if sform is None:
        return _FLIP @ np.diag([*_spacing(header), 1])[:3] if qform is None else qform
    if qform is not None and header["sform_code"] > _ALIGNED:
        return qform
    steps = sform[:, :3]
    check_axes(steps)
    _check_pixdim(_spacing(header), steps)
    if is_sheared(steps):
        return sform
    is_rounded = is_sheared(steps, ITK_SHEAR_TOLERANCE)
    if qform is not None and (is_rounded or header["sform_code"] != _SCANNER):
        return qform
    if not is_rounded:
        return sform
    left, _, right = np.linalg.svd(steps / np.linalg.norm(steps, axis=0))
    nearest_right_angles = left @ right
    return np.column_stack([nearest_right_angles * _spacing(header), sform[:, 3]])


def _other_forms(header: Nifti1Header) -> list[np.ndarray]:
    """Return where nibabel places the voxels and, for a sheared file, where ITK does."""
    qform = _qform(header)
    sform = _sform(header)
    if sform is not None:
        return [sform, qform] if qform is not None and is_sheared(sform[:, :3]) else [sform]
    if qform is not None:
        return []
    return [nibabel.volumeutils.shape_zoom_affine(header["dim"][1:4], _spacing(header).tolist())[:3]]


def grid_of(header: Nifti1Header, size: tuple[int, ...]) -> Geometry:
    """Return the grid of a file of the given size, with the notes from which `place` copies its forms.

    Raises:
        ValueError: With a clause, if the header is not valid or contradicts itself.
    """
    spacing = _spacing(header)
    if not np.isfinite(spacing).all() or not spacing.all():
        raise ValueError(f"its spacing {spacing.tolist()} is not valid")
    millimetres = _MILLIMETRES.get(int(header["xyzt_units"]) & _SPACE_BITS, 1)
    affine = _FLIP @ _chosen_form(header) * millimetres
    check_axes(affine[:, :3])
    grid = Geometry.from_steps(size[:3], affine[:, :3], affine[:, 3])
    # Caches are named by the spacing to five digits. For one such as 1.40625, the last bit decides how it is rounded.
    if not is_sheared(grid.axes):
        grid = replace(grid, spacing=tuple((spacing * millimetres).tolist()))
    if len(size) > 3:
        seconds = _SECONDS.get(int(header["xyzt_units"]) & _TIME_BITS, 1)
        interval = abs(finite_or_zero(header["pixdim"][4])) * seconds
        grid = grid.with_frames(size[3], interval or 1, finite_or_zero(header["toffset"]) * seconds)
    fields = {field: header[field].tolist() for field in _FORM_FIELDS}
    fields["xyzt_units"] &= _SPACE_BITS | _TIME_BITS  # NIfTI-2 has more bits than the mask will
    return grid.noting({_FORMS_NOTE: json.dumps(fields)}, [_FLIP @ form * millimetres for form in _other_forms(header)])


def needs_qform(header: Nifti1Header) -> bool:
    """Tell whether ITK may refuse a header, because it has only an sform that is not quite right-angled."""
    sform = _sform(header)
    return _qform(header) is None and sform is not None and is_sheared(sform[:, :3], ITK_SHEAR_TOLERANCE / 2)


def _set_qform(header: Nifti1Header, form: np.ndarray) -> None:
    """A qform cannot hold a shear. Without it, the slices are stacked squarely, as ITK stacks them."""
    steps = without_shear(form[:, :3]) if is_sheared(form[:, :3]) else form[:, :3]
    header.set_qform(nibabel.affines.from_matvec(steps, form[:, 3]), _SCANNER)


def _with_copied_forms(header: Nifti1Header, grid: Geometry) -> Nifti1Header | None:
    """Return the header with the forms of the file that the grid came from, unless the grid has changed since."""
    if _FORMS_NOTE not in grid.notes:
        return None
    header = header.copy()
    for field, value in json.loads(grid.notes[_FORMS_NOTE]).items():
        header[field] = value
    if not np.allclose(grid_of(header, grid.size).affine, grid.affine, rtol=1e-6, atol=1e-4):
        return None
    if needs_qform(header):
        _set_qform(header, _chosen_form(header))
    return header


def _with_new_forms(header: Nifti1Header, grid: Geometry) -> Nifti1Header:
    header = header.copy()
    form = _FLIP @ grid.affine
    header.set_sform(nibabel.affines.from_matvec(form[:, :3], form[:, 3]), _SCANNER)
    _set_qform(header, form)
    header.set_xyzt_units("mm", "sec")
    if len(grid.size) > 3:
        header["pixdim"][4] = grid.spacing[3]
        header["toffset"] = grid.origin[3]
    return header


@np.errstate(all="ignore")  # the form that was not chosen may hold anything
def place(header: Nifti1Header, grid: Geometry) -> Nifti1Header:
    """Return a copy of a header, with both forms of a grid."""
    copied = _with_copied_forms(header, grid)
    return _with_new_forms(header, grid) if copied is None else copied
