"""Plan and train a dozen varied configurations, and compare each process's peak memory with the plan's estimate.

Needs Linux. Synthetic datasets are made in WORK; real ones are named by their folder.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

# dataset, configuration, budget in GB, footprint, FVD
PLANS = [
    ("Small", "octree", 1.4, None, None),
    ("Small", "dense", 4, None, 32),
    ("Medium", "octree", 8, 0.42, 20),
    ("Medium", "octree_tau", 4, 0.125, 12),
    ("Medium", "downsampled", 4, 0.24, 16),
    ("Medium", "dense", 1.9, None, None),
    ("Large", "octree", 10, 0.24, 8),
    ("Large", "octree", 2.5, 0.05, 12),
    ("Large", "downsampled", 6, 0.125, 12),
    ("Large", "dense", 3, None, 4),
]
REAL_PLANS = [("octree", 2, None, None), ("dense", 3, None, 16)]
SIZES = {"Dataset901_Small": (64, 10), "Dataset902_Medium": (144, 5), "Dataset903_Large": (256, 2)}


def run(command, *arguments):
    """Returns the command's peak resident memory in GB."""
    program = Path(sys.executable).with_name(f"octnnunet_{command}")
    process = subprocess.Popen([program, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} {arguments} failed")
    return usage.ru_maxrss / 2**20


def main():
    # The package is not imported here, because a child's peak starts from its parent's.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("real", type=Path, nargs="*", metavar="DatasetNNN_Name")
    parser.add_argument("--minutes", type=float, default=0.2)
    parser.add_argument("--only_real", action="store_true", help="leave out the synthetic datasets")
    args = parser.parse_args()
    raw = args.work / "nnUNet_raw"
    for variable in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"):
        os.environ[variable] = str(args.work / variable)
    for name, (size, patients) in SIZES.items():
        if not (args.only_real or (raw / name).exists()):
            run("synthesize", "--name", name, "--size", size, "--patients", patients)
    raw.mkdir(parents=True, exist_ok=True)
    for folder in args.real:
        if not (raw / folder.name).exists():
            (raw / folder.name).symlink_to(folder.absolute())
    plans = [(folder.name, *plan) for folder in args.real for plan in REAL_PLANS]
    if not args.only_real:
        plans = PLANS + plans

    print("| Dataset | Configuration | Footprint | FVD | Batch × patch | Budget | Estimate | Peak | Error | Step (s) |")
    for dataset, name, budget, footprint, fvd in plans:
        fixed = [*(["--footprint", footprint] if footprint else []), *(["--fvd", fvd] if fvd else [])]
        run("plan_and_preprocess", "-d", dataset, "-device", "cpu", "-gpu_memory_target", budget, *fixed)
        plan_file = next(args.work.glob(f"nnUNet_preprocessed/*{dataset}/octnnunetPlans.json"))
        plan = json.loads(plan_file.read_bytes())
        settings = plan["configurations"][name]
        settings["short_runs"] = []  # the planned size is to be measured, however short the run
        plan_file.write_text(json.dumps(plan))
        peak = run("train", dataset, name, 0, "--minutes", args.minutes, "--overwrite", "-device", "cpu")
        estimate = settings["estimate"]
        log = next(args.work.glob(f"nnUNet_results/*{dataset}/*__{name}/fold_0/training_log.txt")).read_text()
        steps, seconds = map(int, re.findall(r"(\d+) steps, (\d+) s", log)[-1])
        print(
            f"| {dataset.split('_')[-1]} | {name} | {settings['footprint']:.1%} | {settings['architecture']['fvd']} "
            f"| {settings['batch_size']} × {'·'.join(map(str, settings['patch_size']))} | {budget} "
            f"| {estimate['memory_gb']:.2f} | {peak:.2f} | {estimate['memory_gb'] / peak - 1:+.0%} "
            f"| {estimate['step_seconds']:.2f}, {seconds / (steps - 1):.2f} |{' OVER BUDGET' * (peak > budget)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
