import os
import shutil

import pytest
from conftest import CARDIAC

from octnnunet.errors import InputError
from octnnunet.inference import export_model
from octnnunet.training import train


def test_an_export_states_the_scores_against_the_labels_as_they_are(trained, tmp_path):
    for mask in trained.results.glob("*/*/fold_0/validation/*.nii.gz"):
        os.utime(shutil.copy(mask, trained.raw / CARDIAC / "labelsTr"), (1, 1))
    assert export_model(1, tmp_path / "model.octnnunet").scores["LV"]["Dice"] == 1


def test_training_removes_a_withdrawn_patients_caches_before_it_refuses_their_folds(trained):
    for path in list(trained.raw.rglob("synthetic003*")):
        path.unlink()
    with pytest.raises(InputError, match="synthetic003"):
        train(1, "octree", 1, epochs=1)
    assert not list(trained.preprocessed.rglob("synthetic003*"))
