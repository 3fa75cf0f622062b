"""Peak memory of each command on 200 and on 2,000 small synthetic cases, and over a long training. Needs Linux."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from octnnunet.data.folders import VARIABLES, Folders
from octnnunet.data.synthetic import synthesize_cardiac

COMMANDS = (
    "plan_and_preprocess -d 1 -c octree --fvd 4 --batch_size 1 --footprint 0.3",
    "train 1 octree 0 --epochs 20 --overwrite",
    "predict -d 1 -i nnUNet_raw/Dataset001_Cardiac/imagesTr -o masks --overwrite",
    "compare",
)
LONG = "train 1 octree 0 --epochs 200 --overwrite"


def measure(line, folder):
    name, *arguments = line.split()
    environment = os.environ | {variable: str(folder / variable) for variable in VARIABLES}
    command = [Path(sys.executable).with_name(f"octnnunet_{name}"), *arguments]
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{line} failed.")
    print(f"{folder.name} cases, {line}: {usage.ru_maxrss / 1024:.0f} MB, {usage.ru_utime:.0f} s of CPU", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a scratch folder")
    work = parser.parse_args().work.absolute()
    for cases in (200, 2000):
        folder = work / str(cases)
        folders = Folders.under(folder)
        if not folders.raw.exists():
            synthesize_cardiac(patients=cases // 2, size=32, folders=folders)
        for line in COMMANDS:
            measure(line, folder)
    measure(LONG, work / "200")


if __name__ == "__main__":
    main()
