"""Plan, train and predict synthetic whole-body scans with 117 labels, and with the same structures as 2 labels.

It prints each command's time and peak memory. Minutes of training do not teach 117 labels, so no Dice is given.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from speed.commands import ours
from speed.timing import Bench, in_new_process

STRUCTURES = 117
CASES = 2
PLACES = (13, 3, 3)  # a structure lies in each
SPACING = 0.9


def body(shape, seed):
    """A cylinder of soft tissue in air, with ellipsoids that each have an intensity of their own."""
    rng = np.random.default_rng(seed)
    _, y, x = np.ogrid[: shape[0], -1 : 1 : shape[1] * 1j, -1 : 1 : shape[2] * 1j]
    image = np.broadcast_to(np.where((y / 0.75) ** 2 + (x / 0.9) ** 2 < 1, -80, -1000), shape).astype(np.int16)
    labels = np.zeros(shape, np.uint8)
    room = (np.multiply(shape, (1, 0.5, 0.6)) / PLACES).astype(int)
    first = (shape - room * PLACES) // 2
    for value, place in enumerate(np.ndindex(PLACES), start=1):
        start = first + room * place
        box = tuple(map(slice, start, start + room, strict=True))
        axes = np.ogrid[tuple(slice(-1, 1, side * 1j) for side in room)]
        inside = sum((axis / rng.uniform(0.7, 1)) ** 2 for axis in axes) < 1
        labels[box][inside] = value
        image[box][inside] = 10 * (value * 37 % STRUCTURES)
    for plane in image:
        plane += rng.integers(-15, 16, plane.shape, np.int16)
    return image, labels


def write(volume, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = sitk.GetImageFromArray(volume)
    image.SetSpacing([SPACING] * 3)
    sitk.WriteImage(image, path)


def write_dataset(folder, shape, structures):
    for case in range(CASES):
        image, labels = body(shape, case)
        merged = np.append(0, np.arange(STRUCTURES) % structures + 1).astype(np.uint8)
        write(image, folder / "imagesTr" / f"body{case}_0000.nii")
        write(merged[labels], folder / "labelsTr" / f"body{case}.nii")
    names = {f"structure{value}" if value else "background": value for value in range(structures + 1)}
    (folder / "patients.csv").write_text("case,patient\n" + "".join(f"body{case},{case}\n" for case in range(CASES)))
    fields = {"channel_names": {"0": "CT"}, "labels": names, "file_ending": ".nii"}
    (folder / "dataset.json").write_text(json.dumps(fields))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a scratch folder")
    parser.add_argument("--shape", type=int, nargs=3, default=(600, 512, 512))
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--gb", type=float, default=6)
    parser.add_argument("--labels", type=int, nargs="+", default=(2, STRUCTURES))
    args = parser.parse_args()
    bench = Bench(args.work.absolute(), tuple(args.shape), None)
    for structures in args.labels:
        folder = bench.root / "nnUNet_raw" / f"Dataset{structures:03}_Body{structures}"
        if not (folder / "dataset.json").exists():
            in_new_process(write_dataset, folder, bench.shape, structures)
        scan = folder / "imagesTr" / "body0_0000.nii"
        commands = {
            "plan_and_preprocess": ("-d", structures, "-gpu_memory_target", args.gb),
            "train": (structures, "octree", 0, "--minutes", args.minutes, "--c"),
            "predict": ("-d", structures, "-i", scan, "-o", bench.root / f"masks{structures}", "--overwrite"),
        }
        for command, options in commands.items():
            seconds, memory = bench.run(ours(command), *options, "-device", "cpu")
            bench.report(f"{structures} labels, `octnnunet_{command}`", seconds)
            bench.report("… peak memory", memory, unit="GB")


if __name__ == "__main__":
    main()
