import os
import shutil

from conftest import CARDIAC

from octnnunet.training import train


def test_continuing_a_finished_fold_validates_it_again_only_if_a_label_has_other_content(trained):
    mask = min(trained.results.glob("*/*/fold_0/validation/*.nii.gz"))
    label = trained.raw / CARDIAC / "labelsTr" / mask.name
    postprocessing = mask.parents[1] / "postprocessing.json"
    postprocessing.unlink()
    label.touch()
    train(1, "octree", 0, resume=True, device="cpu")
    assert not postprocessing.exists()
    os.utime(shutil.copy(mask, label), (1, 1))
    [summary] = train(1, "octree", 0, resume=True, device="cpu").values()
    assert summary.metric_per_case[0].metrics[1]["Dice"] == 1 and postprocessing.exists()
