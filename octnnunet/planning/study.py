"""Plan the fixed models of a study, and the coarse one that finds their crop."""

from collections.abc import Iterable
from dataclasses import replace
from typing import override

from octnnunet.data.dataset import Dataset
from octnnunet.data.splits import FOLDS
from octnnunet.errors import InputError
from octnnunet.nn import Architecture
from octnnunet.planning.options import Options
from octnnunet.planning.planner import Planner
from octnnunet.planning.search import USEFUL_FVD, Size
from octnnunet.schema.configuration import Configuration, Crop
from octnnunet.schema.fingerprint import Fingerprint
from octnnunet.schema.plan import Plan
from octnnunet.schema.preprocessing import Preprocessing, Sampling
from octnnunet.schema.recipe import Recipe

LOCATOR = "locator"
LOCATOR_SPACING = 5  # mm
EVERY_INTENSITY = (-1e9, 1e9)


class StudyPlanner(Planner):
    """Plans the models that a study's preset lists, on isotropic voxels with unclipped intensities."""

    def __init__(self, dataset: Dataset, fingerprint: Fingerprint, options: Options) -> None:
        if not (options.study and options.size and options.centre_on):
            raise InputError("This planner needs a study's preset, such as gupta2021.")
        self.study = options.study
        self.side = options.size
        self.crop = Crop(label=dataset.description.find(options.centre_on).name, locator=LOCATOR)
        self.spacing = self.study.field_of_view_mm / self.side
        preprocessing = Preprocessing(
            sampling=Sampling(spacing=(self.spacing, self.spacing, self.spacing)),
            normalisation=[
                channel.model_copy(update={"clip": None}) for channel in fingerprint.preprocessing.normalisation
            ],
        )
        fingerprint = fingerprint.model_copy(update={"preprocessing": preprocessing, "flat": False})
        super().__init__(dataset, fingerprint, options)

    @override
    def plan(self) -> Plan:
        configurations = {}
        for pair in self.study.pairs:
            suffix = f"{100 * pair.footprint:g}_fvd{pair.fvd}"
            configurations[f"octree_{suffix}"] = self._model("octree", pair.footprint, pair.fvd)
            configurations[f"downsampled_{suffix}"] = self._model("downsampled", pair.downsampled_side**3, pair.fvd)
        configurations[LOCATOR] = self._locator()
        configurations = {name: self._with_estimate(name, settings) for name, settings in configurations.items()}
        reasons = [
            f"Each model sees {self.side}³ voxels of {self.spacing:.3g} mm, centred on the {self.crop.label}. "
            f"In validation and prediction, '{LOCATOR}' finds it.",
            "Cells split on unclipped intensities, at the τ that fills the footprint in each scan.",
            f"All folds of all models take about {self._hours(configurations.values()):,.1f} hours on {self.device}.",
        ]
        if self.options.description:
            reasons.insert(0, self.options.description)
        window = [EVERY_INTENSITY] * self.fingerprint.channels
        return self._assemble(configurations, next(iter(configurations)), reasons, window)

    def _model(self, backbone: str, footprint: float, fvd: int) -> Configuration:
        return Configuration(
            backbone=backbone,
            footprint=footprint,
            architecture=Architecture(fvd=fvd, levels=self.study.levels, normalised=self.study.normalised),
            crop=self.crop,
            patch_size=(self.side, self.side, self.side),
            batch_size=self.options.batch_size or 1,
            recipe=self.study.recipe.model_copy(update=self.options.recipe_changes()),
        )

    def _locator(self) -> Configuration:
        """With the largest patch that fits, or else the smallest."""
        footprint = min(self.spacing / LOCATOR_SPACING, 1.0) ** 3
        for patch in self.search.patches():
            locator = self.search.configure("downsampled", footprint, Size(USEFUL_FVD, patch, batch_size=1))
            if self.search.fits(locator):
                break
        recipe = Recipe(  # spelt out, so that a study which an earlier release began can be finished
            epochs=self.options.locator_epochs or 1,
            optimiser="muon",
            learning_rate=0.02,
            weight_decay=0.03,
            class_prior=False,
            revival=0,
        )
        architecture = replace(locator.architecture, light_decoder=False)
        return locator.model_copy(update={"recipe": recipe, "architecture": architecture})

    def _with_estimate(self, name: str, configuration: Configuration) -> Configuration:
        if not self.search.fits(configuration):
            raise InputError(
                f"The study's {name} needs about {self.search.needed_gb(configuration) + 0.05:.1f} GB of memory, and "
                f"the budget is {self.budget:g}. Scale the study down, as the preset gupta2021_small does."
            )
        return configuration.model_copy(update={"estimate": self.costs.estimate(configuration)})

    def _hours(self, configurations: Iterable[Configuration]) -> float:
        """The time to train every fold of each."""
        training_cases = len(self.dataset.cases) * (1 - 1 / FOLDS)
        seconds = 0.0
        for configuration in configurations:
            recipe = configuration.recipe
            steps = recipe.epochs * recipe.epoch_steps(training_cases, configuration.batch_size)
            seconds += FOLDS * steps * self.costs.estimate(configuration).step_seconds
        return seconds / 3600
