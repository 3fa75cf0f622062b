"""Predict a test set, and keep the masks for the next report."""

from collections import Counter
from pathlib import Path

from octnnunet.data.dataset import Dataset
from octnnunet.data.labels import label_image
from octnnunet.imaging.contents import content_digest
from octnnunet.imaging.formats import write_image
from octnnunet.imaging.scans import read_scan
from octnnunet.runtime.digests import digest
from octnnunet.runtime.progress import progress_bar
lazy from octnnunet.inference.segmenting.predictor import Predictor


def _mask_files(identity: str, test: Dataset, folder: Path) -> dict[str, Path]:
    """Name each case's mask after all that it depends on. Copies of a scan are counted, so that each has its own."""
    copies: Counter[str] = Counter()
    masks = {}
    for name, case in test.cases.items():
        contents = content_digest(case.images)
        copies[contents] += 1
        masks[name] = folder / f"{digest(identity, contents, copies[contents])}.nii.gz"
    return masks


def predict_test_set(model: Path, test: Dataset, cache: Path, device: str | None) -> dict[str, Path]:
    """Segment the scans with a model's folds together, exactly as `octnnunet_predict` would.

    A mask is reused until the content of its scan or the model's weights or settings change.

    Args:
        model: The configuration's folder in the results.
        test: The test set. Its labels are not read.
        cache: Where the masks of all models are kept.
        device: By default, a CUDA GPU if there is one.

    Returns:
        Each case's mask.
    """
    predictor = Predictor(model, device=device)
    folder = cache / model.name
    masks = _mask_files(predictor.identity, test, folder)
    pending = [name for name, mask in masks.items() if not mask.exists()]
    with progress_bar() as bar:
        for name in bar.track(pending, description="Predicting the test set"):
            scan = read_scan(test.cases[name].images)
            write_image(masks[name], label_image(predictor.classify(scan), scan, predictor.description.label_values))
    for outdated in set(folder.glob("[!.]*.nii.gz")) - set(masks.values()):
        outdated.unlink()
    return masks
