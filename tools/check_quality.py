"""Check the expected Dice against the true one, with kinds of damage that no calibration has seen.

Each fold segments its validation cases, and they are judged by a calibration from the other folds' cases. Finished runs
and their masks in WORK are reused, so a change to the fit or to the flags is checked in seconds.
"""

import argparse
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import torch
from quality.damages import DEVELOPMENT, HELD_OUT
from quality.masks import UNSPOILT, make_masks
from scipy.stats import spearmanr

from octnnunet.data.dataset import load_dataset
from octnnunet.data.dealing import Split
from octnnunet.data.folders import Folders
from octnnunet.inference.models.ensemble import load_ensemble
from octnnunet.inference.quality.assessment import assess
from octnnunet.inference.quality.calibration import FILE, pool
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.schema.calibration import Calibration, FoldCalibration
from octnnunet.textfiles.documents import read_json, write_json
from octnnunet.training import train

BAD = 0.7
GOOD = 0.8
COLUMNS = [
    "Masks", "Structures", "Spearman", "Mean error", "Bias", f"Flagged below {BAD}", f"Flagged from {GOOD}",
    f"Flagged from {BAD}",
]  # fmt: skip
CPU = torch.device("cpu")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a DatasetNNN_Name folder")
    parser.add_argument("work", type=Path)
    parser.add_argument("--minutes", type=float, required=True, help="for each fold")
    parser.add_argument("--copies", type=int, default=3, help="spoilt copies of each case")
    parser.add_argument("--development", action="store_true", help="take the damages that the design may be tuned on")
    parser.add_argument("--ensemble", action="store_true", help="check two folds together, on cases that neither has")
    return parser.parse_args()


def cached(path, compute):
    if not path.exists():
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


def judged(masks, calibration):
    """For each structure of each mask: its damage, its true and its estimated Dice, and whether it is flagged."""
    for mask in masks:
        assessments = assess(mask.evidence, calibration, mask.scan_is_noise)
        for dice, assessment in zip(mask.dice, assessments, strict=True):
            yield mask.damage, dice, 1 - assessment.doubt, assessment.needs_look


def share(flags):
    return f"{flags.mean():.1%} of {len(flags)}" if len(flags) else "none"


def print_row(title, rows):
    _, dice, estimates, flags = map(np.array, zip(*rows, strict=True))
    cells = [
        title,
        len(dice),
        f"{spearmanr(dice, estimates).statistic:.3f}",
        f"{np.abs(estimates - dice).mean():.3f}",
        f"{(estimates - dice).mean():+.3f}",
        *(share(flags[chosen]) for chosen in (dice < BAD, dice >= GOOD, dice >= BAD)),
    ]
    print("|", " | ".join(map(str, cells)), "|")


def print_table(rows, other_calibrations, masks):
    print("|", " | ".join(COLUMNS), "|")
    print_row("all", rows)
    for title, other_rows in other_calibrations.items():
        print_row(title, other_rows)
    for damage in sorted({mask.damage for mask in masks}):
        print_row(damage, [row for row in rows if row[0] == damage])
    unspoilt = [mask for mask in masks if mask.damage == UNSPOILT]
    segmenting = np.median([mask.segmenting_seconds for mask in unspoilt])
    assessing = np.median([mask.assessing_seconds for mask in unspoilt])
    print(f"Median CPU time: {segmenting:.3f} s to segment, {assessing:.4f} s to assess ({assessing / segmenting:.1%})")


def check_folds(dataset, folders, minutes, masks_of):
    folds = list(train(dataset.name, "octree", "cv", minutes=minutes, resume=True, folders=folders))
    stored = [read_json(fold / FILE, FoldCalibration) for fold in folds]
    rows = []
    others = {"all, calibrated on one fold": [], "all, as the fold `all`": [], "all, as an older model": []}
    all_masks = []
    for index, split in enumerate(read_json(folders.splits_file(dataset.name), list[Split])):
        masks = masks_of(load_ensemble(folds[index].parent, CPU, [index]), split.val, index)
        all_masks += masks
        # The other folds' cohorts hold this fold's validation cases, so its own cohort takes their place.
        cohort = stored[index].cohort
        elsewhere = [fold.model_copy(update={"cohort": cohort}) for fold in stored[index + 1 :] + stored[:index]]
        rows += judged(masks, pool(elsewhere, dataset.description))
        calibrations = [pool(elsewhere[:1], dataset.description), Calibration(cohort=cohort), Calibration()]
        for other_rows, calibration in zip(others.values(), calibrations, strict=True):
            other_rows += judged(masks, calibration)
    print_table(rows, others, all_masks)


def check_ensemble(dataset, folders, minutes, masks_of):
    """Take the last fold's validation cases out of the other folds, and test the first two on them."""
    path = folders.splits_file(dataset.name)
    *splits, last = cached(path.with_name("all_splits.pickle"), partial(read_json, path, list[Split]))
    write_json(path, [Split(train=sorted(set(split.train) - set(last.val)), val=split.val) for split in splits])
    for fold in (0, 1):
        [folder] = train(dataset.name, "octree", fold, minutes=minutes, resume=True, folders=folders)
    ensemble = load_ensemble(folder.parent, CPU)
    masks = masks_of(ensemble, last.val, 0)
    print_table(list(judged(masks, ensemble.calibration)), {}, masks)


def main():
    args = parse_arguments()
    raw = args.dataset.absolute()
    work = args.work / "ensemble" if args.ensemble else args.work
    folders = Folders(raw.parent, work / "preprocessed", work / f"results_{args.minutes:g}")
    if not folders.plan_file(raw.name).exists():
        plan_and_preprocess(raw.name, folders=folders)
    dataset = load_dataset(raw.name, folders)
    damages = DEVELOPMENT if args.development else HELD_OUT

    def masks_of(ensemble, names, seed):
        file = folders.results / f"{raw.name}_{damages[0].__name__}_{args.copies}_{seed}.pickle"
        return cached(file, partial(make_masks, ensemble, dataset, names, damages, args.copies, seed))

    check = check_ensemble if args.ensemble else check_folds
    check(dataset, folders, args.minutes, masks_of)


if __name__ == "__main__":
    main()
