"""One plug-in of each kind. `pyproject.toml` gives them their names."""

from collections.abc import Sequence

import torch
from torch import Tensor

from octnnunet.inference.backbones import Cost, OctreeBackbone, run_unet, unet_cost
from octnnunet.nn import UNet
from octnnunet.octree import OctreeGrid, SplitScore, VoxelPriority
from octnnunet.octree.cells import Array
from octnnunet.planning.planner import Planner
from octnnunet.schema.configuration import Configuration
from octnnunet.schema.fingerprint import Fingerprint
from octnnunet.schema.plan import Plan
from octnnunet.training import Trainer


class SGDTrainer(Trainer):
    """Trains with nnU-Net's kind of optimiser."""

    def make_optimisers(self, parameters: list[torch.nn.Parameter]) -> list[torch.optim.Optimizer]:
        """The trainer sets the learning rate at each step."""
        return [torch.optim.SGD(parameters, momentum=0.9, nesterov=True)]


class TwinBackbone(OctreeBackbone):
    """Two U-Nets that share one scout and its tree. Their logits are averaged."""

    def __init__(self, plan: Plan, configuration: Configuration) -> None:
        super().__init__(plan, configuration)
        self.twin = UNet(self.channels, self.classes, configuration.architecture)

    def segment_leaves(self, volumes: Array, grid: OctreeGrid) -> Tensor:
        """The mean logits, as (classes, leaves)."""
        return (run_unet(self.unet, volumes, grid) + run_unet(self.twin, volumes, grid)) / 2

    @classmethod
    def cost(cls, configuration: Configuration, shape: Sequence[int], fingerprint: Fingerprint) -> Cost:
        """An octree backbone's, plus a second U-Net on the same rows."""
        rows = cls.rows(configuration, shape, fingerprint)
        twin = unet_cost(configuration.architecture, rows, fingerprint.channels)
        return super().cost(configuration, shape, fingerprint).with_network(twin)


def brightness(plan: Plan) -> SplitScore:
    """Spends the leaves where the first channel is brightest."""

    def score(volume: Array, flat: bool) -> Sequence[Array]:
        return VoxelPriority(volume[0])(volume, flat)

    return score


class ExamplePlanner(Planner):
    """Adds the configuration `bright`, whose refiner looks harder where the score above is high."""

    def plan(self) -> Plan:
        """The default plan, with that configuration."""
        plan = super().plan()
        changes = {"split_score": "brightness", "tau": None}
        plan.configurations["bright"] = plan.configuration("octree").model_copy(update=changes)
        return plan
