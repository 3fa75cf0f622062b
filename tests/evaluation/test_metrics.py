import math

import numpy as np
import pytest
import torch
from monai.metrics import (
    compute_average_surface_distance,
    compute_dice,
    compute_hausdorff_distance,
    compute_surface_dice,
)
from scipy import ndimage

from octnnunet.evaluation.metrics import score_structure


@pytest.mark.filterwarnings("ignore::FutureWarning")  # about MONAI's own calls
@pytest.mark.parametrize("seed", range(6))
def test_metrics_match_their_definitions_on_the_whole_volume(seed):
    rng, spacing = np.random.default_rng(seed), (2.5, 0.7, 1.0)
    field = ndimage.gaussian_filter(rng.standard_normal((20, 30, 28)), 4)
    truth, prediction = field > np.quantile(field, 0.7), np.roll(field, 2, 1) > np.quantile(field, 0.75)
    truth, prediction = (np.pad(mask, 4 * (seed % 2)) for mask in (truth, prediction))
    cube = np.ones((3, 3, 3))
    band = ndimage.binary_dilation(truth, cube, 2) & ~ndimage.binary_erosion(truth, cube, 2)
    edges = [mask & ~ndimage.binary_erosion(mask) for mask in (truth, prediction)]
    distances = [ndimage.distance_transform_edt(~a, spacing)[b] for a, b in (edges, edges[::-1])]
    scores = score_structure(truth, prediction, spacing)
    for name, region in (("Dice", np.ones_like(band)), ("BorderDice", band)):
        assert scores[name] == pytest.approx(
            2 * (truth & prediction)[region].sum() / (truth[region].sum() + prediction[region].sum())
        )
    assert scores["HD95"] == pytest.approx(max(np.percentile(d, 95) for d in distances), rel=1e-5)
    assert scores["MeanSurfaceDistance"] == pytest.approx(np.concatenate(distances).mean(), rel=1e-5)
    assert scores["ml_ref"] == pytest.approx(truth.sum() * 0.00175)
    masks = [torch.from_numpy(mask)[None, None] for mask in (prediction, truth)]
    assert scores["SurfaceDice"] == pytest.approx(compute_surface_dice(*masks, [1.0], True, spacing=spacing).item())
    monai = {
        "Dice": compute_dice(*masks),
        "HD95": compute_hausdorff_distance(*masks, True, percentile=95, spacing=spacing),
        "MeanSurfaceDistance": compute_average_surface_distance(*masks, True, symmetric=True, spacing=spacing),
    }
    for name, score in monai.items():
        assert scores[name] == pytest.approx(score.item(), rel=1e-5)


def test_a_missed_or_invented_structure_scores_worst_and_an_absent_one_has_no_score():
    empty, dot = np.zeros((3, 4, 12), bool), np.zeros((3, 4, 12), bool)
    dot[1, 1, 1] = True
    for pair in ((dot, empty), (empty, dot)):
        scores = score_structure(*pair, (1, 1, 1))
        assert (scores["Dice"], scores["BorderDice"], scores["SurfaceDice"], scores["HD95"]) == (0, 0, 0, 13)
        assert scores["MeanSurfaceDistance"] == 13
    assert math.isnan(score_structure(empty, empty, (1, 1, 1))["Dice"])


@pytest.mark.parametrize(
    "spacing, forgiven", [((10, 1.5, 1.5), 1), ((3, 4.7, 4.7), 1), ((0.625, 0.39, 0.39), 2), ((0.05,) * 3, 3)]
)
def test_surface_dice_forgives_one_to_three_voxels_whatever_their_size(spacing, forgiven):
    truth = np.zeros((12, 12, 20), bool)
    truth[1:-1, 1:-1, 1:11] = True
    assert score_structure(truth, np.roll(truth, forgiven, 2), spacing)["SurfaceDice"] == 1
    further = np.roll(truth, forgiven + 1, 2)
    assert score_structure(truth, further, spacing)["SurfaceDice"] < 1
    assert score_structure(truth, further, spacing, tolerance=10)["SurfaceDice"] == 1
