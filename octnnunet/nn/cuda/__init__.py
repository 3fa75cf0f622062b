"""The `Backend` for NVIDIA GPUs: Triton kernels for float32, float16 and bfloat16, which sum in float32."""

from octnnunet.nn.cuda.convolution import convolve
from octnnunet.nn.cuda.normalisation import gradient_sums, moments, normalise, normalise_backward
from octnnunet.nn.cuda.pooling import max_children, max_children_backward, spread, sum_children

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
