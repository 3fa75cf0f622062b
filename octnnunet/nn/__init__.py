"""Neural network operators on octrees. Needs only torch, numpy and Numba.

Features are (leaves, channels) matrices on an `Octree` or a `Grid`. Each operator gives what its dense namesake would
after expanding the leaves to voxels, averaged over each leaf. `OctreeUNet` hides the trees behind dense tensors.
"""

from octnnunet.nn.convolution import octree_conv3d
from octnnunet.nn.dense import OctreeUNet
from octnnunet.nn.normalisation import octree_instance_norm
from octnnunet.nn.pooling import octree_max_pool3d, octree_upsample3d
from octnnunet.nn.unet import Architecture, UNet

__all__ = [
    "Architecture",
    "OctreeUNet",
    "UNet",
    "octree_conv3d",
    "octree_instance_norm",
    "octree_max_pool3d",
    "octree_upsample3d",
]
