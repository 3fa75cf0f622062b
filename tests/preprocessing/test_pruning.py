import shutil

import SimpleITK as sitk
from conftest import CARDIAC

from octnnunet.comparison.scores import collect_scores
from octnnunet.data.dataset import load_dataset
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.preprocessing.cache import sources_name
from octnnunet.preprocessing.pruning import remove_withdrawn
from octnnunet.training.fold_folder import claim


def test_nothing_is_kept_of_a_withdrawn_patient_or_a_replaced_label(trained, tmp_path):
    [cache] = trained.preprocessed.glob("*/octnnunetCache_*")
    (cache / "copies_0").mkdir()
    for image in cache.glob("*.image.npz"):
        case = image.name.split(".")[0]
        sources = sources_name([image, *cache.glob(f"{case}.*.label.npz")])
        (cache / "copies_0" / f"{case}.0.{sources}.image.npz").touch()
    shutil.copytree(cache, cache.with_name("octnnunetCache_of_another_plan"))
    (cache / "mine.npz").touch()
    first, *_, last = sorted(trained.results.glob("*/*/fold_0/validation/*.nii.gz"))
    patient = first.name.split("_")[0]
    for path in list(trained.raw.rglob(f"{patient}*")):
        path.unlink()
    label = trained.raw / CARDIAC / "labelsTr" / last.name
    sitk.WriteImage(sitk.ReadImage(label) > 0, label)
    before = set(trained.preprocessed.rglob("*.npz"))

    dataset = load_dataset(1, trained)
    with claim(first.parents[1]):  # a training is running
        remove_withdrawn(dataset, trained)
    assert set(trained.preprocessed.rglob("*.npz")) == before
    plan_and_preprocess(1, preprocess=False, configurations=["downsampled"], whole_scans=True)
    assert not list(tmp_path.rglob(f"{patient}*")) and last.exists()
    assert not list(tmp_path.rglob(f"{last.name[:15]}*.zip")) and list(tmp_path.rglob("*.zip"))
    others = [path for path in before if not path.exists() and patient not in path.name]
    assert [path.name[:15] for path in others] == [last.name[:15]] * 6  # two labels and a copy, in each of two caches
    scores = collect_scores(trained.results / CARDIAC, dataset, {}, tmp_path)
    assert patient not in set(scores.table["patient"]) and "no longer in the dataset" in scores.notes[0]
