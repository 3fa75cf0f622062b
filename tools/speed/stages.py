"""Stages that run in memory."""

import subprocess
import warnings
from pathlib import Path

import numpy as np
import torch
lazy from monai import metrics as monai_metrics
lazy from scipy import ndimage

from octnnunet.evaluation.metrics import BAND, score_structure, surface_tolerance
from octnnunet.nn import octree_conv3d
from octnnunet.octree import Octree
from speed.inputs import FIELD_OF_VIEW, read
from speed.timing import fastest

FOOTPRINT = 0.125
MAX_DENSE_FLOATS = 1 << 30


def _passes(tree, channels, dense):
    """The forward pass, each gradient alone, and torch's forward pass in its fastest layout."""
    x, weight = torch.randn(len(tree), channels), torch.randn(channels, channels, 3, 3, 3)

    def gradient(wrt):
        operands = [each.detach().requires_grad_(each is wrt) for each in (x, weight)]
        y = octree_conv3d(operands[0], tree, operands[1])
        return lambda: torch.autograd.grad(y, operands[wrt is weight], x, retain_graph=True)

    passes = [lambda: octree_conv3d(x, tree, weight), gradient(x), gradient(weight)]
    voxels = torch.empty(1, *tree.shape, channels).uniform_().movedim(-1, 1) if dense else None
    # Straight to oneDNN: on small volumes `conv3d` would choose a slower way.
    return passes + [lambda: torch.mkldnn_convolution(voxels, weight, None, [1] * 3, [1] * 3, [1] * 3, 1)] * dense


def convolution(bench):
    torch.set_flush_denormal(True)
    tree = Octree.from_dense(read(bench, 0, "image"), footprint=FOOTPRINT)
    voxels = bench.root / "voxels.npy"
    np.save(voxels, tree.grid.boxes()[tree.grid.first_voxel_row :, :4])
    for channels in (8, 16, 32):
        ours, to_x, to_weight, *dense = fastest(*_passes(tree, channels, bench.voxels * channels <= MAX_DENSE_FLOATS))
        bench.report(f"Convolution, C={channels}: torch's dense one", ours, *dense)
        if bench.peers:
            command = [bench.peers, Path(__file__).with_name("peers.py"), "spconv", voxels, str(channels)]
            bench.report(
                "… spconv on the width-1 leaves",
                ours,
                float(subprocess.check_output(command, stderr=subprocess.PIPE).split()[-1]),
            )
        bench.report("… input gradient: our forward pass", to_x, ours, cost=True)
        bench.report("… weight gradient: our forward pass", to_weight, ours, cost=True)


def encode(bench):
    volume = read(bench, 0, "image").astype(np.float32)
    times = fastest(lambda: Octree.from_dense(volume, footprint=FOOTPRINT), volume.copy)
    bench.report("Encode: copying the volume", *times, cost=True)


def _monai_scores(truth, prediction, spacing):
    # MONAI has no border Dice. Separable filters are the quickest library calls for its band.
    grown, shrunk = (f(truth, 2 * BAND + 1, mode="constant") for f in (ndimage.maximum_filter, ndimage.minimum_filter))
    truth, prediction, band = (torch.from_numpy(mask)[None, None] for mask in (truth, prediction, grown & ~shrunk))
    surface = {"include_background": True, "spacing": spacing}
    scores = {
        "Dice": monai_metrics.compute_dice(prediction, truth),
        "BorderDice": monai_metrics.compute_dice(prediction & band, truth & band),
        "HD95": monai_metrics.compute_hausdorff_distance(prediction, truth, percentile=95, **surface),
        "SurfaceDice": monai_metrics.compute_surface_dice(prediction, truth, [surface_tolerance(spacing)], **surface),
    }
    return {name: score.item() for name, score in scores.items()}


def metrics(bench):
    """Another view's labels, 2.4 mm away, stand for a prediction."""
    warnings.simplefilter("ignore", FutureWarning)
    truth, prediction, found = read(bench, 0, "label"), read(bench, 2, "label"), {}
    spacing, values = [FIELD_OF_VIEW / size for size in bench.shape], range(1, truth.max() + 1)

    def scoring(score):
        return lambda: found.update({score: [score(truth == k, prediction == k, spacing) for k in values]})

    times = fastest(scoring(score_structure), scoring(_monai_scores))
    for ours, theirs in zip(*found.values(), strict=True):
        np.testing.assert_allclose([ours[name] for name in theirs], list(theirs.values()), rtol=1e-5)
    bench.report("Four metrics, same values: MONAI", *times)
