"""Time `octnnunet_compare` on eight folders of synthetic predictions: once with scoring, then with the scores kept."""

import argparse
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from octnnunet.comparison import compare
from octnnunet.data.folders import VARIABLES, Folders
from octnnunet.data.synthetic import synthesize_cardiac


def write_predictions(labels, folders):
    """Fill each folder with randomly stretched copies of the labels, each folder's a little worse than the last."""
    rng = np.random.default_rng(0)
    for path in sorted(labels.iterdir()):
        truth = sitk.ReadImage(path)
        for index, folder in enumerate(folders):
            folder.mkdir(exist_ok=True)
            error = sitk.AffineTransform(3)
            error.SetCenter([80] * 3)
            error.Scale(rng.normal(1, 0.02 + 0.005 * index, 3).tolist())
            prediction = sitk.Resample(truth, error, sitk.sitkNearestNeighbor)
            sitk.WriteImage(prediction, folder / path.name, useCompression=True)


@contextmanager
def timed(title):
    """Print how long the block takes."""
    start = time.perf_counter()
    yield
    print(f"{title}: {time.perf_counter() - start:.1f} s", flush=True)


def main():
    """Make the data unless the folder has it, and time the command twice and the call once."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a scratch folder")
    parser.add_argument("--models", type=int, default=8)
    parser.add_argument("--patients", type=int, default=100, help="each has two scans")
    parser.add_argument("--size", type=int, default=64)
    args = parser.parse_args()
    work = args.work.absolute()
    folders = Folders.under(work)
    added = {f"model{index}": work / f"model{index}" for index in range(args.models)}
    if not folders.raw.exists():
        root = synthesize_cardiac(patients=args.patients, size=args.size, folders=folders)
        write_predictions(root / "labelsTr", added.values())

    command = [Path(sys.executable).with_name("octnnunet_compare"), "--add"]
    command += [f"{name}={folder}" for name, folder in added.items()]
    environment = {name: str(work / name) for name in VARIABLES}
    for title in ("Command, scoring", "Command, scores kept"):
        with timed(title):
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    with timed("API, scores kept"):
        compare(add=added, folders=folders)


if __name__ == "__main__":
    main()
