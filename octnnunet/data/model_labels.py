"""Which of a dataset's labels were made by a model, and have not been corrected since."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from octnnunet.data.dataset import Dataset
from octnnunet.imaging.contents import content_digest
from octnnunet.imaging.dicom.segmentation_reading import is_as_predicted
from octnnunet.imaging.files import is_dicom_segmentation
from octnnunet.imaging.label_tables import is_totalsegmentators
from octnnunet.imaging.slicer import is_unedited
from octnnunet.textfiles.documents import Document, read_json, write_json

FILE = "model_labelled.json"


class _Origin(Document):
    model: str
    digest: str
    """Of the label file, so that the entry lapses when someone corrects that."""


class _Record(Document):
    format_version: Literal[1] = 1
    cases: dict[str, _Origin] = {}


def _read(root: Path | None) -> _Record:
    return read_json(root / FILE, _Record) if root and (root / FILE).exists() else _Record()


def model_that_made(label: Path) -> str | None:
    """Name the model that wrote a readable label file, if the file itself shows that, and nobody has edited it."""
    is_ours = is_as_predicted(label) if is_dicom_segmentation(label) else is_unedited(label)
    if is_ours:
        return "octnnunet"
    return "TotalSegmentator" if is_totalsegmentators(label) else None


def record_model_labelled(root: Path, labels: Mapping[str, tuple[Path, str | None]]) -> None:
    """Note in a dataset's folder who made some cases' labels, given as the file and the model, or None for people."""
    before = _read(root)
    cases = {name: origin for name, origin in before.cases.items() if name not in labels}
    for name, (path, model) in labels.items():
        if model:
            cases[name] = _Origin(model=model, digest=content_digest([path]))
    if cases != before.cases:
        write_json(root / FILE, _Record(cases=cases))


def model_labelled(dataset: Dataset) -> dict[str, str]:
    """Return the model that labelled each of a dataset's model-labelled cases. The other cases are not listed."""
    return {
        name: origin.model
        for name, origin in _read(dataset.root).cases.items()
        if name in dataset.cases and origin.digest == content_digest([dataset.cases[name].label])
    }


def count_model_labelled(dataset: Dataset, cases: Iterable[str]) -> dict[str, int]:
    """Count those of some cases that each model labelled."""
    models = model_labelled(dataset)
    return dict(Counter(models[case] for case in cases if case in models))
