"""Train configurations with the default plan for equal times, and print their scores as rows of a table.

Finished runs in WORK are reused, so several processes, each on a core of its own, can share the folds.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from borders.scoring import predict_classes

from octnnunet.data.dataset import load_dataset
from octnnunet.data.folders import Folders
from octnnunet.data.labels import read_classes
from octnnunet.evaluation.summary import score_classes, summarise
from octnnunet.imaging.scans import read_scan
from octnnunet.inference.models import islands
from octnnunet.inference.models.checkpoint import FINAL, load_checkpoint, read_run
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.textfiles.documents import read_json
from octnnunet.training import train


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a DatasetNNN_Name folder")
    parser.add_argument("work", type=Path)
    parser.add_argument("--minutes", type=float, required=True, help="for each fold, with its locator")
    parser.add_argument("-c", dest="configurations", nargs="+", default=["octree", "downsampled", "dense"])
    parser.add_argument("-f", dest="folds", nargs="+", default=["0"])
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def score_without_refiner(fold, summary, dataset):
    """Yield the Dice and border Dice that each validation case's structures get from the fold's U-Net alone."""
    _, model, _ = load_checkpoint(fold / FINAL, torch.device("cpu"))
    whole_labels = read_json(fold / islands.FILE, islands.Postprocessing).dice_gains
    description = dataset.description
    for scores in summary.metric_per_case:
        case = dataset.cases[scores.name]
        scan = read_scan(case.images)
        classes = predict_classes(model, scan, refine=False)
        islands.drop_islands(classes, list(map(description.label_values.index, whole_labels)))
        truth = read_classes(case.label, scan, description)
        for metrics in score_classes(truth, classes, scan.spacing, description).values():
            yield metrics["Dice"], metrics["BorderDice"]


def main():
    args = parse_arguments()
    dataset = args.dataset.absolute()
    folders = Folders(
        dataset.parent, args.work / "preprocessed", args.work / f"results_{args.minutes:g}_seed_{args.seed}"
    )
    if not folders.plan_file(dataset.name).exists():
        plan_and_preprocess(dataset.name, folders=folders)
    print("| Dataset | Minutes | Model | Cases | Networks | Steps | Dice | Border Dice | Dice by label | U-Net alone |")
    for configuration in args.configurations:
        summaries = {}
        for fold in args.folds:
            summaries |= train(
                dataset.name, configuration, fold, minutes=args.minutes, seed=args.seed, resume=True, folders=folders
            )
        runs = [read_run(folder / FINAL) for folder in summaries]
        pooled = summarise([case for summary in summaries.values() for case in summary.metric_per_case])
        cells = [
            dataset.name,
            f"{args.minutes:g}",
            configuration,
            len(pooled.metric_per_case),
            runs[0].describe_networks(),
            round(np.mean([run.history[-1].steps for run in runs])),
            f"{pooled.foreground_mean['Dice']:.4f}",
            f"{pooled.foreground_mean['BorderDice']:.4f}",
            ", ".join(f"{scores['Dice']:.3f}" for scores in pooled.mean.values()),
        ]
        if runs[0].settings.refiner:
            raw = load_dataset(dataset.name, folders)
            coarse = [
                score for fold, summary in summaries.items() for score in score_without_refiner(fold, summary, raw)
            ]
            cells.append("{:.4f} / {:.4f}".format(*np.nanmean(np.array(coarse, float), 0)))
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
