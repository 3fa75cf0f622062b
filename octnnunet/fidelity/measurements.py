"""Score what is left of each case after compressing and restoring it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from octnnunet.data.dataset import Dataset
from octnnunet.data.description import Description
from octnnunet.data.grouping import group_cases
from octnnunet.data.identity import CaseDigests
from octnnunet.evaluation.metrics import METRICS, Metric, score_overlap
from octnnunet.fidelity.restoring import METHODS, Compressor
from octnnunet.imaging.intensities import UNITS
from octnnunet.planning.fingerprint import take_fingerprint
from octnnunet.runtime.progress import default_workers, progress_bar
from octnnunet.statistics.paired import DECIMALS
from octnnunet.textfiles.tables import Row

CURVE_FOOTPRINTS = np.geomspace(0.02, 0.8, 12).round(3).tolist()
OVERLAPS = {name: METRICS[name] for name in ("Dice", "BorderDice")}


@dataclass(frozen=True)
class Measurements:
    """All that the fidelity report is written from."""

    dataset: Dataset
    table: pd.DataFrame
    """A row for each case, footprint, method and label."""
    curve: pd.DataFrame
    """The τ of each case, octree and footprint."""
    unit: str
    """Of τ, the RMSE and the window."""
    window: tuple[float, float]
    window_from_labels: bool
    """Whether the planner chose the window, and not the user."""
    example_name: str
    example: Compressor
    """The first case that has a structure, whose leaves the report shows."""

    @property
    def metrics(self) -> dict[str, Metric]:
        """The metrics in `table`, by column."""
        digits = 3 if self.unit == "SD" else 1
        return {"RMSE": Metric(f"RMSE ({self.unit})", perfect=0, digits=digits)} | OVERLAPS

    def by_patient(self, *more: str) -> pd.DataFrame:
        """Average each patient's rows. The index is any `more` columns, then footprint, method and patient."""
        groups = self.table.groupby([*more, "footprint", "method", "patient"], sort=False)
        return groups[["reached", "tau", *self.metrics]].mean().round(DECIMALS)


def _score_rows(compressor: Compressor, description: Description, footprints: Sequence[float]) -> Iterator[Row]:
    """Yield a row for each footprint, method and structure that the case has."""
    truths = {}
    for structure in description.structures:
        mask = structure.mask(compressor.classes)
        if mask.any():
            truths[structure] = mask
    for footprint in footprints:
        for method in METHODS:
            restored = compressor.restore(method, footprint)
            mean_squared_error = torch.from_numpy(restored.image - compressor.image).square_().mean().item()
            row = {
                "footprint": footprint,
                "method": method,
                "reached": restored.footprint,
                "tau": restored.tau,
                "RMSE": math.sqrt(mean_squared_error),
            }
            for structure, truth in truths.items():
                yield row | {"label": structure.name} | score_overlap(truth, structure.mask(restored.classes))


def _curve_rows(compressor: Compressor, footprints: Sequence[float]) -> Iterator[Row]:
    for method in compressor.splitters:
        for footprint in sorted({*CURVE_FOOTPRINTS, *footprints}):
            yield {"method": method, "footprint": footprint, "tau": compressor.tau(method, footprint)}


def measure_cases(raw: Dataset, footprints: Sequence[float], window: tuple[float, float] | None) -> Measurements:
    """Compress and restore every case, by each method and to each footprint.

    Args:
        raw: The scans and their labels.
        footprints: In ascending order.
        window: The windowed octree's, for the first channel. If None, the planner's.
    """
    digests = CaseDigests(raw)
    fingerprint = take_fingerprint(digests, default_workers(None))
    patients = group_cases(digests).patients
    windows = list(fingerprint.curves[0].window)  # one for each channel
    if window is not None:
        windows[0] = window
    rows: list[Row] = []
    curve: list[Row] = []
    example = None
    with progress_bar() as bar:
        for name, case in bar.track(raw.cases.items(), description="Compressing"):
            compressor = Compressor(case, raw.description, fingerprint.preprocessing, windows, fingerprint.flat)
            keys = {"patient": patients[name].patient, "case": name}
            rows += [keys | row for row in _score_rows(compressor, raw.description, footprints)]
            curve += [keys | row for row in _curve_rows(compressor, footprints)]
            if rows and example is None:
                example_name = name
                example = compressor
    assert example is not None  # the fingerprint refuses a dataset without structures
    return Measurements(
        dataset=raw,
        table=pd.DataFrame(rows),
        curve=pd.DataFrame(curve),
        unit=UNITS[fingerprint.preprocessing.normalisation[0].scheme],
        window=windows[0],
        window_from_labels=window is None,
        example_name=example_name,
        example=example,
    )
