"""Measure borders on a few scans whose training labels ignore some slabs of slices.

DATASET also has `references/`, with the whole labels. Finished runs in WORK are reused. The parts are:

- slabs: train the fold `all` of each configuration, and score it on the ignored slices.
- transfer: train a new refiner on each scan alone, and score it on the others.
- steps: time the steps of both stages, on the scans as they are and with 2×2 voxels of each slice averaged.
- predict: time a prediction against nnU-Net's network in OpenVINO. It needs --peers.
- picture: draw the borders of the last case.
"""

import argparse
import resource
import shutil
import statistics
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import SimpleITK as sitk
import torch
from borders.picture import draw_borders
from borders.scoring import format_scores, score_slabs
from speed.timing import Bench, fastest, in_new_process

from octnnunet.data.dataset import load_dataset
from octnnunet.data.folders import Folders
from octnnunet.data.splits import Split
from octnnunet.inference import Predictor
from octnnunet.inference.models.checkpoint import FINAL, load_checkpoint
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.schema.run import Schedule, StageStart
from octnnunet.training import Trainer, train

CPU = torch.device("cpu")
TIMED_STEPS = 32


def get_folders(args):
    results = args.work / f"results_{args.minutes:g}_seed_{args.seed}"
    return replace(Folders.under(args.work), raw=args.dataset.parent, results=results)


def train_fold(dataset_name, configuration, args, folders):
    """Return the final checkpoint of the fold `all`."""
    if not folders.plan_file(dataset_name).exists():
        in_new_process(partial(plan_and_preprocess, dataset_name, device="cpu", folders=folders))
    [fold] = train(
        dataset_name, configuration, "all", minutes=args.minutes, seed=args.seed, resume=True, folders=folders
    )
    return fold / FINAL


def get_peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def run_slab_test(args, configuration):
    folders = get_folders(args)
    run, model, _ = load_checkpoint(train_fold(args.dataset.name, configuration, args, folders), CPU)
    dataset = load_dataset(args.dataset.name, folders)
    unet_steps = run.refiner_start.steps if run.refiner_start else run.history[-1].steps
    cells = [
        args.minutes,
        args.seed,
        configuration,
        run.describe_networks(),
        unet_steps,
        run.history[-1].steps - unet_steps,
    ]
    cells += [f"{get_peak_gb():.2f} GB", format_scores(score_slabs(model, dataset, dataset.cases))]
    if run.settings.refiner:
        cells.append(f"U-Net alone: {format_scores(score_slabs(model, dataset, dataset.cases, refine=False))}")
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def make_trainer(checkpoint, folders, names, minutes, *, is_refiner):
    """Make a trainer that starts one stage anew, with the checkpoint's U-Net and locator."""
    run, model, _ = load_checkpoint(checkpoint, CPU)
    changes = {
        "history": [],
        "locator_seconds": 0,
        "schedule": Schedule(seed=run.schedule.seed, minutes=minutes),
        "refiner_start": StageStart(steps=0, seconds=0, progress=0) if is_refiner else None,
    }
    initial = {name: tensor for name, tensor in model.weights.state_dict().items() if ".refiner." not in name}
    cache = CaseCache(load_dataset(run.plan.dataset, folders), run.plan, folders)
    scratch = folders.results / "scratch"
    return Trainer(run.model_copy(update=changes), cache, Split(train=names, val=[]), scratch, CPU, initial)


def run_transfer_test(args):
    folders = get_folders(args)
    checkpoint = train_fold(args.dataset.name, "octree", args, folders)
    dataset = load_dataset(args.dataset.name, folders)
    run, _, _ = load_checkpoint(checkpoint, CPU)
    minutes = (run.history[-1].seconds - run.refiner_start.seconds) / 60
    for name in dataset.cases:
        model = make_trainer(checkpoint, folders, [name], minutes, is_refiner=True).fit()
        others = [other for other in dataset.cases if other != name]
        before, after = (format_scores(score_slabs(model, dataset, others, refine=flag)) for flag in (False, True))
        print(f"| Refiner trained on {name}, tested on {', '.join(others)} | {before} | {after} |", flush=True)


def write_halved_dataset(source, target):
    """Copy a dataset with half the resolution within its slices. The labels keep every second voxel."""
    for path in [*source.glob("imagesTr/*"), *source.glob("labelsTr/*")]:
        image = sitk.ReadImage(path)
        halved = sitk.BinShrink(image, (2, 2, 1))
        if path.parent.name == "labelsTr":
            halved = sitk.Resample(image, halved, interpolator=sitk.sitkNearestNeighbor)
        (target / path.parent.name).mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(halved, target / path.relative_to(source))
    for path in [*source.glob("*.json"), *source.glob("*.csv")]:
        shutil.copyfile(path, target / path.name)


def time_steps(args):
    native = get_folders(args)
    halved = Folders.under(args.work / "halved")
    if not halved.raw.exists():
        write_halved_dataset(args.dataset, halved.raw / args.dataset.name)
    names = list(load_dataset(args.dataset.name, native).cases)
    checkpoints = [(train_fold(args.dataset.name, "octree", args, folders), folders) for folders in (native, halved)]
    for is_refiner in False, True:
        trainers = [make_trainer(*each, names, args.minutes, is_refiner=is_refiner) for each in checkpoints]
        seconds = [[], []]
        for _ in range(1 + TIMED_STEPS):  # They take turns, so that the machine's drift affects both alike.
            for trainer, times in zip(trainers, seconds, strict=True):
                start = time.perf_counter()
                trainer.step()
                times.append(time.perf_counter() - start)
        first, second = (statistics.mean(times[1:]) for times in seconds)
        grids = " and ".join(f"{trainer.model.spacing[1]:.2f}" for trainer in trainers)
        stage = "Refiner" if is_refiner else f"U-Net, at {grids} mm"
        print(f"| {stage} | {first:.3f} s | {second:.3f} s | {first / second:.2f}× |", flush=True)


def measure_prediction(checkpoint, path):
    [seconds] = fastest(partial(Predictor(checkpoint, device="cpu").segment, sitk.ReadImage(path)), seconds=10)
    return seconds, get_peak_gb()


def time_prediction(args):
    folders = get_folders(args)
    checkpoint = in_new_process(train_fold, args.dataset.name, "octree", args, folders)
    dataset = load_dataset(args.dataset.name, folders)
    paths = [case.images[0] for case in dataset.cases.values()]
    shape = sitk.ReadImage(paths[0]).GetSize()[::-1]
    bench = Bench(args.work / "nnunet", shape, args.peers)
    raw = {"nnUNet_raw": str(folders.raw)}
    number = dataset.name.removeprefix("Dataset")[:3]
    if not list(bench.root.rglob("nnUNetPlans.json")):
        bench.run(args.peers.with_name("nnUNetv2_plan_and_preprocess"), "-d", number, "--no_pp", "-npfp", 1, **raw)
    peer = bench.ask_peer("time_tiles", dataset.name, len(dataset.description.label_values), *shape, **raw)
    for path in paths:
        seconds, memory = in_new_process(measure_prediction, checkpoint, path)
        work = f"{path.name} in {memory:.2f} GB: {peer['tiles']} tiles of {peer['patch']} in {peer['precision']}"
        bench.report(work, seconds, peer["network_seconds"])


def draw_picture(args):
    folders = get_folders(args)
    _, model, _ = load_checkpoint(train_fold(args.dataset.name, "octree", args, folders), CPU)
    dataset = load_dataset(args.dataset.name, folders)
    draw_borders(model, dataset, list(dataset.cases)[-1], args.work / "borders.png")


def run_slab_tests(args):
    for configuration in args.configurations:
        in_new_process(run_slab_test, args, configuration)  # Each has its own peak memory.


PARTS = {
    "slabs": run_slab_tests,
    "transfer": run_transfer_test,
    "steps": time_steps,
    "predict": time_prediction,
    "picture": draw_picture,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=lambda text: Path(text).absolute())
    parser.add_argument("work", type=lambda text: Path(text).absolute())
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-c", dest="configurations", nargs="+", default=["octree", "downsampled", "dense"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["slabs"])
    parser.add_argument("--peers", type=lambda text: Path(text).absolute(), metavar="PYTHON")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
