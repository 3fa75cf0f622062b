import json
import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from conftest import CARDIAC
from monai.data import DataLoader, Dataset
from monai.inferers import sliding_window_inference
from monai.losses import DiceCELoss
from monai.transforms import EnsureChannelFirstd
from scipy import ndimage

from octnnunet.data.folders import VARIABLES
from octnnunet.errors import InputError
from octnnunet.inference import Predictor, export_model, predict
from octnnunet.inference.models.checkpoint import FINAL, read_run
from octnnunet.nn import OctreeUNet
from octnnunet.octree import DenseGrid
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.training import train


@pytest.fixture
def exported(trained, tmp_path):
    export_model(1, path := tmp_path / "heart.octnnunet")
    return path


def test_an_export_predicts_alone_and_names_no_case_or_path(trained, exported, tmp_path, monkeypatch):
    [validated, *_] = sorted(trained.results.glob("*/*/fold_0/validation/*.gz"))
    expected, means = validated.read_bytes(), json.loads(validated.with_name("summary.json").read_bytes())["mean"]
    scan = shutil.copy(trained.raw / CARDIAC / "imagesTr" / validated.name.replace(".nii", "_0000.nii"), tmp_path)
    with pytest.raises(InputError, match="exists"):
        export_model(1, exported)
    for name in VARIABLES:
        shutil.rmtree(tmp_path / name)
        monkeypatch.delenv(name)
    assert predict(scan, tmp_path / "mask.nii.gz", model=exported)[0].read_bytes() == expected
    content = exported.read_bytes()
    header = content[8 : 8 + int.from_bytes(content[:8], "little")].decode()
    assert "synthetic00" not in header and "/" not in header
    assert json.loads(json.loads(header)["__metadata__"]["model"])["scores"]["LA"]["Dice"] == means["2"]["Dice"]
    exported.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(InputError, match="damaged"):
        Predictor(exported)


def test_a_predictor_segments_images_and_arrays_as_the_command_does(trained, exported, tmp_path):
    image = sitk.Expand(sitk.ReadImage(min((trained.raw / CARDIAC).glob("imagesTr/*"))), [2, 1, 1])
    sitk.WriteImage(image, tmp_path / "scan.nrrd")
    expected = sitk.GetArrayFromImage(sitk.ReadImage(predict(tmp_path / "scan.nrrd", tmp_path / "masks", 1)[0]))
    predictor, array = Predictor(exported), sitk.GetArrayFromImage(image)
    mask = Predictor.trained("Cardiac").segment(image)
    assert mask.GetSpacing() == image.GetSpacing() and expected.any()
    np.testing.assert_array_equal(sitk.GetArrayFromImage(mask), expected)
    np.testing.assert_array_equal(predictor.segment_array(array, (5, 5, 2.5)), expected)
    np.testing.assert_array_equal(
        predictor.segment_array(array.T[::-1, ::-1], (2.5, 5, 5), "RAS"), expected.T[::-1, ::-1]
    )
    for bad, cause in (
        ((array[0], (1, 1, 1)), "shape"),
        ((array, (1, 0, 1)), "spacings"),
        ((array * np.nan, (5, 5, 5)), "NaN"),
    ):
        with pytest.raises(InputError, match=cause):
            predictor.segment_array(*bad)


def test_a_predictor_takes_paths_and_nibabel_images(trained):
    predictor = Predictor.trained(1)
    validated = min(trained.results.glob("*/*/fold_0/validation/*.gz"))
    path = trained.raw / CARDIAC / "imagesTr" / validated.name.replace(".nii", "_0000.nii")
    expected = nibabel.load(validated)
    for given in (path, str(path), [path]):
        np.testing.assert_array_equal(sitk.GetArrayFromImage(predictor.segment(given)).T, expected.dataobj)

    turn = [[2, -1], [0, 1], [1, -1]]
    turned = nibabel.load(path).as_reoriented(turn)
    voxels = turned.get_fdata(dtype=np.float32)
    cine = nibabel.Nifti1Image(np.stack([voxels, voxels], -1), turned.affine)
    for image in (turned, nibabel.MGHImage(voxels, turned.affine), cine):
        mask, assessments = predictor.segment_and_assess(image)
        assert mask.shape == image.shape and mask.get_data_dtype() == np.uint8
        assert [assessment.structure for assessment in assessments] == ["LV", "LA"]
        np.testing.assert_allclose(mask.affine, image.affine)
        last_frame = np.reshape(mask.dataobj, (*voxels.shape, -1))[..., -1]
        np.testing.assert_array_equal(last_frame, expected.as_reoriented(turn).dataobj)

    flat = nibabel.Nifti1Image(voxels[0], turned.affine)
    for bad, cause in ((voxels, "segment_array"), ("absent.nii", "absent.nii"), ([path] * 2, "each"), (flat, "axes")):
        with pytest.raises(InputError, match=cause):
            predictor.segment(bad)


def test_fine_tuning_starts_from_an_export_with_its_architecture(quick, exported):
    plan_and_preprocess(1, fvd=4, footprint=0.3, batch_size=1, plans="narrow")
    [(folder, summary)] = train(1, "octree", 0, minutes=1e-6, plans="narrow", pretrained_weights=exported).items()
    run = read_run(folder / FINAL)
    assert (run.history[-1].steps, run.settings.architecture.fvd, run.pretrained_on) == (2, 8, None)
    assert summary.mean[1]["Dice"] > 0.6


def test_the_dense_module_is_the_dense_network_at_footprint_one_and_has_an_input_gradient():
    module, images = OctreeUNet(2, 3, footprint=1, fvd=4, levels=3), torch.randn(2, 2, 9, 12, 10, requires_grad=True)
    grid = DenseGrid(2, (9, 12, 10))
    expected = grid.expand(module.unet(grid.average(images.detach()), grid))
    torch.testing.assert_close(module(images.detach()), expected, atol=1e-4, rtol=0)
    module.footprint = 0.3
    torch.testing.assert_close(logits := module(images), module(images.detach()), atol=1e-4, rtol=0)
    assert torch.autograd.grad(logits.square().sum(), images)[0].abs().min() > 0


def test_the_dense_module_learns_in_a_plain_monai_loop():
    torch.manual_seed(0)
    images = [
        ndimage.gaussian_filter(np.random.default_rng(seed).normal(0, 30, (24, 24, 24)), 3).astype(np.float32)
        for seed in range(4)
    ]
    cases = [{"image": image, "label": (image > np.median(image)).astype(np.uint8)} for image in images]
    loader = DataLoader(Dataset(cases, EnsureChannelFirstd(["image", "label"], channel_dim="no_channel")), batch_size=2)
    module, loss, losses = (
        OctreeUNet(1, 2, footprint=0.5, fvd=4, levels=2),
        DiceCELoss(to_onehot_y=True, softmax=True),
        [],
    )
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    for batch in (batch for _ in range(15) for batch in loader):
        optimiser.zero_grad()
        (value := loss(module(batch["image"]), batch["label"])).backward()
        optimiser.step()
        losses.append(value.item())
    assert losses[-1] < 0.6 * losses[0]
    assert sliding_window_inference(batch["image"], (16, 16, 16), 2, module).shape == (2, 2, 24, 24, 24)
