"""The refiner, and the way from a coarse prediction to the scan's resolution."""

import numpy as np
import pytest
import torch
from conftest import CARDIAC
from oracle import blobs
from scipy import ndimage
from torch.nn import functional

from octnnunet.inference.backbones.cascade import CoarseLogits
from octnnunet.inference.models import upsampling
from octnnunet.inference.models.model import Model
from octnnunet.inference.models.upsampling import Upsampler
from octnnunet.inference.models.votes import gather_votes
from octnnunet.nn import Architecture, portable
from octnnunet.octree import DenseGrid
from octnnunet.schema.plan import read_plan
from octnnunet.transform.probabilities import Probabilities

SHAPE = (23, 45, 50)


@pytest.fixture
def make_model(trained):
    plan = read_plan(CARDIAC, "octnnunetPlans", trained)

    def make(cell_shape=(1, 2, 2), downsampling=(2, 3, 3), is_trained=True, seed=0):
        planned = plan.configuration("octree")
        architecture = Architecture(fvd=4, levels=2, light_decoder=True, normalised=False)
        refiner = planned.refiner.model_copy(update={"cell_shape": cell_shape, "architecture": architecture})
        changes = {"refiner": refiner, "downsampling": downsampling, "footprint": 1}
        torch.manual_seed(seed)
        model = Model(plan, planned.model_copy(update=changes), torch.device("cpu"))
        if is_trained:
            torch.nn.init.normal_(model.network.refiner.unet.head.weight, 0, 0.06)
        return model

    return make


def make_coarse_logits():
    """Two balls on 12×15×17 voxels."""
    points = np.indices((12, 15, 17)).T
    distances = [np.linalg.norm(points - centre, axis=-1).T for centre in ((5, 5, 4), (7, 10, 14))]
    logits = np.stack([0 * distances[0], 5 * (3 - distances[0]), 5 * (2.5 - distances[1])])
    return torch.from_numpy(logits).float().log_softmax(0).clamp(min=-10)


def upsample(model):
    coarse = Probabilities.of(make_coarse_logits().exp().numpy())
    with torch.no_grad():
        return (
            Upsampler(model.network, coarse, blobs(SHAPE, 0)[None], coarse.box.voxels, 0)
            .compute_probabilities()
            .dense()
        )


def interpolate_logits():
    return functional.interpolate(make_coarse_logits()[None], SHAPE, mode="trilinear")[0]


@pytest.mark.parametrize("cell_shape", [(1, 1, 1), (1, 2, 2), (2, 1, 3)])
@pytest.mark.parametrize("as_array", [torch.Tensor.numpy, torch.Tensor.clone], ids=["host", "device"])
def test_where_all_is_uncertain_the_refiner_is_a_dense_unet_on_cells(make_model, cell_shape, as_array, monkeypatch):
    if as_array is torch.Tensor.clone:
        monkeypatch.setattr("octnnunet.nn.backend.cpu", portable)
        monkeypatch.setattr("octnnunet.nn.convolution.cpu", None)
    network = make_model(cell_shape).network
    volumes, logits = torch.randn(2, 1, 6, 10, 12), torch.rand(3, 2, 6, 10, 12)
    with torch.no_grad():
        refined = network(as_array(volumes), CoarseLogits(logits, [0, 1, 2]))
        offsets = list(np.ndindex(cell_shape))
        lattices = [
            tuple(slice(start, None, side) for start, side in zip(each, cell_shape, strict=True)) for each in offsets
        ]
        means = torch.stack([logits[..., *lattice] for lattice in lattices]).mean(0)
        lags = ((means - means.amax(0)) / 4 + 2).transpose(0, 1)
        inputs = torch.cat([*(volumes[..., *lattice] for lattice in lattices), lags], 1)
        grid = DenseGrid(2, tuple(inputs.shape[2:]))
        corrections = grid.expand(network.refiner.unet(grid.average(inputs), grid)).unflatten(1, (3, -1))
    expected = logits.clone()
    for index, lattice in enumerate(lattices):
        expected[..., *lattice] += 5 * corrections[:, :, index].transpose(0, 1)
    assert sorted(refined.voxel_indices.tolist()) == list(range(volumes.numel()))
    torch.testing.assert_close(refined.values, expected.flatten(1)[:, refined.voxel_indices], atol=1e-4, rtol=0)


def test_leaving_out_an_absent_class_changes_no_other_logit(make_model):
    network = make_model().network
    volumes, logits = torch.randn(1, 1, 6, 10, 12).numpy(), torch.rand(3, 1, 6, 10, 12)
    logits[1] = -10
    with torch.no_grad():
        every, present = (network(volumes, CoarseLogits(logits[indices], indices)) for indices in ([0, 1, 2], [0, 2]))
    torch.testing.assert_close(present.values, every.values[[0, 2]])


def test_an_untrained_refiner_leaves_the_interpolated_logits(make_model):
    np.testing.assert_allclose(upsample(make_model(is_trained=False)), interpolate_logits().softmax(0), atol=2e-3)


def test_only_uncertain_voxels_are_refined_and_the_footprint_limits_them(make_model):
    model = make_model()
    logits = interpolate_logits()
    best, second = logits.topk(2, 0).values
    is_changed = np.abs(upsample(model) - logits.softmax(0).numpy()).max(0) > 2e-3
    assert is_changed[best - second < 1].mean() > 0.9
    is_near_uncertain = ndimage.maximum_filter((best - second < 4).numpy(), (3, 7, 7))
    assert not is_changed[~is_near_uncertain].any() and is_near_uncertain.mean() < 0.7
    model.network.set_footprint(0.005)
    is_still_changed = np.abs(upsample(model) - logits.softmax(0).numpy()).max(0) > 2e-3
    assert 0 < is_still_changed.sum() < 0.6 * is_changed.sum()


def test_tiles_leave_no_seams(make_model, monkeypatch):
    model = make_model()
    whole = upsample(model)
    monkeypatch.setattr(upsampling, "TILE_CELLS", (7, 7, 7))
    correction = np.abs(whole - interpolate_logits().softmax(0).numpy()).mean()
    assert np.abs(upsample(model) - whole).mean() < 0.15 * correction  # Such small tiles are nearly all edge.
    monkeypatch.setattr(upsampling, "HALO_CELLS", 24)
    np.testing.assert_allclose(upsample(model), whole, atol=1e-3)


@pytest.mark.parametrize("second_grid", [(2, 3, 3), (2, 2, 2)])
def test_an_ensemble_refines_once_unless_its_folds_have_different_grids(make_model, second_grid):
    models = [make_model(), make_model(downsampling=second_grid, seed=1)]
    calls = []
    for model in models:
        model.network.refiner.register_forward_hook(lambda module, *_: calls.append(module))
    volume = blobs(SHAPE, 0)[None]
    mean = gather_votes(models, volume, exact=True).probabilities.dense()
    assert mean.shape == (3, *SHAPE)
    if second_grid == (2, 3, 3):
        assert calls == [models[0].network.refiner]
    else:
        np.testing.assert_allclose(mean, sum(model.probabilities(volume) for model in models) / 2, atol=1e-5)
