"""The `Backend` for float32 on the CPU: threaded, vectorised Numba kernels.

The convolution is most of this folder. From the top down:

- `convolution` chooses a method, lays out memory and starts the threads.
- `walks` go over a range of leaves in chunks. `patches` finds the rows around each, and `filters` averages a wide
  leaf's rows into its taps.
- `products` multiplies a chunk directly, and `winograd` does so with fewer products for single voxels. Both use the
  inner loops in `tiles`.
- `simd` gives kernels vector instructions, and `routines` lets them call each other by address.

Throughout, `first` is the first channel in a register, and `left` counts the channels from there to the row's end.
"""

from octnnunet.nn.cpu.convolution import convolve
from octnnunet.nn.cpu.normalisation import gradient_sums, moments, normalise, normalise_backward
from octnnunet.nn.cpu.pooling import max_children, max_children_backward, spread, sum_children

__all__ = [
    "convolve",
    "gradient_sums",
    "max_children",
    "max_children_backward",
    "moments",
    "normalise",
    "normalise_backward",
    "spread",
    "sum_children",
]
