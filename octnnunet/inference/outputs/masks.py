"""All that is written for one scan."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from octnnunet.data.labels import label_image
from octnnunet.imaging.contents import content_digest
from octnnunet.imaging.dicom.reading import phase_percentages
from octnnunet.imaging.files import stamp
from octnnunet.imaging.formats import read_image
from octnnunet.imaging.geometry import Geometry, Placement
from octnnunet.imaging.scans import Scan, scans_in
from octnnunet.inference.outputs.companions import Companions
from octnnunet.inference.outputs.mask_files import check_frames, staged_mask
from octnnunet.inference.outputs.pictures import draw_picture, write_picture
from octnnunet.inference.outputs.planes import Plane, cut_planes
from octnnunet.inference.outputs.receipts import Receipt, read_receipt, write_receipt
from octnnunet.inference.outputs.verdicts import rank_of
from octnnunet.inference.outputs.volumes import measure_volumes
from octnnunet.inference.quality import Assessment
from octnnunet.inference.segmenting.predictor import Predictor
from octnnunet.runtime.digests import digest, file_digest


class LoadedScan(NamedTuple):
    """A 3D or 4D scan that waits for the network, with the mask that it is to become."""

    mask: Path
    job: str
    grid: Geometry
    frames: Iterator[Scan]
    bytes: int
    """The memory that its voxels take."""


class _Frame(NamedTuple):
    classes: np.ndarray
    place: Placement
    assessments: list[Assessment]


@dataclass
class Segmented:
    """A mask that waits to be written. Of its scan it keeps only three planes, those of its worst frame."""

    mask: Path
    job: str
    grid: Geometry
    companions: Companions
    frames: list[_Frame] = field(default_factory=list)
    planes: list[Plane] = field(default_factory=list)
    shown_frame: int = 0


def _frame_count(grid: Geometry) -> int:
    return grid.size[3] if len(grid.size) > 3 else 1


@dataclass(frozen=True)
class MaskWriter:
    """Segments scans with one model, and writes their masks with the files that go with them.

    `read`, `segment` and `write` follow each other for one scan, and may run side by side for different scans.

    Attributes:
        predictor: The model.
        meshes: Whether to write each structure's surface.
        probabilities: Whether to write the class probabilities.
        overwrite: Whether a user's files may be replaced.
    """

    predictor: Predictor
    meshes: bool = False
    probabilities: bool = False
    overwrite: bool = False

    def _job(self, paths: Sequence[Path]) -> str:
        return digest(self.predictor.identity, self.meshes, self.probabilities, content_digest(paths))

    def _released_job(self, paths: Sequence[Path]) -> str:
        """The job as release 0.3 recorded it. It matches only while the scan's and the model's files are untouched."""
        return digest(digest(self.predictor.released_identity, self.meshes, self.probabilities), stamp(paths))

    def has_written(self, paths: Sequence[Path], mask: Path) -> bool:
        """Tell whether the mask is what we would make of this scan, and nobody has changed it since."""
        receipt = read_receipt(mask)
        if receipt is None or not receipt.describes(mask):
            return False
        return receipt.job == (self._released_job(paths) if receipt.format_version == 1 else self._job(paths))

    def read(self, paths: Sequence[Path], mask: Path) -> LoadedScan:
        """Read a 3D or 4D scan.

        Args:
            paths: Its file or DICOM folder for each channel.
            mask: The file to write. The others lie beside it, and are named after it.

        Raises:
            InputError: If the scan is bad, or the mask's format cannot hold it.
        """
        job = self._job(paths)  # first, so that a change during the reading is noticed next time
        images = [read_image(path, cine=True) for path in paths]
        grid = Geometry.of(images[0])
        check_frames(mask, paths[0], _frame_count(grid))
        size = sum(image.GetNumberOfPixels() for image in images) * np.float32().nbytes
        return LoadedScan(mask, job, grid, scans_in(images, paths), size)

    def segment(self, loaded: LoadedScan) -> Segmented:
        """Segment and assess each frame. Probabilities are too large to keep, so they are saved at once.

        Raises:
            InputError: If the scan does not suit the model, or one of the mask's other files would replace a user's.
        """
        description = self.predictor.description
        structures = {structure.name: structure for structure in description.structures}
        companions = Companions(loaded.mask, _frame_count(loaded.grid), description)
        companions.check(meshes=self.meshes, probabilities=self.probabilities, overwrite=self.overwrite)
        result = Segmented(loaded.mask, loaded.job, loaded.grid, companions)
        worst_rank = None
        for index, scan in enumerate(loaded.frames):
            with companions.writing_probabilities(index) if self.probabilities else nullcontext() as probabilities:
                classes, assessments = self.predictor.classify_and_assess(scan, probabilities)
            result.frames.append(_Frame(classes, Placement(scan.path, scan.original, scan.oriented), assessments))
            ranked = sorted(assessments, key=rank_of)
            if worst_rank is None or rank_of(ranked[0]) < worst_rank:
                worst_rank = rank_of(ranked[0])
                result.planes = cut_planes(scan, classes, [structures[each.structure] for each in ranked])
                result.shown_frame = index
        return result

    def write(self, segmented: Segmented) -> None:
        """Write a scan's results. The mask comes last, so if it exists, all the rest does."""
        description = self.predictor.description
        mask, companions, frames = segmented.mask, segmented.companions, segmented.frames
        volumes = [measure_volumes(frame.classes, frame.place.oriented, description) for frame in frames]
        if self.meshes:
            for index, frame in enumerate(frames):
                companions.write_meshes(index, frame.classes, frame.place.oriented)
        percentages = phase_percentages(segmented.grid)
        companions.write_curve(volumes, percentages)
        shown_frame = segmented.shown_frame if len(frames) > 1 else None
        picture = draw_picture(segmented.planes, description.structures, shown_frame)

        images = [label_image(frame.classes, frame.place, description.label_values) for frame in frames]
        with staged_mask(mask, segmented.grid.join(images), description, frames[0].place.path) as staged:
            companions.remove_earlier()
            receipt = Receipt(
                job=segmented.job,
                mask=file_digest(staged),
                volumes=volumes,
                model=self.predictor.name,
                labels=description.labels,
                assessments=[frame.assessments for frame in frames],
                rr_percentages=percentages,
            )
            write_picture(mask.parent, receipt.picture_key(receipt.mask), picture)
            write_receipt(mask, receipt)
