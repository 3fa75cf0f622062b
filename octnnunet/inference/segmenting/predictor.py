"""A model that is loaded once, and segments images in memory."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
lazy from nibabel import Nifti1Image

from octnnunet import __version__
from octnnunet.data.folders import PLANS, TRAINER, Folders
from octnnunet.data.labels import label_image
from octnnunet.errors import InputError
from octnnunet.imaging.geometry import Geometry
from octnnunet.imaging.scans import Scan, scans_in
from octnnunet.inference.models.checkpoint import FINAL
from octnnunet.inference.models.ensemble import Folds, load_ensemble, trained_folder
from octnnunet.inference.models.islands import drop_islands
from octnnunet.inference.models.model import Model
from octnnunet.inference.quality.assessment import Assessment, assess
from octnnunet.inference.quality.evidence import gather_evidence, is_noise
from octnnunet.inference.segmenting.given_images import Given, as_channels, load_channel, mask_like
from octnnunet.inference.segmenting.voting import Segmentation, segment_scan
from octnnunet.runtime.devices import choose_device
from octnnunet.runtime.digests import digest
from octnnunet.schema.run import Run
from octnnunet.transform.modality import check_modality
from octnnunet.transform.size import check_size

log = logging.getLogger(__name__)
ORIENTATIONS = {
    "".join(letters) for axes in itertools.permutations(["SI", "PA", "LR"]) for letters in itertools.product(*axes)
}


def _as_image(voxels: np.ndarray, spacing: Sequence[float], orientation: str) -> sitk.Image:
    """ITK lists the axes in the opposite order to numpy."""
    image = sitk.GetImageFromArray(np.asarray(voxels, np.float32))
    image.SetSpacing([float(mm) for mm in spacing][::-1])
    image.SetDirection(sitk.DICOMOrientImageFilter.GetDirectionCosinesFromOrientation(orientation[::-1]))
    return image


def _weights_digest(models: Sequence[Model]) -> str:
    """Digest the models' weights, in whichever order the models come."""
    digests = []
    for model in models:
        tensors = model.weights.state_dict().values()
        digests.append(digest(*(tensor.numpy(force=True) for tensor in tensors)))
    return digest(sorted(digests))


class Predictor:
    """A trained model, ready to segment images.

    Example:
        `mask = Predictor("heart.octnnunet").segment("scan.nii.gz")`

    Args:
        model: "cardiac_ct", which is built in; an exported file; a checkpoint; or a configuration's results folder.
        folds: Folds that all vote. By default the finished ones vote in turn, until more would add nothing.
        checkpoint: The name of the checkpoint in each fold's folder.
        footprint: An octree's leaves ÷ voxels. By default, as in training.
        keep_islands: Whether to keep every piece of a structure that is always one piece.
        device: "cpu", "cuda" or "mps". By default, a CUDA GPU if there is one.

    Attributes:
        plan: The plan that the model was trained by.
        description: Its dataset's channels and labels.
        is_calibrated: Whether its assessments have an expected Dice.
        name: Its configuration and dataset, with a digest of its weights. An export has the name of its folds.
        identity: A digest that differs between predictors which may give different masks.
        released_identity: The `identity` that release 0.3 gave it, which masks of that release record.
    """

    def __init__(
        self,
        model: str | Path,
        *,
        folds: Folds = None,
        checkpoint: str = FINAL,
        footprint: float | None = None,
        keep_islands: bool = False,
        device: str | None = None,
    ) -> None:
        ensemble = load_ensemble(Path(model), choose_device(device), folds, checkpoint)
        self._models = ensemble.models
        self._every_fold = bool(folds) and len(self._models) > 2  # the first two always vote
        self._whole_labels = [] if keep_islands else ensemble.whole_labels
        self.plan = self._models[0].plan
        self.description = self.plan.description
        values = self.description.label_values
        self._whole_classes = [index for index, value in enumerate(values) if value in self._whole_labels]
        self._calibration = ensemble.calibration
        self.is_calibrated = ensemble.calibration.weights is not None
        configuration = next(iter(ensemble.runs.values())).configuration
        self.name = f"{configuration} of {self.plan.dataset} ({_weights_digest(self._models)[:8]})"
        settings = [model.plan.model_dump_json() for model in self._models]
        self.identity = digest(__version__, self.name, settings, self._whole_labels, footprint, self._every_fold)
        self.released_identity = digest("0.3.0", ensemble.stamp, list(ensemble.runs), self._whole_labels, footprint)
        if footprint is not None:
            for run, fold in zip(ensemble.runs.values(), self._models, strict=True):
                if run.short_run and run.short_run.changes.get("backbone") == "downsampled":
                    log.warning("So short a run has trained no octree, and the footprint changes nothing.")
                else:
                    fold.network.set_footprint(footprint)
        self._announce(configuration, ensemble.runs)

    def _announce(self, configuration: str, runs: Mapping[str, Run]) -> None:
        log.info("Predicting with %s of %s, fold %s", configuration, self.plan.dataset, ", ".join(runs))
        if self._calibration.scope:
            log.warning("%s", self._calibration.scope.notice)
        elif self.description.synthetic:
            log.info("This model was trained on synthetic data.")
        for labeller in dict.fromkeys(name for run in runs.values() for name in run.model_labelled):
            log.info("This model was trained on cases that were model-labelled, by %s.", labeller)
        if self._whole_labels:
            names = [self.description.foreground.get(value, f"label {value}") for value in self._whole_labels]
            log.info("Keeping only the largest piece of %s; --keep_islands keeps all.", ", ".join(names))

    @classmethod
    def trained(
        cls,
        dataset: str | int,
        configuration: str | None = None,
        *,
        trainer: str = TRAINER,
        plans: str = PLANS,
        folders: Folders | None = None,
        **options: Any,
    ) -> Self:
        """Load a dataset's configuration from `nnUNet_results`: by default, the one with the highest validation Dice.

        The `options` are those of `Predictor`.
        """
        return cls(trained_folder(dataset, configuration, trainer, plans, folders, options.get("folds")), **options)

    def _segment_scan(self, scan: Scan, probabilities: Path | None) -> Segmentation:
        check_size(scan, self.plan)
        check_modality(scan, self.plan)
        segmentation = segment_scan(self._models, scan, probabilities, every_fold=self._every_fold)
        drop_islands(segmentation.classes, self._whole_classes)
        return segmentation

    def classify(self, scan: Scan, probabilities: Path | None = None) -> np.ndarray:
        """The class of each voxel of a scan, as (D, H, W). The probabilities are saved if a file is given for them."""
        return self._segment_scan(scan, probabilities).classes

    def classify_and_assess(self, scan: Scan, probabilities: Path | None = None) -> tuple[np.ndarray, list[Assessment]]:
        """What `classify` returns, and an assessment of each structure in the order of `description.structures`."""
        classes, votes = self._segment_scan(scan, probabilities)
        evidence = gather_evidence(votes, scan, self._models[0], self._whole_classes)
        return classes, assess(evidence, self._calibration, is_noise(scan))

    def _scans(self, given: Sequence[Given]) -> tuple[Iterator[Scan], Geometry]:
        """The frames of a scan's channels, and their grid."""
        channels = list(self.description.channel_names.values())
        if len(given) != len(channels):
            raise InputError(
                f"Expected a path, or a nibabel or SimpleITK image for each channel: {', '.join(channels)}."
            )
        images, names = zip(*map(load_channel, given, channels, strict=True), strict=True)
        return scans_in(images, names), Geometry.of(images[0])

    def segment(self, image: Given | Sequence[Given]) -> sitk.Image | Nifti1Image:
        """Segment a 3D or 4D scan.

        Args:
            image: The path of a file or a DICOM folder, or an image of SimpleITK or nibabel. For several channels, a
                list with one for each.

        Returns:
            The label values on the scan's grid: a nibabel image for a nibabel image, and else a SimpleITK image.
        """
        given = as_channels(image)
        scans, grid = self._scans(given)
        masks = [label_image(self.classify(scan), scan, self.description.label_values) for scan in scans]
        return mask_like(given[0], grid.join(masks))

    def segment_and_assess(self, image: Given | Sequence[Given]) -> tuple[sitk.Image | Nifti1Image, list[Assessment]]:
        """What `segment` returns, and an assessment of each structure. For a 4D scan, that of its worst frame."""
        given = as_channels(image)
        scans, grid = self._scans(given)
        masks = []
        by_frame = []
        for scan in scans:
            classes, assessments = self.classify_and_assess(scan)
            masks.append(label_image(classes, scan, self.description.label_values))
            by_frame.append(assessments)
        worst = [max(frames, key=attrgetter("needs_look", "doubt")) for frames in zip(*by_frame, strict=True)]
        return mask_like(given[0], grid.join(masks)), worst

    def segment_array(self, array: ArrayLike, spacing: Sequence[float], orientation: str = "SPL") -> np.ndarray:
        """Segment an array.

        Args:
            array: The scan in its own units, as (D, H, W) or (C, D, H, W).
            spacing: In millimetres along D, H and W.
            orientation: Where each of those axes runs. "SPL" is towards superior, posterior and left, as for an axial
                scan from SimpleITK. One from nibabel or MONAI is usually "RAS".

        Returns:
            The label values, as (D, H, W).
        """
        voxels = np.asarray(array)
        if voxels.ndim not in (3, 4) or voxels.dtype.kind not in "iuf" or not voxels.size:
            raise InputError(
                f"Expected real numbers of shape (D, H, W) or (C, D, H, W), got {voxels.dtype} {voxels.shape}."
            )
        if len(spacing) != 3 or not all(0 < mm < np.inf for mm in spacing) or orientation not in ORIENTATIONS:
            raise InputError(
                f"Expected three spacings above 0 and letters such as SPL, got {spacing} and '{orientation}'."
            )
        channels = voxels.reshape(-1, *voxels.shape[-3:])
        mask = self.segment([_as_image(channel, spacing, orientation) for channel in channels])
        return sitk.GetArrayFromImage(mask)
