"""Train nnU-Net on fold 0 of a dataset for some minutes, and print its scores as a row of a table.

It gets the split that `benchmark_accuracy.py` uses in the same WORK. PEERS is the Python of an environment that has
`nnunetv2` and `openvino`.
"""

import argparse
from pathlib import Path

from speed.timing import Bench

from octnnunet.data.folders import Folders
from octnnunet.evaluation import evaluate


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a DatasetNNN_Name folder")
    parser.add_argument("work", type=Path)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--gb", type=float, default=8, help="nnU-Net's memory target; less gives more, smaller steps")
    return parser.parse_args()


def main():
    args = parse_arguments()
    dataset = args.dataset.absolute()
    bench = Bench(args.work.absolute(), (0, 0, 0), args.peers.absolute())
    folders = Folders(dataset.parent, bench.root / "preprocessed", bench.root / "nnunet")
    if not (folders.preprocessed / dataset.name / "splits_final.json").exists():
        raise SystemExit("Run benchmark_accuracy.py in this WORK first.")
    variables = {
        "nnUNet_raw": str(folders.raw),
        "nnUNet_preprocessed": str(folders.preprocessed),
        "nnUNet_results": str(folders.results),
    }
    plans = f"nnUNetPlans{args.gb:g}GB"
    number = int(dataset.name.removeprefix("Dataset")[:3])
    options = "-c", "3d_fullres", "-gpu_memory_target", args.gb, "-overwrite_plans_name", plans, "-np", 2, "-npfp", 2
    bench.run(bench.peers.with_name("nnUNetv2_plan_and_preprocess"), "-d", number, *options, **variables)
    masks = folders.results / f"masks_{plans}_{args.minutes:g}"
    variables["nnUNet_n_proc_DA"] = "0"  # on two cores, further processes would only take turns with the network
    run = bench.ask_peer("train_and_predict", dataset.name, plans, args.minutes, masks, **variables)
    scores = evaluate(dataset / "labelsTr", masks).summary.foreground_mean
    print(f"| {dataset.name} | {args.minutes:g} | {run} | {scores['Dice']:.4f} | {scores['BorderDice']:.4f} |")


if __name__ == "__main__":
    main()
