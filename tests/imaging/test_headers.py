"""NIfTI's two forms, NRRD's units and sequences, and sheared grids. ITK and nibabel are the oracles."""

import gzip
import itertools

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from octnnunet.errors import InputError
from octnnunet.imaging.formats import read_image, write_image
from octnnunet.imaging.geometry import Geometry
from octnnunet.imaging.matching import on_grid
from octnnunet.imaging.scans import read_scan, scans_in

VOXELS = np.random.default_rng(0).permutation(6 * 8 * 10).reshape(6, 8, 10).astype(np.int16)
TURN = Rotation.from_rotvec([0.3, -0.2, 2.5]).as_matrix()
AFFINE = from_matvec(TURN * [0.7, -0.8, 2.5], [10, -20, 30])
MOVED = from_matvec(AFFINE[:3, :3], [10, -20, 60])


def save_nifti(path, sform=AFFINE, codes=(1, 1), kind=nibabel.Nifti1Image, voxels=VOXELS, **fields):
    image = kind(voxels.T, None)
    image.header.set_qform(AFFINE, codes[0])
    image.header.set_sform(sform, codes[1])
    for name, value in fields.items():
        image.header[name] = value
    nibabel.save(image, path)
    return path


def save_mask(scan_file, mask_file):
    """A mask that holds the scan's own values, made as prediction makes it."""
    image = read_image(scan_file, cine=True)
    frames = [scan.as_stored(scan.channels[0].astype(np.int16)) for scan in scans_in([image], [scan_file])]
    write_image(mask_file, Geometry.of(image).join(frames))
    return mask_file


def assert_alike(image, expected):
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(expected))
    for field in ("GetSpacing", "GetOrigin", "GetDirection"):
        np.testing.assert_allclose(getattr(image, field)(), getattr(expected, field)(), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("codes", list(itertools.product([0, 1, 2], [0, 1, 2, 4])))
@pytest.mark.parametrize("units", [2, 1])
def test_a_scan_lies_as_in_itk_and_its_mask_lies_on_it_in_both(tmp_path, codes, units):
    path = save_nifti(tmp_path / "scan.nii", MOVED, codes, xyzt_units=units, descrip="Jane Doe")
    assert_alike(read_image(path), sitk.ReadImage(path))
    mask = save_mask(path, tmp_path / "mask.nii.gz")
    assert_alike(sitk.ReadImage(mask), sitk.ReadImage(path))
    np.testing.assert_array_equal(nibabel.load(mask).affine, nibabel.load(path).affine)
    assert b"Jane" not in gzip.decompress(mask.read_bytes())


@pytest.mark.parametrize("codes", [(1, 0), (0, 1), (1, 1)])
def test_an_oblique_scans_grid_is_itks_to_the_last_bit(tmp_path, codes):
    path = save_nifti(tmp_path / "a.nii", codes=codes)
    assert Geometry.of(read_image(path)) == Geometry.of(sitk.ReadImage(path))


@pytest.mark.parametrize(
    "fields",
    [
        {"quatern_b": 0.7072, "quatern_c": 0.7072, "quatern_d": 0},
        {"quatern_b": 0, "quatern_c": 0, "quatern_d": 0.9999999},
        {"pixdim": [0, 0.7, 0.8, 2.5, 0, 0, 0, 0]},
        {"scl_slope": 2, "scl_inter": np.nan},
        {"vox_offset": 0},
    ],
)
def test_a_header_that_nibabel_would_refuse_or_mend_is_read_as_in_itk(tmp_path, capfd, fields):
    path = save_nifti(tmp_path / "a.nii", codes=(1, 0))
    content = path.read_bytes()
    header = nibabel.Nifti1Header(content[:348])
    for name, value in fields.items():
        header[name] = value
    intact = sitk.ReadImage(path)
    path.write_bytes(header.binaryblock + content[348:])
    expected = intact if "vox_offset" in fields else sitk.ReadImage(path)
    assert_alike(read_image(path), expected)
    assert_alike(sitk.ReadImage(save_mask(path, tmp_path / "mask.nii")), expected)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("dtype", [">i2", "<u2", ">f4", "<f8"])
def test_scaled_voxels_are_those_of_itk(tmp_path, dtype):
    header = nibabel.Nifti1Header(endianness=dtype[0])
    header.set_data_dtype(dtype)
    header.set_data_shape(VOXELS.T.shape)
    header.set_slope_inter(0.37, -1024.1)
    with (tmp_path / "a.nii").open("wb") as file:
        header.write_to(file)
        file.write(VOXELS.astype(dtype).tobytes())
    assert_alike(read_image(tmp_path / "a.nii"), sitk.ReadImage(tmp_path / "a.nii"))


@pytest.mark.parametrize(
    "options",
    [
        {"sform": from_matvec(TURN.round(3) * [0.7, -0.8, 2.5], [10, -20, 30]), "codes": (0, 2)},
        {"kind": nibabel.Nifti2Image},
    ],
    ids=["rounded", "version 2"],
)
def test_what_itk_refuses_is_read_and_gives_a_mask_that_it_opens(tmp_path, options):
    path = save_nifti(tmp_path / "scan.nii.gz", **options)
    mask = save_mask(path, tmp_path / "mask.nii.gz")
    np.testing.assert_allclose(nibabel.load(mask).affine, nibabel.load(path).affine, atol=1e-5)
    in_itk = sitk.ReadImage(mask)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(in_itk), VOXELS)
    corner = apply_affine(AFFINE, [9, 7, 5]) * [-1, -1, 1]
    np.testing.assert_allclose(in_itk.TransformIndexToPhysicalPoint([9, 7, 5]), corner, atol=0.02)


@pytest.mark.parametrize("turn", [(0, 0, 0), (0, 0, np.pi), (np.pi, 0, 0), (0.3, -0.2, 2.5), (-2, 1, 0.1)])
@pytest.mark.parametrize("flip", [1, -1])
def test_both_forms_of_a_new_file_are_its_grid(tmp_path, turn, flip):
    image = sitk.GetImageFromArray(VOXELS)
    image.SetSpacing((0.7, 0.8, 2.5))
    image.SetOrigin((1, 2, 3))
    image.SetDirection((Rotation.from_rotvec(turn).as_matrix() * [1, flip, 1]).ravel())
    write_image(tmp_path / "a.nii", image)
    assert_alike(sitk.ReadImage(tmp_path / "a.nii"), image)
    written = nibabel.load(tmp_path / "a.nii")
    np.testing.assert_allclose(written.get_qform(), written.get_sform(), atol=1e-5)


@pytest.mark.parametrize("codes", [(1, 2), (0, 0)])
def test_labels_may_be_drawn_in_itk_or_in_nibabel(tmp_path, codes):
    path = save_nifti(tmp_path / "scan.nii", MOVED, codes)
    scan = read_scan([path])
    sitk.WriteImage(sitk.ReadImage(path) + 0, tmp_path / "itk.nii")
    nibabel.save(nibabel.Nifti1Image(VOXELS.T, nibabel.load(path).affine), tmp_path / "nibabel.nii")
    for labels in tmp_path / "itk.nii", tmp_path / "nibabel.nii":
        np.testing.assert_array_equal(on_grid(read_image(labels), labels, scan), scan.channels[0])
    elsewhere = save_nifti(tmp_path / "elsewhere.nii", MOVED)  # its unused qform is the same
    with pytest.raises(InputError, match="not on the same grid"):
        on_grid(read_image(elsewhere), elsewhere, read_scan([save_nifti(path)]))


def test_an_image_that_was_moved_after_reading_is_written_where_it_is(tmp_path):
    image = read_image(save_nifti(tmp_path / "a.nii"))
    image.SetOrigin((1, 2, 3))
    write_image(tmp_path / "b.nii", image)
    assert sitk.ReadImage(tmp_path / "b.nii").GetOrigin() == (1, 2, 3)


@pytest.mark.parametrize("codes", [(0, 1), (1, 1), (1, 2), (0, 4)])
def test_a_pixdim_that_contradicts_the_sform_is_refused(tmp_path, codes):
    with pytest.raises(InputError, match=r"a.nii.*pixdim.*2.5\].*sform.*2.75\]"):
        read_image(save_nifti(tmp_path / "a.nii", AFFINE * [1, 1, 1.1, 1], codes))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("ending", [".nii", ".nrrd", ".mha"])
def test_a_sheared_file_is_straightened_and_its_mask_keeps_its_grid(tmp_path, order, ending):
    steps = (TURN @ [[0.7, 0.1, 0.2], [0, 0.8, 1.2], [0, 0, 2.5]])[:, order]
    image = sitk.GetImageFromArray(VOXELS + 1)
    image.SetSpacing(np.linalg.norm(steps, axis=0))
    image.SetDirection((steps / image.GetSpacing()).ravel())
    path = tmp_path / f"scan{ending}"
    if ending == ".nii":
        nibabel.save(nibabel.Nifti1Image(VOXELS.T + 1, from_matvec(steps * [[-1], [-1], [1]])), path)
    else:
        sitk.WriteImage(image, path)

    scan = read_scan([path])
    straight = on_grid(image, path, scan)
    assert np.count_nonzero(straight) == VOXELS.size
    assert np.prod(scan.spacing) == pytest.approx(0.7 * 0.8 * 2.5)
    np.testing.assert_array_equal(scan.within_scan(np.ones_like(straight)), straight > 0)
    true_indices = np.column_stack(np.unravel_index(VOXELS.ravel().argsort(), VOXELS.shape))[:, ::-1]
    indices = np.argwhere(straight)[straight[straight > 0].argsort(), ::-1]
    errors = np.linalg.norm(scan.oriented.points(indices) - true_indices @ steps.T, axis=1)
    assert errors.max() <= np.hypot(0.7, 0.8) / 2

    mask = save_mask(path, tmp_path / f"mask{ending}")
    assert_alike(read_image(mask), image)
    if ending == ".nii":
        np.testing.assert_array_equal(nibabel.load(mask).affine, nibabel.load(path).affine)
    else:
        assert_alike(sitk.ReadImage(mask), image)


def save_nrrd(path, voxels, directions, *lines):
    sizes = " ".join(map(str, voxels.shape[::-1]))
    header = f"NRRD0004\ntype: int16\nendian: little\nencoding: raw\ndimension: {voxels.ndim}\nsizes: {sizes}\n"
    header += f"space: right-anterior-superior\nspace origin: (1,2,3)\nspace directions: {directions}\n"
    path.write_bytes((header + "".join(f"{line}\n" for line in lines) + "\n").encode() + voxels.tobytes())
    return path


@pytest.mark.parametrize("unit, millimetres", [("cm", 10), ("m", 1000), ("microns", 0.001), ("mm", 1)])
def test_nrrd_units_are_converted_and_its_mask_keeps_them(tmp_path, unit, millimetres):
    path = save_nrrd(tmp_path / "a.nrrd", VOXELS, "(1,0,0) (0,2,0) (0,0,3)", "space units:" + f' "{unit}"' * 3)
    mask = save_mask(path, tmp_path / "mask.nrrd")
    assert_alike(sitk.ReadImage(mask), sitk.ReadImage(path))
    for image in read_image(path), read_image(mask), sitk.ReadImage(save_mask(path, tmp_path / "mask.mha")):
        np.testing.assert_allclose(image.GetSpacing(), np.multiply([1, 2, 3], millimetres))
        np.testing.assert_allclose(image.GetOrigin(), np.multiply([-1, -2, 3], millimetres))
    assert b"octnnunet" not in mask.read_bytes() + (tmp_path / "mask.mha").read_bytes()


def test_an_unknown_unit_is_refused(tmp_path):
    with pytest.raises(InputError, match="a.nrrd.*'feet'"):
        read_image(save_nrrd(tmp_path / "a.nrrd", VOXELS, "(1,0,0) (0,2,0) (0,0,3)", "space units:" + ' "feet"' * 3))


@pytest.mark.parametrize("axis", [0, 3])
@pytest.mark.parametrize("name", ["a.seq.nrrd", "a.nrrd"])
def test_a_slicer_sequence_is_a_cine_and_so_is_its_mask(tmp_path, axis, name):
    frames = np.stack([VOXELS, VOXELS + 1])
    directions, kinds = ["(1,0,0)", "(0,2,0)", "(0,0,3)"], ["domain"] * 3
    directions.insert(axis, "none")
    kinds.insert(axis, "list")
    lines = f"kinds: {' '.join(kinds)}", f"axis {axis} index values:=35 75"
    path = save_nrrd(tmp_path / name, np.moveaxis(frames, 0, 3 - axis), " ".join(directions), *lines)
    mask = save_mask(path, tmp_path / "mask.seq.nrrd")
    for cine in path, mask:
        np.testing.assert_array_equal(sitk.GetArrayFromImage(read_image(cine, cine=True)), frames)
    assert_alike(sitk.ReadImage(mask), sitk.ReadImage(path))
    assert sitk.ReadImage(mask).GetMetaData("axis 0 index values") == "35 75"
