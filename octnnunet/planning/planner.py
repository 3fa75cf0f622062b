"""Choose networks that fit the device, and recommend one."""

from collections.abc import Sequence

import numpy as np
import torch

from octnnunet.data.dataset import Dataset
from octnnunet.errors import InputError
from octnnunet.octree.cells import smallest_footprint
from octnnunet.planning.borders import border_footprints
from octnnunet.planning.costs import CostModel
from octnnunet.planning.curves import FOOTPRINTS
from octnnunet.planning.options import DEFAULT_CONFIGURATIONS, Options
from octnnunet.planning.reasons import preprocessing_reasons, size_reasons
from octnnunet.planning.regions import plan_locator, plan_regions
from octnnunet.planning.resolution import (
    CPU_TRAINING_MINUTES,
    Downsampling,
    choose_resolution,
    find_downsampling,
    list_downsamplings,
    plan_short_runs,
)
from octnnunet.planning.search import Size, SizeSearch
from octnnunet.runtime.memory import memory_gb
from octnnunet.schema.configuration import Configuration, Regions, downsampled_shape
from octnnunet.schema.fingerprint import Fingerprint
from octnnunet.schema.plan import Candidate, Plan
from octnnunet.schema.preprocessing import Window
from octnnunet.schema.recipe import LEARNT_TILT, MAX_RATE_BOOST, STEPS_PER_EPOCH, Augmentation, Recipe

BUDGET_SHARE = 0.85  # of the device's memory, unless the user gives a budget
CLEARLY_LARGER = 1.2  # than the ample footprint: only such others are listed
MAX_DOWNSAMPLED_FRACTION = 0.5  # Of the voxels. With more, `downsampled` would hardly differ from `dense`.
MIN_CPU_EPOCHS = 20
MAX_CPU_EPOCHS = 200
GPU_EPOCHS = 1000
LEAST_FOLD_GAIN = 0.001
CROPPING_PROBABILITY = 0.25
LATE_PROBABILITY = 0.85
IN_PLANE_ROTATION = 45  # degrees: stacks of thick slices are often planned along an organ, at any angle


class Planner:
    """Makes the plan for a dataset. A plug-in overrides `plan`.

    Each backbone says how it is configured at a size, and what that costs. `octree` and `downsampled` get the grid that
    suits their training time. Networks on whole octrees get the footprint that suits the borders and the memory.

    Attributes:
        dataset: The dataset.
        fingerprint: What it is like.
        options: What the user has fixed.
        device: The type of the device to plan for.
        budget: Its memory for training, in GB.
        costs: Gives the `estimate` for any configuration.
        search: Finds the `largest` configuration of any backbone that fits.
    """

    def __init__(self, dataset: Dataset, fingerprint: Fingerprint, options: Options) -> None:
        self.dataset = dataset
        self.options = options
        self.device = options.device_type()
        self.budget = options.memory_gb or round(BUDGET_SHARE * memory_gb(torch.device(self.device)), 1)
        region_plan = None if options.whole_scans or options.study else plan_regions(fingerprint)
        largest_patch = fingerprint.whole_scan
        regions = None
        if region_plan:
            largest_patch = region_plan.patch_size
            locator = plan_locator(fingerprint, self.device == "cpu")
            regions = Regions(
                locator=locator, margin=region_plan.margin, largest=region_plan.largest, most=region_plan.most
            )
            fingerprint = fingerprint.model_copy(update={"border_share": region_plan.border_share})
        self.fingerprint = fingerprint
        cores = torch.get_num_threads() if self.device == "cpu" else None
        self.costs = CostModel(fingerprint, len(dataset.description.label_values), self.budget, cores)
        self.search = SizeSearch(self.costs, self.budget, options, largest_patch, regions)
        self._for_border = border_footprints(fingerprint.border_share, fingerprint.flat)

    def plan(self) -> Plan:
        """The plan, or an `InputError` if nothing that was asked for fits."""
        trees = self._fitting_octrees()
        configurations = self._complete(self._offers(trees))
        missing = [name for name in self.options.configurations or () if name not in configurations]
        reasons = [
            *preprocessing_reasons(self.fingerprint, self.dataset.description, self.options),
            *size_reasons(configurations, self.search),
            *map(self._does_not_fit, missing),
        ]
        recommended = next(iter(configurations))
        candidates = [self._candidate(tree) for tree in trees]
        return self._assemble(configurations, recommended, reasons, self.fingerprint.curve.window, candidates)

    def _list_grids(self, backbone: str) -> list[Downsampling]:
        """List the grids that a backbone's U-Net may take. The list is empty if it stays on the plan's."""
        if backbone not in ("cascade", "downsampled"):
            return []
        requested = self.options.scout_footprint if backbone == "cascade" else self.options.footprint
        if requested:
            return [find_downsampling(self.search, requested)]
        return list_downsamplings(self.search, 1 if backbone == "cascade" else MAX_DOWNSAMPLED_FRACTION)

    def _footprints(self) -> list[float]:
        """Those to try, in rising order."""
        smallest = smallest_footprint(self.search.largest_patch, self.fingerprint.flat)
        requested = self.options.footprint
        if requested and requested < smallest:
            raise InputError(f"{self.dataset.name} needs a footprint of at least {smallest:.2g}, got {requested}.")
        if requested:
            return [requested]
        larger = [footprint for footprint in FOOTPRINTS if footprint > CLEARLY_LARGER * self._for_border.ample]
        usual = sorted({*self._for_border, *larger})
        return [footprint for footprint in usual if footprint >= smallest] or [1.0]

    def _fitting_octrees(self) -> list[Configuration]:
        """The largest octree that fits, for each footprint at which one does."""
        largest = [self.search.largest("octree", footprint) for footprint in self._footprints()]
        return [octree for octree in largest if octree]

    def _choose(self, octrees: list[Configuration]) -> Configuration:
        """The octree with the ample footprint, unless only a tighter one sees a whole scan."""
        whole_scan = self.search.largest_patch
        ample = [octree for octree in octrees if octree.footprint >= self._for_border.ample]
        tight = [octree for octree in octrees if octree.footprint < self._for_border.ample]
        tight_and_whole = [octree for octree in tight if octree.patch_size == whole_scan]
        if ample and (ample[0].patch_size == whole_scan or not tight_and_whole):
            return ample[0]
        return (tight_and_whole or tight)[-1]

    def _baseline(self, octree: Configuration) -> Configuration:
        """The downsampled U-Net with an octree's footprint and size."""
        return self.search.configure("downsampled", octree.footprint, Size.of(octree))

    def _offers(self, trees: list[Configuration]) -> dict[str, Configuration | None]:
        """The default configurations, and those of any other backbones asked for. None is one that does not fit."""
        footprint = self.options.footprint or self._for_border.ample
        tree = self._choose(trees) if trees else None
        offered = {
            "octree": choose_resolution("cascade", footprint, self._list_grids("cascade"), self.search),
            "octree_tau": tree and tree.model_copy(update={"scout": None}),
            "downsampled": choose_resolution("downsampled", 1, self._list_grids("downsampled"), self.search),
            "dense": self.search.largest("dense", 1),
        }
        for name in self.options.configurations or ():
            if name not in offered:
                offered[name] = self.search.largest(name, tree.footprint if tree else footprint)
        return offered

    def _complete(self, offered: dict[str, Configuration | None]) -> dict[str, Configuration]:
        """The configurations that were asked for and fit, with their recipe, estimate and short runs."""
        requested = self.options.configurations or DEFAULT_CONFIGURATIONS
        fitting = {name: configuration for name, configuration in offered.items() if configuration}
        if not fitting:
            size = self.search.smallest_size()._replace(downsampling=self._list_grids("cascade")[-1])
            smallest = self.search.configure("cascade", self._for_border.ample, size)
            raise InputError(
                f"No network for {self.dataset.name} fits in {self.budget:g} GB of memory. "
                f"The smallest needs a budget of about {self.search.needed_gb(smallest) + 0.05:.1f} GB."
            )
        if fitting.keys().isdisjoint(requested):
            raise InputError(self._does_not_fit(" or ".join(requested)))
        recipe = self._recipe(next(iter(fitting.values())))
        configurations = {}
        for name, configuration in fitting.items():
            if name in requested:
                changes = {
                    "recipe": recipe,
                    "estimate": self.costs.estimate(configuration),
                    "short_runs": plan_short_runs(configuration, self._list_grids(configuration.backbone), self.search),
                }
                configurations[name] = configuration.model_copy(update=changes)
        return configurations

    def _does_not_fit(self, name: str) -> str:
        return f"No {name} network for {self.dataset.name} fits in {self.budget:g} GB of memory."

    def _recipe(self, octree: Configuration) -> Recipe:
        """One for all configurations, so that they differ in the backbone alone."""
        epochs = GPU_EPOCHS
        if self.search.on_cpu:
            epoch_seconds = self.costs.estimate(octree).step_seconds * STEPS_PER_EPOCH
            epochs = int(np.clip(60 * CPU_TRAINING_MINUTES / epoch_seconds, MIN_CPU_EPOCHS, MAX_CPU_EPOCHS))
        augmentation = Augmentation(
            rotation_degrees=IN_PLANE_ROTATION if self.fingerprint.flat else LEARNT_TILT,
            late_probability=LATE_PROBABILITY,
            cropping_probability=CROPPING_PROBABILITY,
        )
        return Recipe(epochs=epochs, max_rate_boost=MAX_RATE_BOOST, augmentation=augmentation).model_copy(
            update=self.options.recipe_changes()
        )

    def _candidate(self, octree: Configuration) -> Candidate:
        point = self.fingerprint.curve.at(octree.footprint)
        return Candidate(
            footprint=octree.footprint,
            fvd=octree.architecture.fvd,
            tau=point.tau,
            restored_dice=round(point.restored_dice, 4),
            patch_size=octree.patch_size,
            batch_size=octree.batch_size,
            downsampled_size=downsampled_shape(octree.patch_size, octree.footprint, octree.flat),
            octree=self.costs.estimate(octree.model_copy(update={"scout": None})),
            downsampled=self.costs.estimate(self._baseline(octree)),
        )

    def _assemble(
        self,
        configurations: dict[str, Configuration],
        recommended: str,
        reasons: list[str],
        window: Window,
        candidates: Sequence[Candidate] = (),
    ) -> Plan:
        return Plan(
            dataset=self.dataset.name,
            description=self.dataset.description,
            device=self.device,
            memory_budget_gb=self.budget,
            recommended=recommended,
            reasons=reasons,
            preprocessing=self.fingerprint.preprocessing,
            window=window,
            configurations=configurations,
            intensities=self.fingerprint.intensities,
            trim_padding=not self.options.study,
            least_fold_gain=0 if self.options.study else LEAST_FOLD_GAIN,
            upright=not self.fingerprint.flat and self.fingerprint.tilt <= LEARNT_TILT,
            candidates=list(candidates),
        )
