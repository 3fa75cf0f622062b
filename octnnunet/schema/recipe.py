"""How a plan has a network trained."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from octnnunet.schema.preprocessing import Axis
from octnnunet.textfiles.documents import Document

STEPS_PER_EPOCH = 50
LEARNT_TILT = 25  # degrees: as far as training rotates a scan
MAX_RATE_BOOST = 3  # In new plans.
RISING_PASSES = (6, 20)  # over the training cases: when warping starts to become more frequent, and when it stops

Probability = Annotated[float, Field(ge=0, le=1)]
# Left out of the JSON while it is 0. Stored copies are found by that JSON, and released versions lack these keys.
OptionalProbability = Annotated[Probability, Field(exclude_if=lambda probability: probability == 0)]


class Augmentation(Document):
    """How training samples are varied. Each probability is for one sample.

    Attributes:
        rotation_degrees: The largest angle about each axis.
        rotation_probability: Of a rotation.
        scale: One factor for all axes is drawn log-uniformly, from its inverse up to it.
        scale_probability: Of a change of scale.
        late_probability: If above 0, the probabilities of rotation and of scale rise to this as training goes on.
        shift: The largest shift along each axis, as a share of the patch.
        intensity_probability: Of each of contrast, brightness and gamma. Noise and blur each have 0.7 of it.
        elastic_probability: Of an elastic deformation.
        low_resolution_probability: Of a simulated low resolution, down to half.
        cropping_probability: Of a simulated tighter field of view, which spares the structures.
        mirror_axes: Each of these axes is flipped in half of the samples.
        fixed_copies: If set, each case is augmented this many times before training, and the copies are stored as
            octrees.
    """

    rotation_degrees: NonNegativeFloat = LEARNT_TILT
    rotation_probability: Probability = 0.3
    scale: float = Field(default=1.25, ge=1)
    scale_probability: Probability = 0.3
    late_probability: OptionalProbability = 0
    shift: NonNegativeFloat = 0.06
    intensity_probability: Probability = 0.15
    elastic_probability: OptionalProbability = 0
    low_resolution_probability: OptionalProbability = 0
    cropping_probability: OptionalProbability = 0
    mirror_axes: list[Axis] = []
    fixed_copies: PositiveInt | None = None

    def after(self, passes: float) -> Self:
        """The settings once each case has been seen this many times.

        Warping slows learning at first, and pays only when the network begins to learn the cases by heart.
        """
        if not self.late_probability:
            return self
        first, last = RISING_PASSES
        late_share = min(max((passes - first) / (last - first), 0), 1)
        changes = {}
        for name in ("rotation_probability", "scale_probability"):
            early = getattr(self, name)
            if early:  # what the user has turned off stays off
                changes[name] = early + late_share * max(self.late_probability - early, 0)
        return self.model_copy(update=changes)


class Recipe(Document):
    """The length, the loss, the optimiser and the augmentation of a training.

    Attributes:
        epochs: The length, unless the run is given another.
        steps_per_epoch: None for as many samples as the fold has training cases, or fixed copies of them.
        optimiser: Either kind of Muon takes the convolution kernels, and AdamW the rest.
        loss: What is minimised.
        learning_rate: The one that the schedule scales.
        max_rate_boost: A new U-Net that gets few steps has its learning rate raised, by this factor at most.
        tenfold_drops: Shares of the run after which the learning rate drops tenfold. None for a warm-up and a linear
            fall.
        weight_decay: With Muon, only the kernels decay.
        augmentation: How samples are varied.
        class_prior: Whether a new network starts by predicting each class's share of the training patches.
        revival: The weight of a further cross-entropy on the classes that are found badly, whatever their size.
        drop_islands: Whether a label that is one piece in the training cases keeps only its largest when predicted.
    """

    epochs: PositiveInt
    steps_per_epoch: PositiveInt | None = STEPS_PER_EPOCH
    optimiser: Literal["whitened_muon", "muon", "adam"] = "whitened_muon"
    loss: Literal["dice_and_cross_entropy", "cross_entropy"] = "dice_and_cross_entropy"
    learning_rate: PositiveFloat = 0.005
    max_rate_boost: float = Field(default=1, ge=1)
    tenfold_drops: list[Probability] | None = None
    weight_decay: NonNegativeFloat = 0.1
    augmentation: Augmentation = Augmentation()
    class_prior: bool = True
    revival: NonNegativeFloat = 0.5
    drop_islands: bool = True

    def epoch_steps(self, cases: float, batch_size: int) -> int:
        """Count the steps of an epoch, for a fold with that many training cases."""
        if self.steps_per_epoch:
            return self.steps_per_epoch
        samples = cases * (self.augmentation.fixed_copies or 1)
        return math.ceil(samples / batch_size)
