"""Muon (Jordan et al., 2024): momentum, made orthogonal for each weight matrix; and Muon with whitened inputs.

torch's own takes only 2D weights and works in bfloat16, which most CPUs emulate slowly.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import override

import torch
from torch import Tensor

MOMENTUM = 0.9
ADAM_STEP_SIZE = 0.2  # the typical root mean square of Adam's update, so that both can share a learning rate
ITERATIONS = 5
COEFFICIENTS = (3.4445, -4.775, 2.0315)  # of the odd polynomial that an iteration applies to each singular value
RIDGE = 1e-5  # rounding can make an eigenvalue negative, and the iterations would blow that up

WHITENED_STEP_SIZE = 0.6  # the kernels do best with three times the steps of the other parameters
WHITENING_POWER = 0.4  # of the inverse covariance; at 0.8 the gradient's noise takes over
DAMPING = 1e-3  # of the covariance's mean eigenvalue
COVARIANCE_DECAY = 0.9
EARLY_STEPS = 8  # the statistics are renewed at each of these, and then at these intervals:
COVARIANCE_INTERVAL = 4
WHITENING_INTERVAL = 16


def orthogonalisers(grams: Tensor) -> Tensor:
    """Given a stack of `M @ M.T`, find each `Q` for which `Q @ M` has `M`'s singular vectors and values near 1.

    These are Newton-Schulz iterations on the small square matrix, since a kernel's `M` is 27 times as wide.
    """
    linear, cubic, quintic = COEFFICIENTS
    squared_norms = _diagonals(grams).sum(1)[:, None, None] + 1e-24
    grams = grams / squared_norms
    _diagonals(grams).add_(RIDGE)
    products = None
    for iteration in range(ITERATIONS):
        factors = torch.baddbmm(grams, grams, grams, beta=cubic, alpha=quintic)
        _diagonals(factors).add_(linear)
        products = factors if products is None else factors.bmm(products)
        if iteration + 1 < ITERATIONS:
            grams = factors.bmm(grams).bmm(factors)
    assert products is not None
    return products * squared_norms.rsqrt()


def _diagonals(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=1, dim2=2)


class Muon(torch.optim.Optimizer):
    """An optimiser for convolution kernels, each taken as a matrix with a row for each output channel.

    The learning rate is 0 until it is set in `param_groups`.
    """

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every kernel that has a gradient. A frozen one is left alone, by weight decay too."""
        for group in self.param_groups:
            # Kernels of one width share their iterations, each of which takes a GPU less time than to launch it.
            by_width = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_width[len(weight)].append(weight)
            for weights in by_width.values():
                self._update(weights, group["lr"], group["weight_decay"])

    def _update(self, weights: list[Tensor], rate: float, decay: float) -> None:
        matrices = []
        grams = []
        for weight in weights:
            assert weight.grad is not None
            state = self.state[weight]
            if "momentum" not in state:
                state["momentum"] = torch.zeros_like(weight)
            state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
            smoothed = weight.grad.lerp(state["momentum"], MOMENTUM)
            matrices.append(self._matrix(state, weight.grad, smoothed))
            grams.append(matrices[-1] @ smoothed.flatten(1).T)
        for weight, matrix, orthogonaliser in zip(weights, matrices, orthogonalisers(torch.stack(grams)), strict=True):
            weight.mul_(1 - rate * decay)
            self._descend(weight, (orthogonaliser @ matrix).view(weight.shape), rate)

    def _matrix(self, state: dict[str, Tensor], gradient: Tensor, smoothed: Tensor) -> Tensor:
        """What is made orthogonal, as (outputs, inputs × taps)."""
        return smoothed.flatten(1)

    def _descend(self, weight: Tensor, direction: Tensor, rate: float) -> None:
        longer_side = max(weight.flatten(1).shape)
        weight.sub_(direction, alpha=rate * ADAM_STEP_SIZE * math.sqrt(longer_side))


def _whitening(covariance: Tensor) -> Tensor:
    """A negative power of a covariance matrix, on any scale."""
    finite = covariance.nan_to_num()  # the trainer reports a gradient that is not, once the step is under way
    values, vectors = torch.linalg.eigh(finite.cpu())  # not every device can
    relative = values.clamp(min=0) / (values.mean() + 1e-30)
    return ((vectors * (relative + DAMPING) ** -WHITENING_POWER) @ vectors.T).to(covariance.device)


class WhitenedMuon(Muon):
    """Muon, in coordinates in which a layer's inputs are less correlated.

    Neighbouring voxels are nearly alike, and so are many channels. The gradient therefore lies mostly along a few
    smooth filters, and plain Muon learns fine ones slowly. As Shampoo does (Gupta et al., 2018), this estimates the
    correlations from the gradients: one matrix over the input channels, and one over the kernel's taps.
    """

    @staticmethod
    def state_shapes(weight: Tensor) -> dict[str, tuple[int, int]]:
        """The shapes of the matrices that are kept for a kernel."""
        sides = {"channel": weight.shape[1], "tap": math.prod(weight.shape[2:])}
        return {f"{axis}_{kind}": (side, side) for axis, side in sides.items() for kind in ("covariance", "whitening")}

    @override
    def _matrix(self, state: dict[str, Tensor], gradient: Tensor, smoothed: Tensor) -> Tensor:
        if "step" not in state:
            state["step"] = torch.zeros((), dtype=torch.int64)
            state |= {name: gradient.new_zeros(shape) for name, shape in self.state_shapes(gradient).items()}
        self._learn_correlations(state, gradient.flatten(2))
        # With W = P @ P.T, `smoothed @ P` is made orthogonal, and returns to the kernel's coordinates by P.T.
        return (state["channel_whitening"] @ (smoothed.flatten(2) @ state["tap_whitening"])).flatten(1)

    @override
    def _descend(self, weight: Tensor, direction: Tensor, rate: float) -> None:
        size = torch.linalg.vector_norm(direction) + 1e-12
        weight.addcdiv_(direction, size, value=-rate * WHITENED_STEP_SIZE * math.sqrt(weight.numel()))

    def _learn_correlations(self, state: dict[str, Tensor], gradient: Tensor) -> None:
        """Take in an (outputs, inputs, taps) gradient, and renew the whitening if that is due."""
        step = int(state["step"])
        state["step"] = torch.tensor(step + 1)  # on the host, wherever a checkpoint has put it
        if step >= EARLY_STEPS and step % COVARIANCE_INTERVAL:
            return
        unit = gradient / (gradient.norm() + 1e-20)  # so that no single patch dominates
        for axis, rows in {"channel": unit.transpose(1, 2).flatten(0, 1), "tap": unit.flatten(0, 1)}.items():
            covariance = state[f"{axis}_covariance"].addmm_(rows.T, rows, beta=COVARIANCE_DECAY)
            if step < EARLY_STEPS or step % WHITENING_INTERVAL == 0:
                state[f"{axis}_whitening"].copy_(_whitening(covariance))
