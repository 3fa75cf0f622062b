"""The optimisers' state, as the named tensors that a checkpoint holds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from octnnunet.errors import InputError
from octnnunet.inference.models.checkpoint import OPTIMISER
from octnnunet.training.muon import WhitenedMuon


class OptimiserState:
    """A view of what the optimisers keep for each parameter of a network, as `optimiser.<parameter>.<field>`."""

    def __init__(self, network: torch.nn.Module, optimisers: Sequence[torch.optim.Optimizer]) -> None:
        owners = {
            parameter: optimiser
            for optimiser in optimisers
            for group in optimiser.param_groups
            for parameter in group["params"]
        }
        self._parameters = {name: parameter for name, parameter in network.named_parameters() if parameter in owners}
        self._states = {name: owners[parameter].state[parameter] for name, parameter in self._parameters.items()}

    def tensors(self) -> dict[str, Tensor]:
        """Return the state as it is now."""
        return {
            f"{OPTIMISER}{name}.{field}": tensor
            for name, fields in self._states.items()
            for field, tensor in fields.items()
            if tensor is not None
        }

    def restore(self, tensors: Mapping[str, Tensor], checkpoint: Path) -> None:
        """Give the optimisers the tensors that were read from `checkpoint`.

        Raises:
            InputError: If one of them belongs to no parameter, or has the wrong shape.
        """
        for key, tensor in tensors.items():
            name, _, field = key.removeprefix(OPTIMISER).rpartition(".")
            if not self._fits(name, field, tensor):
                raise InputError(f"{checkpoint} holds {key}, which does not fit its weights. Use --overwrite.")
            self._states[name][field] = tensor

    def _fits(self, name: str, field: str, tensor: Tensor) -> bool:
        if name not in self._parameters:
            return False
        if field == "step":
            return tensor.ndim == 0
        parameter = self._parameters[name]
        own_shapes = WhitenedMuon.state_shapes(parameter) if parameter.ndim == 5 else {}
        return tensor.shape == own_shapes.get(field, parameter.shape)
