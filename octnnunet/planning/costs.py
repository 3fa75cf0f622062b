"""Memory and time of training a configuration: what its backbone counts, plus loading and validation.

`tools/check_memory.py` compares the estimates with measured runs.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from octnnunet.inference.backbones import Cost, backbone_class, unet_cost
from octnnunet.inference.backbones.costs import rows_by_level
from octnnunet.inference.models.upsampling import TILE_CELLS
from octnnunet.nn.refiner import MAX_LOGIT_CHANNELS
from octnnunet.runtime.memory import GB
from octnnunet.schema.configuration import Configuration, Estimate, Refiner
from octnnunet.schema.fingerprint import Fingerprint
from octnnunet.transform.coarsening import get_downsampled_shape

FLOAT = 4  # bytes
PROCESS_BYTES = 0.67 * GB  # the interpreter, libraries and kernels
CUDA_BUILD_BYTES = 0.34 * GB  # what importing torch's CUDA build adds to the host's memory, used or not
KEPT_CASES_SHARE = 0.1  # of the host's memory, for decoded cases, which a GPU would otherwise wait for
KEPT_CASES_ON_CPU = GB // 16  # decoding is a few percent of a step there, so memory need not grow with the dataset
KEPT_REGIONS_ON_CPU = GB // 4  # but decoding a whole scan takes as long as a step on one region of it
REGION_REACH = 0.8  # of a patch, from its middle, once it is shifted, turned and scaled: so much of a case is kept
COPIES_OF_WEIGHTS = 4  # themselves, their gradient, and the optimiser's state

# What is held at the peak of each stage, besides its input and its result.
BACKWARD_FEATURE_MATRICES = 2
PREDICTION_FEATURE_MATRICES = 5
LOSS_FLOATS_PER_LOGIT = 7
DECODING_BYTES_PER_VOXEL = 10
AUGMENTING_BYTES_PER_VOXEL = 12
RESTORING_BYTES_PER_VOXEL = 8
PREDICTION_FLOATS_PER_LOGIT = 3
INTERPOLATED_VOLUMES = 3
CLASSES_IN_A_TILE = 2  # on average over a whole scan, with the map of any structure
CLASSES_IN_A_REFINER_TILE = 24  # At most, even with a hundred labels.

CORE_FLOPS = 75e9
GPU_FLOPS = 2e12  # a guess: nothing has been timed on a GPU
FLOPS_PER_PRODUCT = 6  # with its sum, in the forward pass and for both gradients
# Work that memory bounds, as the operations that would take as long.
FLOPS_PER_SAVED_FLOAT = 60
FLOPS_PER_LOGIT = 300
FLOPS_PER_LOADED_VOXEL = 1500
STEP_OVERHEAD_SECONDS = 0.03


def room_on_cpu(configuration: Configuration) -> int:
    """The bytes of decoded cases that training on a CPU keeps in memory."""
    return KEPT_REGIONS_ON_CPU if configuration.regions else KEPT_CASES_ON_CPU


class CostModel:
    """Estimates for one dataset on one device.

    Args:
        fingerprint: The dataset's.
        classes: The number of its labels, with the background.
        budget_gb: The memory that training may use.
        cores: The CPU's, or None for a GPU.

    Attributes:
        shapes: Of the cases, on the network's grid.
    """

    def __init__(self, fingerprint: Fingerprint, classes: int, budget_gb: float, cores: int | None) -> None:
        self.fingerprint = fingerprint
        self.classes = classes
        self.cores = cores
        self.shapes = fingerprint.grid_shapes
        self._largest_shape = max(self.shapes, key=math.prod)
        self._largest_scan = max(map(math.prod, fingerprint.shapes))
        self._image_bytes = FLOAT * fingerprint.channels
        self._case_bytes = self._image_bytes + 1  # of a voxel and its label
        self._budget_gb = budget_gb

    def estimate(self, configuration: Configuration) -> Estimate:
        """The peak memory of training and validating a fold, and the time of one step."""
        configuration = configuration.to_network_grid()
        cost = self._cost(configuration, configuration.patch_size)
        step = configuration.batch_size * self._sample_bytes(configuration, cost)
        training = self._kept_bytes(configuration) + max(
            step, self._loading_bytes(configuration), self._refiner_step_bytes(configuration)
        )
        weights = COPIES_OF_WEIGHTS * FLOAT * cost.weights
        process = PROCESS_BYTES + (CUDA_BUILD_BYTES if self.cores and torch.version.cuda else 0)
        memory = process + weights + max(training, self._validation_bytes(configuration))
        return Estimate(memory_gb=round(memory / GB, 2), step_seconds=round(self._seconds(configuration, cost), 3))

    def _cost(self, configuration: Configuration, shape: Sequence[int]) -> Cost:
        return backbone_class(configuration.backbone).cost(configuration, shape, self.fingerprint)

    def _kept_bytes(self, configuration: Configuration) -> float:
        """The decoded cases that stay in memory."""
        shapes = np.divide(self.shapes, configuration.downsampling)
        if configuration.regions:
            shapes = np.minimum(shapes, 2 * REGION_REACH * np.array(configuration.patch_size))
        room = room_on_cpu(configuration) if self.cores else KEPT_CASES_SHARE * self._budget_gb * GB
        return min(float(shapes.prod(1).sum()) * self._get_voxel_bytes(configuration), room)

    def _get_voxel_bytes(self, configuration: Configuration) -> int:
        """The bytes of a decoded voxel of the U-Net's grid, with its finer labels if that grid is downsampled."""
        fine_labels = 2 ** sum(factor > 1 for factor in configuration.downsampling)
        return self._case_bytes + (fine_labels if fine_labels > 1 else 0)

    def _refiner_bytes(self, refiner: Refiner, shape: Sequence[int], class_count: int, is_training: bool) -> float:
        """The peak of one call of the refiner on `shape` cells, if half of them are leaves."""
        rows = rows_by_level(refiner.architecture, shape, [0.5])
        cell_voxels = math.prod(refiner.cell_shape)
        cost = unet_cost(refiner.architecture, rows, self.fingerprint.channels * cell_voxels + MAX_LOGIT_CHANNELS)
        features = cost.saved_floats if is_training else PREDICTION_FEATURE_MATRICES * cost.feature_floats
        floats_per_logit = LOSS_FLOATS_PER_LOGIT if is_training else PREDICTION_FLOATS_PER_LOGIT
        return FLOAT * (features + floats_per_logit * class_count * math.prod(shape) * cell_voxels)

    def _refiner_step_bytes(self, configuration: Configuration) -> float:
        refiner = configuration.refiner
        return (
            refiner.block_count * self._refiner_bytes(refiner, refiner.block_shape, self.classes, True)
            if refiner
            else 0
        )

    def _sample_bytes(self, configuration: Configuration, cost: Cost) -> float:
        """What each sample of a batch adds to a step's peak."""
        backward = BACKWARD_FEATURE_MATRICES * cost.feature_floats
        loss = LOSS_FLOATS_PER_LOGIT * cost.loss_points * self.classes
        patch = math.prod(configuration.patch_size) * self._image_bytes
        return FLOAT * (cost.saved_floats + max(backward, loss)) + patch + cost.table_bytes

    def _loading_bytes(self, configuration: Configuration) -> float:
        voxel_count = math.prod(self._largest_shape) / math.prod(configuration.downsampling)
        decoding = voxel_count * (2 * self._get_voxel_bytes(configuration) + DECODING_BYTES_PER_VOXEL)
        batch_voxels = configuration.batch_size * math.prod(configuration.patch_size)
        return decoding + batch_voxels * (self._case_bytes + AUGMENTING_BYTES_PER_VOXEL)

    def _validation_bytes(self, configuration: Configuration) -> float:
        """The peak of predicting the largest case."""
        voxels = math.prod(self._largest_shape)
        probabilities = voxels * FLOAT * min(self.classes, CLASSES_IN_A_TILE)
        held_throughout = (self._largest_scan + voxels) * self._image_bytes + probabilities
        largest_shape = get_downsampled_shape(self._largest_shape, configuration.downsampling)
        window = configuration.window_for(configuration.patch_size if configuration.regions else largest_shape)
        cost = self._cost(configuration, window)
        features = PREDICTION_FEATURE_MATRICES * cost.feature_floats
        logits = PREDICTION_FLOATS_PER_LOGIT * cost.loss_points * self.classes
        network = FLOAT * (max(features, logits) + INTERPOLATED_VOLUMES * math.prod(window))
        if configuration.refiner:
            tile = np.minimum(TILE_CELLS, np.divide(self._largest_shape, configuration.refiner.cell_shape)).astype(int)
            class_count = min(self.classes, CLASSES_IN_A_REFINER_TILE)
            network = max(network, self._refiner_bytes(configuration.refiner, tile.tolist(), class_count, False))
        if not self.cores:  # all else lies in the host's memory
            return network + math.prod(window) * self._image_bytes
        return held_throughout + max(network, self._largest_scan * RESTORING_BYTES_PER_VOXEL)

    def _seconds(self, configuration: Configuration, cost: Cost) -> float:
        sample_flops = (
            FLOPS_PER_PRODUCT * cost.products
            + FLOPS_PER_SAVED_FLOAT * cost.saved_floats
            + FLOPS_PER_LOGIT * cost.loss_points * self.classes
            + FLOPS_PER_LOADED_VOXEL * math.prod(configuration.patch_size)
        )
        speed = CORE_FLOPS * self.cores if self.cores else GPU_FLOPS
        return configuration.batch_size * sample_flops / speed + STEP_OVERHEAD_SECONDS
