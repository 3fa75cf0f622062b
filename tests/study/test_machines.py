import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import submitit
import torch
from conftest import CARDIAC
from safetensors.torch import load_file

from octnnunet.errors import InputError
from octnnunet.inference.models.checkpoint import FINAL, LATEST, read_run
from octnnunet.study import pipeline, run_study
from octnnunet.study.job import Job
from octnnunet.training import train


def edit_plan(folders, name, **changes):
    """Leaves that one configuration, and one fold."""
    plan = json.loads((path := folders.plan_file(CARDIAC)).read_bytes())
    plan["configurations"] = {"only": plan["configurations"][name] | changes}
    path.write_text(json.dumps(plan))
    (path := path.with_name("splits_final.json")).write_text(json.dumps(json.loads(path.read_bytes())[:1]))
    return folders.model_folder(CARDIAC, "only") / "fold_0"


def test_two_processes_train_as_one_does(quick):
    """Three samples, so that their shares are unequal.

    One step, because each further one can amplify a rounding error a hundredfold. `test_trainer_plugins.py` compares
    the losses of several.
    """
    folder = edit_plan(quick, "octree", batch_size=3, recipe={"epochs": 1, "steps_per_epoch": 1})
    train(1, "only", 0, epochs=1)
    alone, loss = load_file(folder / FINAL), read_run(folder / FINAL).history[0].loss
    line = "1 only 0 --epochs 1 --overwrite -num_gpus 2 -device cpu"
    subprocess.run([Path(sys.executable).with_name("octnnunet_train"), *line.split()], check=True, timeout=200)
    run = read_run(folder / FINAL)
    assert run.hardware.startswith("2 × ") and run.history[0].loss == pytest.approx(loss, rel=1e-4)
    together = load_file(folder / FINAL)
    assert torch.cat([(together[name] - alone[name]).abs().flatten() for name in alone]).mean() < 1e-6
    assert (folder / "validation" / "summary.json").exists()


TWO_PROCESSES = """
import os, sys, torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from octnnunet.training.processes import Processes

rank, meeting = int(sys.argv[1]), sys.argv[2]
distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
processes = Processes(rank, 2, distributed.new_group(backend="gloo"))
network = DistributedDataParallel(torch.nn.Linear(2, 1))

def step(inputs=2):
    with processes.exchanging():
        network(torch.ones(inputs)).sum().backward()

def report(work):
    try:
        work()
    except Exception as error:
        print(type(error).__name__, error, flush=True)

if rank == 0:
    report(lambda: step(inputs=3))
processes.wait_for_all()
if rank == 1:
    os._exit(0)
for work in step, lambda: processes.total(torch.ones(1)), lambda: processes.maximum(1), processes.from_first:
    report(work)
os._exit(0)
"""


def test_a_process_that_has_ended_is_told_from_a_failure_of_ones_own(tmp_path):
    command = [sys.executable, "-c", TWO_PROCESSES]
    with subprocess.Popen([*command, "1", tmp_path / "meeting"]):
        first = subprocess.run([*command, "0", tmp_path / "meeting"], stdout=subprocess.PIPE, text=True, timeout=200)
    own, *others = first.stdout.splitlines()
    assert own.startswith("RuntimeError")
    assert others == ["InputError Another process of this training has ended, so this one does too."] * 4


def test_a_pre_empted_job_saves_is_queued_again_and_ends_with_the_same_weights(quick, tmp_path, monkeypatch):
    folder = edit_plan(quick, "downsampled")
    train(1, "only", 0, epochs=15)
    whole = load_file(folder.rename(tmp_path / "whole") / FINAL)
    (executor := submitit.LocalExecutor(tmp_path / "logs")).update_parameters(timeout_min=30, signal_delay_s=1)

    def pre_empting(jobs, **_):
        while not (folder / LATEST).exists() and not jobs[0].done():
            time.sleep(0.01)
        for kind in signal.SIGTERM, signal.SIGUSR2:  # as Slurm sends them
            os.kill(psutil.Process(int(jobs[0].job_id)).children()[0].pid, kind)
        return jobs

    monkeypatch.setattr(submitit.helpers, "as_completed", pre_empting)
    monkeypatch.setattr(pipeline, "compare", lambda *_, **__: None)
    run_study(1, epochs=15, executor=executor)
    assert "Continuing from step" in (folder / "training_log.txt").read_text()
    torch.testing.assert_close(load_file(folder / FINAL), whole, rtol=0, atol=0)


def test_each_gpu_gets_one_run_at_a_time_and_a_dead_one_is_named(trained, tmp_path, monkeypatch):
    program = """if True:
        import os, sys, time
        os.mkdir(gpu := os.environ["nnUNet_results"] + "/gpu" + os.environ["CUDA_VISIBLE_DEVICES"])
        time.sleep(0.05)
        os.rmdir(gpu)
        open(gpu + ".log", "a").write("run")
        sys.argv[1] == "dense fold 3" and os.kill(os.getpid(), 9)
    """
    monkeypatch.setattr(Job, "command", lambda job: [sys.executable, "-c", program, str(job)])
    with pytest.raises(InputError, match="^dense fold 3 failed: it was killed by signal 9[^\n]*$"):
        run_study(1, gpus=[4, 7])
    counts = [(trained.results / f"gpu{gpu}.log").read_text().count("run") for gpu in (4, 7)]
    assert sum(counts) == 4 * 5 - 1 and min(counts) > 0


def test_slurm_gets_one_array_with_the_settings(trained, tmp_path, monkeypatch):
    for name, script in {
        "srun": "",
        "sbatch": f'cp "$1" {tmp_path}/script; echo no such partition >&2; exit 1',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(InputError, match="no such partition"):
        run_study(1, slurm={"partition": "gpu", "timeout_min": 90})
    script = (tmp_path / "script").read_text()
    assert all(f"#SBATCH --{each}" in script for each in ("array=0-18", "partition=gpu", "time=90", "gpus-per-node=1"))
