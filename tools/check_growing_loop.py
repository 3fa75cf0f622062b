"""Is it better to label the patients whose masks rank worst than to label random ones?

Each round deals the patients into 10 to start with, 15 to test on, and a pool. It trains on the first, ranks the pool,
adds the true labels of 5 of its patients, and retrains. Every training has a fixed number of steps.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np

from octnnunet.data.adding import add_cases
from octnnunet.data.dataset import load_dataset
from octnnunet.data.folders import Folders
from octnnunet.data.importing import import_dataset
from octnnunet.data.labels import read_classes
from octnnunet.evaluation.metrics import dice
from octnnunet.imaging.scans import read_scan
from octnnunet.inference import Predictor
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.training import train

START, TEST, ADDED = 10, 15, 5
NAME = "Loop"
CONFIGURATION = "downsampled"  # the quickest to learn from thick slices


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a DatasetNNN_Name folder")
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--epochs", type=int, default=6, help="of each training")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--draws", type=int, default=2, help="random choices in each round")
    return parser.parse_args()


def cases_of(dataset, patients):
    return [case for name, case in dataset.cases.items() if dataset.patients[name].patient in patients]


def gather(dataset, patients, folder):
    """Copy these patients' files, as a user would have them, and return the arguments that import them."""
    images = folder / "images"
    labels = folder / "labels"
    images.mkdir(parents=True)
    labels.mkdir()
    for case in cases_of(dataset, patients):
        shutil.copy(case.label, labels)
        for image in case.images:
            shutil.copy(image, images)
    return {"images": images, "labels": labels}


def worst_doubt(predictor, dataset, patient):
    """That of the patient's first row in quality.csv."""
    scans = (list(case.images) for case in cases_of(dataset, [patient]))
    return max(one.doubt for scan in scans for one in predictor.segment_and_assess(scan)[1])


def patient_dice(predictor, dataset, patient):
    scores = []
    for case in cases_of(dataset, [patient]):
        scan = read_scan(case.images)
        truth = read_classes(case.label, scan, dataset.description)
        classes = predictor.classify(scan)
        scores += [dice(structure.mask(truth), structure.mask(classes)) for structure in dataset.description.structures]
    return np.mean(scores)


def fit(folders, epochs, seed, retrain):
    [fold] = train(NAME, CONFIGURATION, "all", epochs=epochs, seed=seed, retrain=retrain, folders=folders)
    return Predictor(fold.parent)


def run_round(dataset, work, seed, args):
    rng = np.random.default_rng(seed)
    patients = rng.permutation(sorted({dataset.patients[name].patient for name in dataset.cases})).tolist()
    start, test, pool = patients[:START], patients[START : START + TEST], patients[START + TEST :]
    folders = Folders.under(work / "start")
    description = dataset.description
    channels = list(description.channel_names.values())
    files = gather(dataset, start, work / "files")
    import_dataset(NAME, **files, channels=channels, label_names=description.labels, folders=folders)
    plan_and_preprocess(NAME, configurations=[CONFIGURATION], whole_scans=True, fvd=16, batch_size=1, folders=folders)
    first = fit(folders, args.epochs, seed, retrain=False)
    pool_dice = {patient: patient_dice(first, dataset, patient) for patient in pool}

    def report(title, predictor, added):
        scores = [patient_dice(predictor, dataset, patient) for patient in test]
        before = f"{np.mean([pool_dice[patient] for patient in added]):.3f}" if added else ""
        print(f"| {seed} | {title} | {before} | {np.mean(scores):.4f} | {min(scores):.4f} |", flush=True)

    report("none", first, [])
    choices = {"worst": sorted(pool, key=lambda patient: -worst_doubt(first, dataset, patient))[:ADDED]}
    for draw in range(args.draws):
        choices[f"random {draw + 1}"] = rng.choice(pool, ADDED, replace=False).tolist()
    for title, added in choices.items():
        grown = Folders.under(shutil.copytree(work / "start", work / title))
        add_cases(NAME, **gather(dataset, added, work / title / "files"), folders=grown)
        report(title, fit(grown, args.epochs, seed, retrain=True), added)


def main():
    args = parse_arguments()
    raw = args.dataset.absolute()
    dataset = load_dataset(raw.name, Folders(raw.parent, args.work, args.work))
    print("| Round | Patients added | Their Dice before | Mean test Dice | Worst test patient |")
    for seed in range(args.rounds):
        run_round(dataset, args.work / f"round_{seed}", seed, args)


if __name__ == "__main__":
    main()
