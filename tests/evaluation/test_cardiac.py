import numpy as np
import pytest

from octnnunet.data.description import Description
from octnnunet.evaluation.cardiac import measured_function
from octnnunet.evaluation.function import find_chambers, is_myocardium

CHAMBERS = ["RV", "LV", "LA"]


def volume(label, millilitres, **cells):
    unknown = dict.fromkeys(["phase", "frame", "rr_percent", "model", "needs_look", "bsa_m2"])
    return unknown | {"mask": "p", "case": "p", "patient": "p", "label": label, "volume_ml": millilitres} | cells


def by_label(volumes, chambers=CHAMBERS):
    return {row["label"]: row for row in measured_function(volumes, chambers)}


def cells(row, *names):
    return pytest.approx([row[name] for name in names], nan_ok=True)


def test_the_hearts_parts_are_known_by_their_names():
    names = ["LV", "right ventricle", "LA", "heart_atrium_right", "LA wall", "LVmyo", "LV wall", "heart_myocardium"]
    names += ["myoma", "myocardial scar", "psoas muscle", "aorta", "lateral lobe"]
    labels = {name: value for value, name in enumerate(["background", *names])}
    description = Description(channel_names={0: "CT"}, labels=labels)
    assert find_chambers(description, None) == names[:4] and find_chambers(description, ["lv"]) == ["LV"]
    assert list(filter(is_myocardium, names)) == names[5:8]


def test_a_patients_results_equal_those_worked_out_by_hand():
    phases = {"ED": {"LV": 150, "RV": 160, "LA": 30, "myo": 120}, "ES": {"LV": 60, "RV": 80, "LA": 75, "myo": 124}}
    rows = by_label([volume(*item, phase=phase, bsa_m2=2) for phase in phases for item in phases[phase].items()])
    names = ["sv_ml", "ef", "edv_ml_m2", "esv_ml_m2", "sv_ml_m2", "mass_g", "mass_g_m2"]
    assert cells(rows["LV"], *names) == [90, 0.6, 75, 30, 45, np.nan, np.nan]
    assert cells(rows["RV"], *names) == [80, 0.5, 80, 40, 40, np.nan, np.nan]
    assert cells(rows["LA"], *names) == [45, 0.6, 15, 37.5, 22.5, np.nan, np.nan]
    assert cells(rows["myo"], *names) == [np.nan, np.nan, 60, 62, np.nan, 126, 63]


@pytest.mark.parametrize("seed", range(5))
def test_a_cine_gives_each_chambers_extremes_and_weighs_the_wall_at_the_left_ventricles(seed):
    curves = dict(zip([*CHAMBERS, "myo"], np.random.default_rng(seed).uniform(20, 200, (4, 10)), strict=True))
    frames = [(label, frame, value) for label, curve in curves.items() for frame, value in enumerate(curve)]
    rows = by_label([volume(label, value, frame=frame, rr_percent=5 + 10 * frame) for label, frame, value in frames])
    for label in CHAMBERS:
        assert rows[label]["ef"] == pytest.approx(np.ptp(curves[label]) / curves[label].max())
    assert rows["LV"]["ed_rr_percent"] == 5 + 10 * curves["LV"].argmax()
    assert (rows["LA"]["ed_frame"], rows["LA"]["es_frame"]) == (curves["LA"].argmin(), curves["LA"].argmax())
    assert rows["myo"]["mass_g"] == pytest.approx(1.05 * curves["myo"][curves["LV"].argmax()])


def test_a_wall_alone_has_no_end_diastole_in_a_cine():
    rows = by_label([volume("myo", 100, frame=frame) for frame in range(2)])
    assert rows["myo"]["mass_g"] is None and "no chamber" in rows["myo"]["problem"]
