"""What `sbatch` is given. A stand-in keeps the script and refuses it."""

import json
import os
import shlex
import shutil

import pytest
from commands import refusal, run
from conftest import CARDIAC

from octnnunet.errors import InputError
from octnnunet.study import run_study
from octnnunet.study.job import Job
from octnnunet.study.slurm_settings import read_settings


@pytest.fixture
def script_for(trained, tmp_path, monkeypatch, capsys):
    for name, body in {"srun": "", "sbatch": f'cp "$1" {tmp_path}/script; echo refused >&2; exit 1'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def submit(options):
        with pytest.raises(SystemExit):
            run("study -d 1", *shlex.split(options))
        assert "not accepted" in capsys.readouterr().err
        return (tmp_path / "script").read_text().replace("#SBATCH ", "").splitlines()

    return submit


@pytest.mark.parametrize(
    ("time", "minutes"),
    [(90, 90), ("90", 90), ("90:30", 91), ("10:00:00", 600), ("2-0", 2880), ("1-2:30", 1590), ("1-00:00:01", 1441)],
)
def test_time_takes_each_form_of_sbatchs_manual(time, minutes):
    assert read_settings({"time": time}) == read_settings({"timeout_min": time}) == {"time": minutes}


@pytest.mark.parametrize(
    "settings",
    [{"time": "10h"}, {"time": 1, "timeout_min": 1}, {"mem": 32}, {"comment": "a\nb"}, {"nodes": "x"}, {"setup": 3}],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InputError, match=f"Slurm setting {next(iter(settings))}"):
        read_settings(settings)


def test_settings_reach_the_script_as_they_were_meant(script_for):
    lines = script_for(
        "--slurm time=10:00:00 'setup=module load cuda' 'setup=export A=1' teardown=date cpus-per-task=4 account=007 "
        "exclusive=true mem_per_cpu=4G gres=gpu:a100:1 'srun_args=--cpu-bind none' additional_parameters=nice=5"
    )
    flags = {"--time=600", "--cpus-per-task=4", "--account=007", "--exclusive", "--mem-per-cpu=4G", "--nice=5"}
    assert {*flags, "--gres=gpu:a100:1", "date"} <= set(lines)
    assert lines[lines.index("module load cuda") + 1] == "export A=1"
    assert any(line.startswith("srun") and " --cpu-bind none " in line for line in lines)
    assert not any(line.startswith(("--mem=", "--gpus")) for line in lines)


def test_jobs_ask_for_the_plans_memory(script_for, trained):
    plan = json.loads(trained.plan_file(CARDIAC).read_bytes())
    plan["configurations"]["dense"]["estimate"]["memory_gb"] = 20
    trained.plan_file(CARDIAC).write_text(json.dumps(plan))
    assert {"--mem=32G", "--gpus-per-node=1", "--time=1440"} <= set(script_for("--slurm"))
    on_cpu = script_for("-device cpu --slurm")
    assert "--mem=24G" in on_cpu and "--gpus-per-node=1" not in on_cpu
    lines = script_for("--slurm mem=none gpus=v100:1")
    assert "--gpus-per-node=v100:1" in lines and not any("--mem" in line for line in lines)


def test_a_cluster_is_not_planned_for_by_the_cpu_that_submits(script_for, trained, capsys):
    shutil.rmtree(trained.preprocessed)
    assert "-device cuda -gpu_memory_target" in refusal(capsys, "study -d 1 --slurm")
    assert "partion" in refusal(capsys, "study -d 1 --slurm partion=gpu")


def test_runs_on_listed_gpus_need_one_and_know_how_many_they_are(trained, monkeypatch):
    monkeypatch.setattr(Job, "command", lambda job: ["sh", "-c", f"echo {job.device} $OCTNNUNET_RUNS >&2; exit 1"])
    with pytest.raises(InputError, match="failed: cuda 3"):
        run_study(1, gpus=[0, 1, 2])
