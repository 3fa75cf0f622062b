"""One plug-in of each kind."""

import torch

from octnnunet.inference.backbones import OctreeBackbone, Opinion
from octnnunet.octree import SplitScore, VoxelPriority
from octnnunet.octree.cells import Array
from octnnunet.planning.plan import Plan
from octnnunet.planning.planner import Planner
from octnnunet.training import Trainer


class SGDTrainer(Trainer):
    def make_optimisers(self, parameters: list[torch.nn.Parameter]) -> list[torch.optim.Optimizer]:
        return [torch.optim.SGD(parameters, momentum=0.9, nesterov=True)]


class SharpenedBackbone(OctreeBackbone):
    """Doubles the logits."""

    def forward(self, volumes: Array) -> Opinion:
        grid, logits = super().forward(volumes)
        return Opinion(grid, [2 * each for each in logits])


def brightness(plan: Plan) -> SplitScore:
    """Spends the leaves where the first channel is brightest."""
    return lambda volume, flat: VoxelPriority(volume[0])(volume, flat)


class ExamplePlanner(Planner):
    """Adds a configuration that uses the two above."""

    def plan(self) -> Plan:
        plan, changes = super().plan(), {"backbone": "sharpened", "split_score": "brightness", "tau": None}
        plan.configurations["bright"] = plan.configuration("octree_tau").model_copy(update=changes)
        return plan
