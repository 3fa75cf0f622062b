"""Checkpoints: a run's weights, plan and history."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from octnnunet.errors import InputError
from octnnunet.inference.models.model import Model
from octnnunet.inference.models.tensor_file import read_document, read_tensors, write_tensors
from octnnunet.schema.run import Run

FINAL = "checkpoint_final.safetensors"
LATEST = "checkpoint_latest.safetensors"
KEY = "run"
"""The header's key for the `Run`."""
OPTIMISER = "optimiser."
"""The start of the names of the optimisers' tensors."""


def save_checkpoint(path: Path, run: Run, model: Model, optimiser_state: Mapping[str, Tensor]) -> None:
    """Write a checkpoint that is whole or absent, even after a power cut."""
    write_tensors(path, KEY, run, {**model.weights.state_dict(), **optimiser_state})


def read_run(path: Path) -> Run:
    """Read a checkpoint's plan and history, without its weights."""
    run = read_document(path, KEY, Run)
    if not run.history:
        raise InputError(f"{path} is damaged: it has no history.")
    return run


def build_model(run: Run, weights: Mapping[str, Tensor], device: torch.device, source: Path) -> Model:
    """The run's model with these weights, on `device`. `source` is the file that an error names."""
    with torch.device("meta") as nowhere:  # weights that are about to be replaced need not be drawn
        model = Model(run.plan, run.settings, nowhere)
    on_device = {name: tensor.to(device) for name, tensor in weights.items()}
    try:
        model.weights.load_state_dict(on_device, assign=True)
    except RuntimeError as error:
        raise InputError(f"{source} holds weights that do not fit its own plan: {error}") from None
    model.weights.float()
    return model


def load_checkpoint(path: Path, device: torch.device) -> tuple[Run, Model, dict[str, Tensor]]:
    """Read a checkpoint: the run, its model, and the optimisers' tensors."""
    run = read_run(path)
    tensors = read_tensors(path, KEY, checksummed=run.format_version > 1)
    weights = {name: tensor for name, tensor in tensors.items() if not name.startswith(OPTIMISER)}
    optimiser_state = {name: tensor.to(device) for name, tensor in tensors.items() if name.startswith(OPTIMISER)}
    return run, build_model(run, weights, device, path), optimiser_state
