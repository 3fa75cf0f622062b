"""Starting a network at the classes' shares, so that no steps go into learning that most voxels are background."""

from collections.abc import Collection

import numpy as np
import torch

from octnnunet.inference.models.model import Model
from octnnunet.training.loading import PatchLoader

CASES = 4
LEAST_SHARE = 0.01  # a class that starts less likely than this is slow to appear at all


def start_at_class_shares(model: Model, loader: PatchLoader, keep: Collection[str]) -> None:
    """Set the bias of each U-Net's last layer to the logarithm of each class's share of a patch.

    Args:
        model: The new model.
        loader: Gives the training cases. The first few are counted, the same ones in every process.
        keep: The names of weights that are pretrained, and stay as they are.
    """
    classes = model.network.classes
    shares = np.zeros(classes)
    names = loader.names[:CASES]
    for name in names:
        labels = loader.store[name].labels
        voxels = labels.size if model.configuration.regions is None else np.prod(model.configuration.patch_size)
        shares += np.bincount(labels[labels > 0], minlength=classes)[:classes] / voxels / len(names)
    shares[0] = max(1 - shares.sum(), LEAST_SHARE)
    bias = torch.from_numpy(np.log(shares.clip(min=LEAST_SHARE)))
    module_names = {module: name for name, module in model.weights.named_modules()}
    for unet in model.network.first_guessers():
        if f"{module_names[unet]}.head.bias" not in keep:
            with torch.no_grad():
                unet.head.bias.copy_(bias - bias.mean())
