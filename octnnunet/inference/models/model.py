"""A backbone with the plan that it was trained by, applied to whole scans."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from octnnunet.imaging.boxes import Box
from octnnunet.imaging.resampling import resized_argmax
from octnnunet.inference.backbones import build_backbone
from octnnunet.inference.models.answers import drop_repeats, drop_unsupported, join_answers
from octnnunet.inference.models.islands import centre_of
from octnnunet.inference.models.regions import join_overlapping, located_regions, segmented_box, without_padding
from octnnunet.inference.models.upsampling import Upsampler
from octnnunet.inference.models.windows import fill_answer
from octnnunet.schema.configuration import NATIVE, Configuration
from octnnunet.schema.plan import Plan
from octnnunet.transform.coarsening import coarsen_volume, downsample_volume
from octnnunet.transform.probabilities import ClassMap, Probabilities, negligible_among
from octnnunet.transform.scans import padding_values

log = logging.getLogger(__name__)
HELD_SHARE = 0.8  # of a located region; the rest may be the overhang of the locator's wide voxels
COARSE_PRECISION = 16  # A coarse copy keeps probabilities this much smaller, since their logarithms are interpolated.


class Search(NamedTuple):
    """Where a model has looked in a scan."""

    content: Box
    """The scan without its padding. The other two count their voxels from this box's first."""
    boxes: list[Box]
    """What the U-Net was shown in the end, in the voxels of its own grid."""
    located: np.ndarray | None
    """The locator's (classes, d, h, w) probabilities, if the model has regions. Its voxels are `coarsening` wide."""


class NetworkInput(NamedTuple):
    """A preprocessed scan, and the part of it that a model's U-Net gets."""

    volume: np.ndarray
    """The scan on the plan's grid, (C, D, H, W)."""
    content: Box
    """The scan without its padding."""
    downsampled: np.ndarray
    """That part on the U-Net's grid."""


class Finding(NamedTuple):
    """What one fold makes of a scan."""

    probabilities: Probabilities
    search: Search


class Model:
    """One configuration of a plan, with fresh weights.

    `segment` has three stages, which an ensemble calls separately: `prepare_input`, `segment_downsampled` and
    `restore_resolution`.

    Attributes:
        plan: The plan.
        network: The backbone.
        locator: The model that finds the configuration's crop or regions, if it has either.
        weights: All of these networks, under the names that a checkpoint gives them.
    """

    def __init__(self, plan: Plan, configuration: Configuration, device: torch.device) -> None:
        self.plan = plan
        configuration = configuration.to_network_grid()
        self.network = build_backbone(plan, configuration).to(device)
        self.weights = nn.ModuleDict({"network": self.network})
        self.locator: Model | None = None
        if configuration.crop:
            self.locator = Model(plan, plan.configuration(configuration.crop.locator), device)
        if configuration.regions:
            self.locator = Model(plan, configuration.regions.locator, device)
        if self.locator:
            self.weights["locator"] = self.locator.network

    @property
    def configuration(self) -> Configuration:
        """The settings that the network runs with. The patch and the regions are in voxels of the U-Net's grid."""
        return self.network.configuration

    @property
    def spacing(self) -> np.ndarray:
        """The millimetres between the U-Net's voxels."""
        configuration = self.configuration
        return np.prod(
            [self.plan.preprocessing.sampling.spacing, configuration.downsampling, configuration.coarsening], 0
        )

    @property
    def device(self) -> torch.device:
        """Where the weights lie."""
        return next(self.network.parameters()).device

    @property
    def trees_on_device(self) -> bool:
        """Whether patches and their trees are made on the device, as tensors, or on the host, as numpy arrays."""
        return self.device.type == "cuda"

    def crop_centre(self, volume: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """The voxel position at which to centre the configuration's crop.

        Args:
            volume: A preprocessed scan, (C, D, H, W).
            labels: Its classes, if it is a training case. Without them the locator finds the structure.
        """
        crop = self.configuration.crop
        assert crop and self.locator
        shape = volume.shape[1:]
        if labels is None:
            labels = resized_argmax(self.locator.probabilities(volume), shape)
        centre = centre_of(self.plan.description.find(crop.label).mask(labels))
        if centre is None:
            log.warning("No %s was found in a scan, so its crop is centred on the scan's middle.", crop.label)
            return (np.array(shape) - 1) / 2
        return centre

    def box_for(self, region: Box) -> Box:
        """What the network is shown of a region: a patch about its middle, or more where the region needs it."""
        regions = self.configuration.regions
        assert regions
        # The patch has the whole margin for a usual region. Half of it will do for a large one.
        return region.at_least(np.maximum(self.configuration.patch_size, region.size + regions.margin))

    def probabilities(self, volume: np.ndarray) -> Tensor:
        """The (classes, D, H, W) probabilities of a preprocessed (C, D, H, W) scan, as `Backbone` gives them."""
        return torch.from_numpy(self.segment(volume, exact=True).probabilities.dense())

    def segment(self, volume: np.ndarray, *, exact: bool = False) -> Finding:
        """Segment a preprocessed (C, D, H, W) scan.

        Args:
            volume: The scan.
            exact: Whether to keep even the smallest probabilities, which takes memory for every class and voxel.
        """
        source = self.prepare_input(volume)
        finding = self.segment_downsampled(source, exact=exact)
        return Finding(self.restore_resolution(finding, source, exact=exact), finding.search)

    def prepare_input(self, volume: np.ndarray) -> NetworkInput:
        """Remove the padding of a preprocessed (C, D, H, W) scan, and bring the rest to the U-Net's grid."""
        content = without_padding(volume) if self.plan.trim_padding else Box.whole(volume.shape[1:])
        cropped = volume[:, *content.slices(volume.shape[1:])]
        return NetworkInput(volume, content, downsample_volume(cropped, self.configuration.downsampling))

    @torch.no_grad()
    def restore_resolution(self, finding: Finding, source: NetworkInput, *, exact: bool = False) -> Probabilities:
        """Bring probabilities from the U-Net's grid to that of `source.volume`, and apply the refiner if there is one.

        `finding` may be changed. `exact` is as for `segment`.
        """
        probabilities = finding.probabilities
        shape = source.volume.shape[1:]
        if self._needs_upsampler:
            searched_voxels = sum(box.voxels for box in finding.search.boxes)
            cropped = source.volume[:, *source.content.slices(shape)]
            negligible = 0 if exact else negligible_among(self.network.classes)
            device = self.device if self.trees_on_device else None
            upsampler = Upsampler(self.network, probabilities, cropped, searched_voxels, negligible, device)
            probabilities = upsampler.compute_probabilities()
        probabilities.place(source.content.start, Box.whole(shape))
        return probabilities

    @property
    def _needs_upsampler(self) -> bool:
        return self.configuration.downsampling != NATIVE or self.configuration.refiner is not None

    @torch.no_grad()
    def segment_downsampled(
        self, source: NetworkInput, *, exact: bool = False, known: Sequence[Box] = (), settled: Search | None = None
    ) -> Finding:
        """Run the locator and the U-Net. The probabilities are on the grid of `source.downsampled`.

        Args:
            source: The result of `prepare_input`.
            exact: As for `segment`.
            known: Another fold's final boxes. One that holds a region of this fold's is taken without correction.
            settled: Another fold's search. If the model has regions, it takes the place of this fold's own.
        """
        whole = Box.whole(source.downsampled.shape[1:])
        negligible = 0 if exact else negligible_among(self.network.classes)
        view = _View(self, source.downsampled, negligible / COARSE_PRECISION if self._needs_upsampler else negligible)
        regions = self.configuration.regions
        if regions and settled:
            located = settled.located
            answers = {box: view.answer(box) for box in settled.boxes}
        elif regions:
            located = self._locate(view.volume)
            answers = self._follow_regions(view, located, known)
        else:
            located = None
            box = self._only_box(view.volume)
            answers = {box: view.answer(box)}
        found = list(answers.values()) or [Probabilities(whole, self.network.classes)]
        if regions and located is not None and len(found) > 1:
            drop_repeats(found, located, regions)
            drop_unsupported(found, located, regions)
        return Finding(join_answers(found, whole), Search(source.content, list(answers), located))

    def _only_box(self, volume: np.ndarray) -> Box:
        patch = np.array(self.configuration.patch_size)
        if self.configuration.crop:
            start = np.round(self.crop_centre(volume) - (patch - 1) / 2).astype(int)
            return Box(start, start + patch)
        # A small scan is padded: normalisation layers expect as much empty space as training gave them.
        return Box.whole(volume.shape[1:]).at_least(patch)

    def _locate(self, volume: np.ndarray) -> np.ndarray:
        assert self.locator
        return self.locator.probabilities(coarsen_volume(volume, self.locator.configuration.coarsening)).numpy()

    def _needs_windows(self, box: Box) -> bool:
        return self.configuration.window_for(box.size.tolist()) != box.size.tolist()

    def _follow_regions(self, view: _View, located: np.ndarray, known: Sequence[Box]) -> dict[Box, Probabilities]:
        regions = self.configuration.regions
        assert regions
        answers: dict[Box, Probabilities] = {}
        whole = Box.whole(view.volume.shape[1:])
        inside = [region.within(whole) for region in located_regions(located, regions)]
        # Regions that are far larger than the patch would run much the same windows twice where they overlap.
        for region in join_overlapping(inside, lambda region: self._needs_windows(self.box_for(region))):
            is_seen = any(box.holds(region) for box in answers)
            if is_seen:
                continue
            holding = next((box for box in known if region.within(box).voxels >= HELD_SHARE * region.voxels), None)
            if holding is None:
                box, answer = self._follow_region(view, region)
                answers[box] = answer
            elif holding not in answers:
                answers[holding] = view.answer(holding)
        return answers

    def _follow_region(self, view: _View, region: Box) -> tuple[Box, Probabilities]:
        """Segment a region, and again about what was found there.

        That follows a structure which goes on beyond the first box. It also makes the mask depend on the anatomy
        alone, not on the locator's error, which changes with the field of view.
        """
        regions = self.configuration.regions
        assert regions
        box = self.box_for(region)
        answer = view.answer(box)
        for _ in range(regions.corrections):
            found = segmented_box(answer, regions)
            if found is None:
                break
            reach = found.grown(1).within(Box.whole(view.volume.shape[1:]))
            if self._needs_windows(box) and box.holds(reach):
                break  # what each window sees hardly depends on the box, so all of them again would gain nothing
            better = self.box_for(found)
            if np.abs([better.start - box.start, better.end - box.end]).max() <= 1:
                break
            box = better
            answer = view.answer(box)
        return box, answer


@dataclass(frozen=True)
class _View:
    """Shows a model's network boxes of one (C, D, H, W) scan."""

    model: Model
    volume: np.ndarray
    negligible: float

    def answer(self, box: Box) -> Probabilities:
        """For a box that may reach beyond the scan."""
        answer = Probabilities(box.within(Box.whole(self.volume.shape[1:])), self.model.network.classes)
        fill_answer(answer, box, self._look, self.model.configuration, self.negligible)
        return answer

    @cached_property
    def _padding(self) -> np.ndarray:
        return padding_values(self.volume)

    def _look(self, window: Box) -> Iterable[ClassMap]:
        part = self.volume[:, *window.slices(self.volume.shape[1:])]
        is_whole = part[0].size == window.voxels
        batch = (np.ascontiguousarray(part) if is_whole else window.cut(self.volume, self._padding))[None]
        model = self.model
        volumes = torch.from_numpy(batch).to(model.device) if model.trees_on_device else batch
        return model.network.class_maps(volumes, self.negligible)
