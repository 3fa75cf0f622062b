"""The optimisers of the convolution kernels."""

import numpy as np
import pytest
import torch
from scipy import linalg, ndimage
from torch.nn import functional

from octnnunet.training.muon import Muon, WhitenedMuon


@pytest.mark.parametrize("shape", [(8, 4, 3, 3, 3), (32, 1, 1, 3, 3)])
def test_muon_takes_torchs_steps_on_the_flattened_kernel(shape):
    torch.manual_seed(0)
    ours = torch.randn(shape, requires_grad=True)
    theirs = ours.detach().flatten(1).clone().requires_grad_()
    optimisers = Muon([ours], 0.1), torch.optim.Muon([theirs], 0.1, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimisers[0].param_groups[0]["lr"] = 0.1
    for gradient in torch.randn(3, *shape):
        ours.grad, theirs.grad = gradient, gradient.flatten(1)
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours.flatten(1), theirs, atol=0.004, rtol=0)  # theirs works in bfloat16


def whitened_step_by_svd(gradient):
    """The direction of the first step, with the two whitenings as one large matrix."""
    gradient = gradient.reshape(*gradient.shape[:2], -1)
    roots = []
    for covariance in (np.einsum("oit,ojt->ij", gradient, gradient), np.einsum("ois,oit->st", gradient, gradient)):
        damped = covariance / covariance.diagonal().mean() + 1e-3 * np.eye(len(covariance))
        roots.append(linalg.fractional_matrix_power(damped, -0.2).real)
    whitening = np.kron(*roots)
    left, values, right = np.linalg.svd(gradient.reshape(len(gradient), -1) @ whitening, full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    direction = (left * values) @ right @ whitening
    return direction / np.sqrt(np.mean(direction**2))


@pytest.mark.parametrize("shape", [(8, 4, 3, 3, 3), (32, 1, 1, 3, 3), (6, 20, 1, 3, 3)])
def test_the_whitened_step_follows_its_definition(shape):
    gradient = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), (0, 0.6, 0.6, 0.6, 0.6))
    weight = torch.zeros(shape, requires_grad=True)
    weight.grad = torch.from_numpy(gradient).float()
    optimiser = WhitenedMuon([weight], 0)
    optimiser.param_groups[0]["lr"] = 1
    optimiser.step()
    np.testing.assert_allclose(-weight.detach().flatten(1), 0.6 * whitened_step_by_svd(gradient), atol=0.02)


@pytest.mark.parametrize("kind", [Muon, WhitenedMuon])
@pytest.mark.parametrize("scale", [0, 1e-30, 1e-6, 1, 1e6])
def test_a_gradient_of_rank_one_or_zero_gives_a_step_of_the_usual_size_at_most(kind, scale):
    torch.manual_seed(0)
    weight = torch.zeros(64, 32, 3, 3, 3, requires_grad=True)
    optimiser = kind([weight], 0)
    optimiser.param_groups[0]["lr"] = 1
    gradient = scale * torch.randn(64, 1, 1, 1, 1) * torch.randn(32, 1, 1, 1) * torch.randn(3, 3, 3)
    for step in range(1, 4):
        weight.grad = gradient
        optimiser.step()
        assert weight.square().mean().sqrt() <= 0.601 * step


def test_whitening_learns_a_filter_of_smooth_inputs_sooner():
    torch.manual_seed(0)
    smooth = torch.from_numpy(ndimage.gaussian_filter(torch.randn(1, 4, 12, 12, 12).numpy(), (0, 0.7, 1, 1, 1)))
    target = functional.conv3d(smooth, 0.1 * torch.randn(4, 4, 3, 3, 3))

    def final_error(kind, rate):
        weight = torch.zeros(4, 4, 3, 3, 3, requires_grad=True)
        optimiser = kind([weight], 0)
        for step in range(40):
            optimiser.param_groups[0]["lr"] = rate * (1 - step / 40)
            optimiser.zero_grad()
            error = functional.mse_loss(functional.conv3d(smooth, weight), target)
            error.backward()
            optimiser.step()
        return error.item()

    rates = [0.01, 0.02, 0.04, 0.08, 0.16]
    best_plain, best_whitened = (min(final_error(kind, rate) for rate in rates) for kind in (Muon, WhitenedMuon))
    assert best_whitened < best_plain / 2


@pytest.mark.parametrize("kind", [Muon, WhitenedMuon])
def test_kernels_that_share_their_iterations_move_as_each_would_alone(kind):
    torch.manual_seed(0)
    shapes = [(8, 4, 3, 3, 3), (6, 8, 1, 3, 3), (8, 16, 1, 3, 3)]
    together, alone = ([torch.ones(shape, requires_grad=True) for shape in shapes] for _ in range(2))
    for index, (one, other) in enumerate(zip(together, alone, strict=True)):
        one.grad = other.grad = 100**index * torch.randn_like(one)
    for weights in [together, *([weight] for weight in alone)]:
        optimiser = kind(weights, 0.1)
        optimiser.param_groups[0]["lr"] = 0.1
        optimiser.step()
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)
