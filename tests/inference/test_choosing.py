import json
import logging
import shutil

import pytest
from commands import refusal, run

from octnnunet.inference.models.choosing import best_configuration


@pytest.fixture
def add_fold(trained, tmp_path):
    """Give a configuration a finished fold with these Dice scores by case, in place of the one that was trained."""
    [fold] = trained.results.glob("*/*/fold_0")
    template = shutil.move(fold, tmp_path / "template")

    def add(configuration, number, **dice):
        model = fold.parent.with_name(fold.parent.name.removesuffix("octree") + configuration)
        path = shutil.copytree(template, model / f"fold_{number}") / "validation" / "summary.json"
        summary = json.loads(path.read_bytes())
        case = summary["metric_per_case"][0]
        cases = [case | {"case": name, "metrics": {"1": {"Dice": score}}} for name, score in dice.items()]
        path.write_text(json.dumps(summary | {"metric_per_case": cases}))

    return add


def test_the_best_configuration_is_chosen_on_shared_cases_so_an_easy_fold_wins_nothing(add_fold, caplog):
    caplog.set_level(logging.INFO, "octnnunet")
    assert best_configuration(1) == "octree"
    add_fold("downsampled", 0, a=0.9, b=0.9)
    assert best_configuration(1) == "downsampled"
    add_fold("octree", 0, a=0.92, b=0.92)
    add_fold("octree", 1, c=0.5, d=0.5)
    assert best_configuration(1) == "octree" and "0.920 and that of downsampled 0.900, on 2" in caplog.text
    add_fold("dense", 2, e=0.99)
    assert best_configuration(1) == "octree"
    assert best_configuration(1, folds=[2]) == "dense"
    add_fold("downsampled", 1, c=0.6, d=0.6)
    assert best_configuration(1) == "downsampled"
    assert best_configuration(1, folds=[0]) == "octree"


def test_an_export_takes_the_best_configuration(trained, tmp_path, capsys):
    [model] = trained.results.glob("*/*__octree")
    model.rename(model.with_name(model.name.removesuffix("octree") + "dense"))
    run("export -d 1 -o", tmp_path / "model.octnnunet")
    assert "Taking the configuration dense" in "".join(capsys.readouterr())


def test_a_model_of_nnunet_is_named_as_such(folders, tmp_path, capsys):
    fold = folders.results / "Dataset001_Cardiac" / "nnUNetTrainer__nnUNetPlans__3d_fullres" / "fold_0"
    fold.mkdir(parents=True)
    checkpoint = fold / "checkpoint_final.pth"
    checkpoint.write_bytes(b"PK\x03\x04" + bytes(100))
    for model in ("-d 1", *(f"-m {path}" for path in (checkpoint, *checkpoint.parents[:3]))):
        assert "nnU-Net's weights do not fit" in refusal(capsys, f"predict -i {tmp_path} -o {tmp_path}/masks {model}")
