"""The slab test: score a model on the slices whose labels its training never saw."""

import numpy as np

from octnnunet.data.labels import read_classes
from octnnunet.evaluation.metrics import BAND, dice
from octnnunet.imaging.masks import with_neighbours
from octnnunet.imaging.scans import read_scan
from octnnunet.inference.segmenting.voting import segment_scan


def read_case(dataset, name):
    """Return a case's scan, its whole reference, and the mask of the voxels that its training labels ignore."""
    case = dataset.cases[name]
    scan = read_scan(case.images)
    reference = read_classes(dataset.root / "references" / case.label.name, scan, dataset.description)
    return scan, reference, dataset.description.ignored(read_classes(case.label, scan, dataset.description))


def predict_classes(model, scan, *, refine=True):
    """Segment a scan and keep its islands. Without `refine`, the U-Net's logits are only interpolated."""
    configuration = model.configuration
    if not refine:
        model.network.configuration = configuration.model_copy(update={"refiner": None})
    classes = segment_scan([model], scan).classes
    model.network.configuration = configuration
    return classes


def score_slabs(model, dataset, names, *, refine=True):
    """Return (Dice, border Dice) for each case and structure. The band is that of the whole reference."""
    scores = []
    for name in names:
        scan, reference, is_tested = read_case(dataset, name)
        classes = predict_classes(model, scan, refine=refine)
        for structure in dataset.description.structures:
            truth = structure.mask(reference)
            axes = [0, 1, 2] * BAND
            band = with_neighbours(truth, np.logical_or, axes) ^ with_neighbours(truth, np.logical_and, axes)
            found = structure.mask(classes)
            scores.append([dice(truth[voxels], found[voxels]) for voxels in (is_tested, is_tested & band)])
    return np.array(scores)


def format_scores(scores):
    mean_dice, mean_border_dice = scores.mean(0)
    return f"{mean_dice:.4f} / {mean_border_dice:.4f} ({', '.join(f'{score:.3f}' for score in scores[:, 1])})"
