"""Memory for the CPU kernels."""

import numpy as np
import torch

from octnnunet.octree.host import memory


def empty(*shape: int) -> torch.Tensor:
    """Allocate an uninitialised float32 tensor, on huge pages, which torch does not ask for."""
    return torch.from_numpy(memory.empty(shape, np.float32))


def address_or_zero(tensor: torch.Tensor | None) -> int:
    """Find where a tensor starts. To a kernel, address 0 means absent. The caller keeps the tensor alive."""
    return 0 if tensor is None else tensor.data_ptr()
