"""Trained folds that have seen their validation patients, or that do not belong together."""

import json
import shutil

import pytest
import SimpleITK as sitk
import torch
from conftest import CARDIAC

from octnnunet.comparison import compare, pipeline
from octnnunet.data.dataset import load_dataset
from octnnunet.data.grouping import group_cases
from octnnunet.data.identity import CaseDigests
from octnnunet.data.splits import Split, stored_splits
from octnnunet.errors import InputError
from octnnunet.inference import Predictor, export_model
from octnnunet.inference.models.checkpoint import FINAL, load_checkpoint, read_run, save_checkpoint
from octnnunet.inference.models.seen import record_seen
from octnnunet.training import train
from octnnunet.training.pretrained import Pretrained

RELEASED = {"seen": [], "all_splits_digest": None}  # what release 0.3 did not record


@pytest.fixture
def fold(trained, monkeypatch):
    monkeypatch.setattr(pipeline, "write_report", lambda *_: None)
    return trained.model_folder(CARDIAC, "octree") / "fold_0"


def rewrite(fold, **changes):
    run, model, _ = load_checkpoint(fold / FINAL, torch.device("cpu"))
    save_checkpoint(fold / FINAL, run.model_copy(update=changes), model, {})


def assert_refused(cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        compare()
    with pytest.raises(InputError, match=cause):
        export_model(1, tmp_path / "model")


@pytest.mark.parametrize("record", [{}, RELEASED])
def test_a_single_fold_that_leaks_is_refused_with_or_without_its_splits(trained, fold, tmp_path, record):
    rewrite(fold, **record)
    split = stored_splits(CARDIAC, trained)[0]
    patients = {case: case for case in split.train + split.val} | {split.val[0]: split.train[0]}
    (trained.raw / CARDIAC / "patients.csv").write_text("case,patient\n" + "\n".join(map(",".join, patients.items())))
    cause = f"scored on .{split.train[0]} and {split.val[0]}"
    assert_refused(cause, tmp_path)
    trained.splits_file(CARDIAC).unlink()
    assert_refused(cause, tmp_path)


def test_a_table_counts_even_if_the_dataset_cannot_be_loaded(trained, fold, tmp_path):
    split = stored_splits(CARDIAC, trained)[0]
    (trained.raw / CARDIAC / "patients.csv").write_text(f"case,patient\n{split.train[0]},A\n{split.val[0]},A")
    assert_refused("too high", tmp_path)


def test_the_stored_splits_show_a_leak_without_the_scans(trained, fold, tmp_path):
    split = stored_splits(CARDIAC, trained)[0]
    leaky = Split(train=[*split.train, split.val[0].replace("_ED", "-sys")], val=split.val)
    trained.splits_file(CARDIAC).write_text(json.dumps([leaky.model_dump()]))
    rewrite(fold, split_digest=leaky.digest)
    shutil.rmtree(trained.raw)
    assert_refused("-sys and", tmp_path)


def test_a_leaky_model_of_nnunets_is_never_ranked(trained, fold):
    model = trained.results / CARDIAC / "nnUNetTrainer__nnUNetPlans__3d_fullres"
    validation = shutil.copytree(fold / "validation", model / "fold_0" / "validation")
    min(validation.glob("*.gz")).unlink()
    assert len(compare().ranking) == 2  # the stored splits show that it did not train on that case
    trained.splits_file(CARDIAC).unlink()
    comparison = compare()
    assert [standing.model for standing in comparison.ranking] == ["octree"] and "too high" in comparison.notes[-1]
    merged = shutil.copytree(validation, model / "crossval_results_folds_0")
    everything = shutil.copytree(fold / "validation", model / "fold_all" / "validation")
    for options in {"models": [model.name]}, *({"add": {"a": f}} for f in (model, validation, merged, everything)):
        with pytest.raises(InputError, match="too high"):
            compare(**options)


def test_folds_of_different_plans_or_splits_are_not_pooled(trained, fold, tmp_path):
    second = shutil.copytree(fold, fold.with_name("fold_1"))
    plan = read_run(fold / FINAL).plan
    for changes, cause in (
        ({"plan": plan.model_copy(update={"outside_window": 0.5})}, "different plans"),
        ({"plan": plan, "split_digest": "other", "all_splits_digest": "other"}, "different splits"),
        (RELEASED, "different splits"),
    ):
        rewrite(second, **changes)
        assert_refused(cause, tmp_path)
        with pytest.raises(InputError, match=cause):
            Predictor.trained(1)
    Predictor.trained(1, folds=[0, 1])
    assert list(export_model(1, tmp_path / "model", folds=[0]).folds) == ["0"]


def pretrained(source, dataset, folders):
    digests = CaseDigests(load_dataset(dataset, folders), folders)
    return Pretrained(source, digests, group_cases(digests), folders)


def renamed(folders, change=lambda image: image, phase=""):
    """Copy the dataset under other names, and return each case's new name."""
    source = load_dataset(1, folders)
    root = folders.raw / "Dataset002_Other"
    names = {case: f"x{index}" for index, case in enumerate(source.cases) if case.endswith(phase)}
    for part in "imagesTr", "labelsTr":
        (root / part).mkdir(parents=True)
    shutil.copy(source.root / "dataset.json", root)
    for case, name in names.items():
        sitk.WriteImage(change(sitk.ReadImage(source.cases[case].images[0])), root / "imagesTr" / f"{name}_0000.mha")
        shutil.copy(source.cases[case].label, root / "labelsTr" / f"{name}.nii.gz")
    return names


@pytest.mark.parametrize("record", [{}, RELEASED])
def test_fine_tuning_knows_the_patients_that_a_model_has_seen(trained, fold, tmp_path, record):
    rewrite(fold, **record)
    export_model(1, model := tmp_path / "model")
    with pytest.raises(InputError, match="has seen the patients of 2 validation"):
        train(1, "octree", 1, pretrained_weights=model)
    assert not fold.with_name("fold_1").exists()

    names = renamed(trained, lambda image: image * 2 + 1024)
    split = stored_splits(CARDIAC, trained)[0]
    seen, unseen = ([names[case] for case in cases] for cases in (split.train, split.val))
    pretrained(model, 2, trained).choose_fold(Split(train=seen, val=unseen))
    with pytest.raises(InputError, match="has seen the patients of 8"):
        pretrained(model, 2, trained).choose_fold(Split(train=unseen, val=seen))


def test_the_other_phase_of_a_seen_patient_is_recognised(trained, fold):
    digests = CaseDigests(load_dataset(1, trained), trained)
    rewrite(fold, seen=[record_seen(digests, [f"synthetic00{patient}_ED" for patient in range(1, 5)])])
    *seen, unseen, also_unseen = renamed(trained, phase="ES").values()
    pretrained(fold / FINAL, 2, trained).choose_fold(Split(train=seen, val=[unseen, also_unseen]))
    with pytest.raises(InputError, match="has seen"):
        pretrained(fold / FINAL, 2, trained).choose_fold(Split(train=[unseen], val=seen))


def test_a_chain_of_fine_tuning_remembers_its_first_model(trained, fold):
    splits = stored_splits(CARDIAC, trained)
    source = pretrained(fold / FINAL, 1, trained)
    narrow = Split(train=splits[2].val, val=[])
    run = read_run(fold / FINAL).model_copy(update={"seen": [record_seen(source.digests, narrow.train)]})
    rewrite(fold, seen=source.start(run, narrow)[0].seen)
    with pytest.raises(InputError, match="has seen"):
        pretrained(fold / FINAL, 1, trained).choose_fold(splits[1])


def test_a_released_model_of_this_dataset_whose_cases_are_unknown_is_refused(trained, fold, tmp_path):
    rewrite(fold, **RELEASED, pretrained_on=CARDIAC)
    assert_refused("started from a model of another fold", tmp_path)
    rewrite(fold, pretrained_on=None, split_digest="lost")
    with pytest.raises(InputError, match="kept no record"):
        train(1, "octree", 1, pretrained_weights=fold / FINAL)
