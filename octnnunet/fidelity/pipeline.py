"""Measure the fidelity of a dataset or of one scan, and write the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from pydantic import Field

from octnnunet.data.dataset import Case, Dataset, load_dataset
from octnnunet.data.folders import Folders
from octnnunet.data.labels import describe_labels
from octnnunet.errors import InputError
from octnnunet.fidelity.measurements import measure_cases
from octnnunet.fidelity.report import write_report
from octnnunet.imaging.files import split_ending
from octnnunet.planning.curves import FOOTPRINTS
from octnnunet.reporting.manifest import REPORT, report_files
from octnnunet.runtime.output_folders import prepare_folder
from octnnunet.schema.configuration import Footprint
from octnnunet.textfiles.documents import Document, parse


class _Options(Document):
    footprints: list[Footprint] = Field(min_length=1, max_length=20)
    window: tuple[float, float] | None


@dataclass(frozen=True)
class Fidelity:
    """What `measure_fidelity` found, and where it wrote the report."""

    per_case: pd.DataFrame
    """A row for each footprint, method, case and label."""
    means: pd.DataFrame
    """A row for each footprint and method."""
    unit: str
    """Of τ and the RMSE."""
    verdict: list[str]
    report: Path


def _one_scan(image: Path, label: Path) -> Dataset:
    name = split_ending(image)[0].removesuffix("_0000")
    return Dataset(name, describe_labels([label], 1), {name: Case(name, (image,), label)})


def measure_fidelity(
    dataset: str | int | None = None,
    *,
    image: str | Path | None = None,
    label: str | Path | None = None,
    footprints: Sequence[float] = FOOTPRINTS,
    window: Sequence[float] | None = None,
    output: str | Path | None = None,
    overwrite: bool = False,
    folders: Folders | None = None,
) -> Fidelity:
    """Compress and restore a dataset's cases, or one scan, and write a report on what is left of them.

    Args:
        dataset: Its name or number.
        image: One scan, in place of a dataset.
        label: That scan's label file.
        footprints: The shares of the voxels to keep, each above 0 and at most 1.
        window: The windowed octree's (low, high), in the first channel's units. By default the planner chooses it.
        output: The report's folder. By default `fidelity` in the dataset's results, or `IMAGE_fidelity`.
        overwrite: Whether the report may replace files that no report wrote, or that have been edited.
        folders: By default those that nnU-Net's environment variables name.

    Raises:
        InputError: If an option is out of range, or a file cannot be used.

    Example:
        result = measure_fidelity("Cardiac", footprints=[0.125])
        print(result.means)
    """
    options = parse(_Options, {"footprints": footprints, "window": window}, "Bad option")
    folders = folders or Folders.from_environment()
    if options.window and options.window[0] >= options.window[1]:
        raise InputError(f"A window is (low, high), got {options.window}.")
    if dataset is not None and image is None and label is None:
        raw = load_dataset(dataset, folders)
        folder = Path(output or folders.results / raw.name / "fidelity")
    elif dataset is None and image is not None and label is not None:
        raw = _one_scan(Path(image), Path(label))
        folder = Path(output or f"{raw.name}_fidelity")
    else:
        raise InputError("Give either a dataset, or an image and its label file.")
    prepare_folder(folder)
    report_files(folder).check([REPORT], overwrite)  # the likeliest to be taken, so it is refused before the work

    measured = measure_cases(raw, sorted(set(options.footprints)), options.window)
    verdict, report = write_report(measured, folder.absolute(), overwrite)
    means = measured.by_patient().groupby(["footprint", "method"], sort=False).mean().reset_index()
    return Fidelity(measured.table, means, measured.unit, verdict, report)
