"""Score predictions that have no usable `summary.json`, and keep the scores for the next report."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from octnnunet import __version__
from octnnunet.data.dataset import Dataset
from octnnunet.errors import InputError
from octnnunet.evaluation.summary import CaseScores, score_case
from octnnunet.imaging.contents import content_digest
from octnnunet.runtime.digests import digest
from octnnunet.runtime.progress import default_workers, map_with_progress
from octnnunet.textfiles.documents import read_json, write_json

FILE = ".scores.json"


class _Stored(BaseModel):
    format_version: Literal[1] = 1
    scores: dict[str, CaseScores] = {}


def _read_stored(folder: Path) -> dict[str, CaseScores]:
    try:
        return read_json(folder / FILE, _Stored).scores
    except InputError:
        return {}  # they only save time


def _key(prediction: Path, case: str, raw: Dataset) -> str:
    """Digest all that a prediction's scores depend on."""
    contents = content_digest([prediction, raw.cases[case].label])
    return digest(__version__, raw.description.labels, str(prediction), contents)


def score_files(predictions: Mapping[Path, str], raw: Dataset, folder: Path) -> dict[Path, CaseScores]:
    """Score each prediction. A score is reused until the content of either of its two files changes.

    Args:
        predictions: The name of each file's case.
        raw: The dataset that holds the references.
        folder: Where the scores are kept.
    """
    stored = _read_stored(folder)
    keys = {path: _key(path, case, raw) for path, case in predictions.items()}
    unscored = defaultdict(list)  # by case, so that each reference is read once
    for path, case in predictions.items():
        if keys[path] not in stored:
            unscored[case].append(path)

    def score(case: str) -> None:
        for scores in score_case(unscored[case], raw.cases[case].label, raw.description):
            stored[keys[scores.prediction_file]] = scores

    try:
        map_with_progress(score, list(unscored), "Scoring", default_workers(None))
    finally:  # one bad file, or Ctrl-C, need not cost the others' scores
        in_use = {key: stored[key] for key in keys.values() if key in stored}
        if unscored and in_use:
            write_json(folder / FILE, _Stored(scores=in_use))
    return {path: stored[key].model_copy(update={"case": predictions[path]}) for path, key in keys.items()}
