"""Runs outlast signals, full disks and each other. `tools/check_kills.py` does the same for `kill -9`."""

import errno
import hashlib
import json
import os
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from conftest import CARDIAC
from safetensors.torch import load_file

from octnnunet.cli.train import main
from octnnunet.data.dataset import load_dataset
from octnnunet.data.splits import load_splits
from octnnunet.errors import InputError
from octnnunet.imaging.formats import write_image
from octnnunet.inference.models.checkpoint import FINAL, LATEST, read_run
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.schema.plan import Plan
from octnnunet.textfiles.documents import read_json
from octnnunet.training import Trainer, train
from octnnunet.training.patches import PatchCutter


def at_step(monkeypatch, number, act):
    step = Trainer.step

    def watched(trainer):
        if trainer.steps == number:
            act()
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", watched)


@pytest.mark.parametrize("kind", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_and_the_run_ends_as_if_uninterrupted(quick, monkeypatch, kind):
    [folder] = train(1, "downsampled", "all", epochs=2)
    whole = load_file(folder / FINAL)
    with monkeypatch.context() as patched, pytest.raises(SystemExit) as stop:
        at_step(patched, 3, lambda: os.kill(os.getpid(), kind))
        main("1 downsampled all --epochs 2 --overwrite".split())  # noqa: SIM905
    assert (stop.value.code, read_run(folder / LATEST).history[-1].steps) == (128 + kind, 4)
    train(1, "downsampled", "all", resume=True)
    torch.testing.assert_close(load_file(folder / FINAL), whole, rtol=0, atol=0)


@contextmanager
def small_disk():
    """Yields a function that limits every file to 10 kB."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, before[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_keeps_the_last_checkpoint(quick, monkeypatch, capsys):
    with small_disk() as fill, pytest.raises(SystemExit):
        at_step(monkeypatch, 4, fill)
        main(["1", "downsampled", "all", "--epochs", "3"])
    folder = quick.model_folder(CARDIAC, "downsampled") / "fold_all"
    assert f"{LATEST}: File too large. Make room" in capsys.readouterr().err
    assert read_run(folder / LATEST).history[-1].steps == 3 and not list(folder.glob(".*"))


@pytest.mark.parametrize("ending", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_a_full_disk_leaves_no_half_image(tmp_path, ending, capfd):
    image = sitk.GetImageFromArray(np.random.default_rng(0).random((20, 20, 20)))
    with small_disk() as fill, pytest.raises(OSError, match=f"a{ending}") as failure:
        fill()
        write_image(tmp_path / f"a{ending}", image)
    assert failure.value.errno == errno.EFBIG and not list(tmp_path.iterdir())


def test_a_loss_that_is_not_finite_names_its_case_and_spares_the_checkpoint(quick, monkeypatch):
    cut = PatchCutter.cut

    def poison(*given, **options):
        placement = cut(*given, **options)
        given[-2].fill(np.nan)
        return placement

    at_step(monkeypatch, 4, lambda: monkeypatch.setattr(PatchCutter, "cut", poison))
    with pytest.raises(InputError, match="loss is nan.*step 4, on synthetic00"):
        train(1, "dense", "all", epochs=3)
    assert all(each.isfinite().all() for each in load_file(next(quick.results.rglob(LATEST))).values())


def cache_of(folders):
    return CaseCache(load_dataset(1, folders), read_json(folders.plan_file(CARDIAC), Plan), folders)


def newly_cached(folders):
    before = set(folders.preprocessed.rglob("*.npz"))
    (cache := cache_of(folders)).fill(cache.dataset.cases, 2)
    return sorted(f"{path.name[:15]} {path.suffixes[-2]}" for path in set(folders.preprocessed.rglob("*.npz")) - before)


def test_exactly_the_caches_that_a_change_affects_are_made_again(trained):
    root = trained.raw / CARDIAC
    assert newly_cached(trained) == []  # the files are copies
    image = sitk.ReadImage(path := root / "imagesTr" / "synthetic001_ED_0000.nii.gz")
    path.unlink()
    sitk.WriteImage(sitk.DICOMOrient(image, "RAS"), path := path.with_name("synthetic001_ED.mhd"))
    assert newly_cached(trained) == []
    stat, data = path.with_suffix(".raw").stat(), path.with_suffix(".raw")
    data.write_bytes(b"\1\0" + data.read_bytes()[2:])
    os.utime(data, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    sitk.WriteImage(sitk.ReadImage(label := root / "labelsTr" / "synthetic002_ES.nii.gz") > 0, label)
    for each in list(root.glob("*/synthetic003_ES*")):
        each.rename(each.with_name(each.name.replace("003", "077")))
    assert newly_cached(trained) == [
        "synthetic001_ED .image", "synthetic002_ES .label", "synthetic077_ES .image", "synthetic077_ES .label",
    ]  # fmt: skip
    plan = json.loads((path := trained.plan_file(CARDIAC)).read_bytes())
    plan["configurations"]["octree"]["footprint"] = 0.2
    path.write_text(json.dumps(plan))
    assert newly_cached(trained) == []
    plan["preprocessing"]["sampling"]["spacing"] = [8, 8, 8]
    path.write_text(json.dumps(plan))
    assert len(newly_cached(trained)) == 24


def test_caches_named_by_an_earlier_release_are_still_used(trained):
    cache, name = cache_of(trained), "synthetic001_ED"
    stats = [path.stat() for path in (*cache.dataset.cases[name].images, cache.dataset.cases[name].label)]
    dated = hashlib.sha256(repr([(stat.st_size, stat.st_mtime_ns) for stat in stats]).encode()).hexdigest()[:12]
    for path, kind in zip(cache.files(name), ("image", "label"), strict=True):
        path.rename(path.with_name(f"{name}.{dated}.{kind}.npz"))
    assert newly_cached(trained) == []


def test_folds_that_start_together_preprocess_each_case_once(trained, monkeypatch):
    shutil.rmtree(cache_of(trained).folder)
    made, make = [], CaseCache._make
    monkeypatch.setattr(CaseCache, "_make", lambda cache, name: made.append(name) or make(cache, name))
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda _: newly_cached(trained), range(5)))
    assert len(made) == 12


def test_a_duplicate_image_never_lies_on_both_sides(raw, folders):
    image = sitk.ReadImage(raw / "imagesTr" / "synthetic001_ED_0000.nii.gz", sitk.sitkFloat32)
    sitk.WriteImage(sitk.DICOMOrient(image, "RAS"), raw / "imagesTr" / "zz.nrrd")
    shutil.copy(raw / "labelsTr" / "synthetic001_ED.nii.gz", raw / "labelsTr" / "zz.nii.gz")
    dataset = load_dataset(1, folders)
    assert all(("zz" in split.val) == ("synthetic001_ES" in split.val) for split in load_splits(dataset, folders))
    folders.splits_file(dataset.name).write_text(json.dumps([{"train": ["synthetic001_ED"], "val": ["zz"]}]))
    with pytest.raises(InputError, match="same image .synthetic001_ED and zz"):
        load_splits(dataset, folders)
