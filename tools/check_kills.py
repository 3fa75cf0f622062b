"""Kill the commands at random with SIGKILL, rerun them, and compare every result with an uninterrupted run's.

Half of the kills come at a random time, and half just before a random change to a file, where they can do most harm.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import torch
from safetensors.torch import load_file

from octnnunet.data.folders import VARIABLES, Folders
from octnnunet.data.synthetic import synthesize_cardiac

LAUNCHER = """
import atexit, importlib, itertools, os, sys
_, module, fatal, *arguments = sys.argv
changes = itertools.count()
def watch(event, details):
    opens = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
    writes = opens or event in ("os.rename", "os.remove", "os.mkdir")
    if writes and os.path.abspath(str(details[0])).startswith(os.getcwd()) and next(changes) == int(fatal):
        os.kill(os.getpid(), 9)
sys.addaudithook(watch)
atexit.register(lambda: print(next(changes)))
importlib.import_module("octnnunet.cli." + module).main(arguments)
"""
COMMANDS = {
    "importing": ("Heart --images {0}/imagesTr --labels {0}/labelsTr --channels CT --label_names LV=1 LA=2", 1),
    "plan": ("-d 1 -c octree --fvd 4 --batch_size 1 --footprint 0.3 -gpu_memory_target 4", 1),
    "train": ("1 octree 0 --epochs 4 --seed 3 --c", 12),
    "predict": ("-d 1 -i {0}/imagesTr -o masks --meshes", 2),
    "evaluate": ("{0}/labelsTr masks", 1),
    "compare": ("", 1),
}  # with the most kills of each in a round


def launch(name, source, folder, fatal=-1, seconds=None):
    """Whether the command finished, and its output."""
    environment = os.environ | {variable: str(folder / variable) for variable in VARIABLES}
    arguments = [each.format(source) for each in COMMANDS[name][0].split()]
    process = subprocess.Popen(
        [sys.executable, "-c", LAUNCHER, name, str(fatal), *arguments],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        output = process.communicate(timeout=seconds)[0]
    except subprocess.TimeoutExpired:
        process.kill()
        output = process.communicate()[0]
    # An import that was killed after its last step is complete, and says so by refusing.
    finished = process.returncode == 0 or (name == "importing" and "Heart exists" in output)
    if not finished and process.returncode != -signal.SIGKILL:
        sys.exit(f"{name} failed in {folder}:\n{output}")
    return finished, output


def results(folder):
    names = (
        "masks/*.gz",
        "masks/*.stl",
        "masks/**/*.csv",
        "*/*/*/fold_0/validation/*.gz",
        "*/*/comparison/per_case.csv",
    )
    files = {str(path.relative_to(folder)): path.read_bytes() for name in names for path in folder.glob(name)}
    return files, load_file(next(folder.rglob("checkpoint_final.safetensors")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new scratch folder")
    parser.add_argument("--kills", type=int, default=50, help="of training; the other commands get their share")
    args = parser.parse_args()
    work = args.work.absolute()
    rng = random.Random(0)
    kills = Counter()
    lengths = {}
    source = synthesize_cardiac(patients=5, size=24, folders=Folders.under(work / "source"))
    whole = work / "uninterrupted"
    whole.mkdir()
    for name in COMMANDS:
        start = time.monotonic()
        _, output = launch(name, source, whole)
        lengths[name] = time.monotonic() - start, int(output.split()[-1])
    expected = results(whole)
    while kills["train"] < args.kills:
        folder = work / "killed"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, (seconds, changes) in lengths.items():
            for attempt in range(COMMANDS[name][1]):
                reach = 0.7 / (1 + attempt)  # less is left to do each time, but starting takes as long
                moments = {
                    "fatal": rng.randrange(int(reach / 0.7 * changes)),
                    "seconds": rng.uniform(0.3, 0.3 + reach) * seconds,
                }
                when = dict([rng.choice(list(moments.items()))])
                if launch(name, source, folder, **when)[0]:
                    break
                kills[name] += 1
            else:
                launch(name, source, folder)
        files, weights = results(folder)
        torch.testing.assert_close(weights, expected[1], rtol=0, atol=0)
        if files != expected[0]:
            sys.exit(f"The results in {folder} differ from those in {whole}.")
        print(f"The same weights and {len(files)} files after {kills.total()} kills: {json.dumps(kills)}", flush=True)


if __name__ == "__main__":
    main()
