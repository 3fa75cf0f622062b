import html
import json
import os
import shutil
import subprocess
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from conftest import CARDIAC
from manual import blocks, section

from octnnunet.comparison import compare, report, store
from octnnunet.comparison.fairness import find_repeats
from octnnunet.comparison.ranking import _verdict
from octnnunet.comparison.scores import collect_scores
from octnnunet.data.dataset import load_dataset
from octnnunet.data.folders import Folders
from octnnunet.data.synthetic import synthesize_cardiac
from octnnunet.errors import InputError
from octnnunet.evaluation.summary import score_case
from octnnunet.reporting.page import Page
from octnnunet.statistics.paired import paired_tests
from octnnunet.training import train

HOSTILE = "=1+1<script>$\\oops$ & 50%_心"


def changed(source, target, change):
    shutil.copytree(source, target)
    for path in target.iterdir():
        sitk.WriteImage(change(sitk.ReadImage(path), path.name), path)
    return target


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """Nine patients, and three folders of predictions: perfect, shifted, and shifted with one ventricle missed."""
    root = tmp_path_factory.mktemp("three")
    labels = synthesize_cardiac(patients=9, size=20, folders=(folders := Folders.under(root))) / "labelsTr"
    shifted = changed(labels, root / "shifted", lambda image, _: sitk.CyclicShift(image, [1, 0, 0]))
    missing = changed(shifted, root / "missing", lambda image, name: image * (image != 1) if "3_ES" in name else image)
    return compare(add={HOSTILE: shifted, "truth": labels, "[missing]": missing}, folders=folders)


def table(comparison, name):
    return pd.read_csv(comparison.report.with_name(f"{name}.csv"))


def test_the_better_model_wins_by_patient(three):
    assert [(s.rank, s.model, s.missed) for s in three.ranking] == [
        (1, "truth", 0),
        (2, HOSTILE, 0),
        (3, "[missing]", 1),
    ]
    assert (three.patients, three.cases, three.ranking[0].first_share) == (9, 18, 1)
    assert three.pairwise[0].p_holm == 6 * 2 / 2**9  # nine wins of nine, not eighteen of eighteen
    assert three.verdict[:2] == ["truth ranks first.", f"In Dice, truth is better than {HOSTILE} and [missing]."]
    assert len(table(three, "per_case")) == 3 * 18 * 2
    assert json.loads(three.report.with_name("comparison.json").read_bytes())["ranking"][0]["Dice"] == 1


def test_a_missed_ventricle_counts_against_the_ejection_fraction(three):
    [row] = table(three, "function").query("missed").to_dict("records")
    assert row["model"] == "[missing]" and pd.isna(row["ef"]) and abs(row["ef_counted"] - row["ef_ref"]) >= 0.5
    fractions = table(three, "agreement").query("quantity == 'EF (%)' and label == 'LV'")
    assert list(fractions["patients"]) == [9] * 3 and list(fractions["ccc"] > 0.9) == [True, True, False]


def test_names_stay_text(three):
    assert "<script>" not in three.report.read_text(encoding="utf-8")
    assert table(three, "ranking")["model"][1] == f"'{HOSTILE}"
    latex = three.report.with_name("ranking.tex").read_text(encoding="utf-8")
    assert r"\$" in latex and r"\& 50\%\_" in latex and r"\oops" not in latex and "{[missing]}" in latex
    figures = list(three.report.parent.glob("*.svg"))
    assert len(figures) == 5 and HOSTILE in "".join(ElementTree.parse(min(figures)).getroot().itertext())


PROBE = """<script>onload = () => document.documentElement.textContent = JSON.stringify({
  first: document.querySelector("h1 + *").innerText,
  headings: [...document.querySelectorAll("h2")].map(each => each.innerText),
  drawn: [...document.images].map(each => each.naturalWidth > 0),
  links: [...document.querySelectorAll("[src], [href]")].every(
    each => each.hash ? document.querySelector(each.hash) : (each.src || each.href).startsWith("data:")),
  fits: document.documentElement.scrollWidth <= innerWidth,
})</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_stands_alone_in_a_narrow_browser(three, tmp_path):
    (page := tmp_path / "page.html").write_bytes(three.report.read_bytes() + PROBE.encode())
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --window-size=500,800 --dump-dom"
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120, encoding="utf-8").stdout
    seen = json.loads(html.unescape(dom[dom.index("{") : dom.rindex("}") + 1]))
    assert seen["first"].startswith("truth ranks first.") and HOSTILE in seen["first"]
    assert (seen["drawn"], seen["links"], seen["fits"]) == ([True] * 5, True, True)
    assert (seen["headings"][0], seen["headings"][-1], len(seen["headings"])) == ("Cohort", "Methods", 8)


def scores_of(dataset, folders, **added):
    raw = load_dataset(dataset, folders)
    return collect_scores(folders.results / raw.name, raw, added, folders.results / "kept")


def test_scores_are_kept_until_a_file_changes(raw, folders, tmp_path, monkeypatch):
    copy = shutil.copytree(raw / "labelsTr", tmp_path / "copy")
    assert scores_of(1, folders, a=copy).table["Dice"].min() == 1
    scored = []
    monkeypatch.setattr(store, "score_case", lambda *given: scored.append(given) or score_case(*given))
    shutil.copy(copy / "synthetic001_ED.nii.gz", copy / "synthetic001_ES.nii.gz")
    assert scores_of(1, folders, a=copy).table["Dice"].min() < 1 == len(scored)


def test_scores_of_an_earlier_release_or_of_earlier_labels_are_renewed(trained):
    expected, [path] = scores_of(1, trained).table, trained.results.glob("*/*/*/validation/summary.json")
    summary = json.loads(path.read_bytes())
    for metrics in (each for case in summary["metric_per_case"] for each in case["metrics"].values()):
        del metrics["MeanSurfaceDistance"], metrics["ml_ref"], metrics["ml_pred"]
    whole = path.read_bytes()
    path.write_text(json.dumps(summary))
    pd.testing.assert_frame_equal(scores_of(1, trained).table, expected)
    trained.raw.rename(away := trained.raw.with_name("away"))
    assert "fewer metrics" in compare().notes[0]
    away.rename(trained.raw)
    path.write_bytes(whole)
    prediction = min(path.parent.glob("*.gz"))
    os.utime(shutil.copy(prediction, trained.raw / CARDIAC / "labelsTr"), (1, 1))
    assert list(scores_of(1, trained).table.query(f"case == '{prediction.name[:-7]}'")["Dice"]) == [1, 1]


def test_the_manuals_example_of_a_section_joins_the_report(three, tmp_path, monkeypatch):
    example = {}
    exec(blocks(section("docs/python.md", "Add a section to the report"), "python")[0], example)
    monkeypatch.setattr(report, "SECTIONS", [example["add"]])
    folders = Folders.under(three.report.parents[3])
    labels = folders.raw / CARDIAC / "labelsTr"
    empty = changed(labels, tmp_path / "empty", lambda image, _: image * 0)
    comparison = compare(add={"truth": labels, "empty": empty}, output=tmp_path / "report", folders=folders)
    assert table(comparison, "failures").to_numpy().tolist() == [["truth", 0], ["empty", 9]]
    assert "<h2>Failures</h2>" in comparison.report.read_text(encoding="utf-8")
    assert comparison.report.with_name("failures.svg").exists()


def test_ties_are_no_detectable_difference(three, tmp_path):
    folders = Folders.under(three.report.parents[3])
    labels = folders.raw / CARDIAC / "labelsTr"
    (tmp_path / "costs.csv").write_text("mine")
    tied = compare(add=dict.fromkeys("abc", labels), output=tmp_path, folders=folders)
    assert tied.verdict[0] == "There is no detectable difference between the models. a, b and c share first place."
    assert (tmp_path / "costs.csv").read_text() == "mine"
    (page := Page("Other", [])).tables["costs"] = pd.DataFrame()
    with pytest.raises(InputError, match="costs.csv would be replaced"):
        page.write(tmp_path)
    assert {test.p_holm for test in tied.pairwise} == {*tied.friedman_p.values()} == {1}


def test_one_model_unfinished_folds_and_differing_cases_are_said_plainly(trained, tmp_path):
    (trained.model_folder(CARDIAC, "dense") / "fold_3").mkdir(parents=True)
    labels = shutil.copytree(trained.raw / CARDIAC / "labelsTr", tmp_path / "labels")
    both = compare(add={"truth": labels})
    assert "Only the 4 cases" in both.notes[-1] and "No difference can be shown with 2 patients" in both.verdict[-1]
    alone = compare()
    assert "nothing to test" in alone.verdict[0] and both.cases == alone.cases == 4
    assert alone.notes == [
        "dense fold_3 is unfinished and left out.",
        "No model has a prediction for 8 of the dataset's 12 cases.",
    ]
    page = alone.report.read_text(encoding="utf-8")
    assert alone.design == "Validation on fold 0 (1 of 5)" and "cross-validat" not in page and "single split" in page
    assert not alone.report.with_name("pairwise.tex").exists()  # the earlier report's
    assert (table(alone, "costs")[["prediction_seconds", "training_minutes", "step_memory_mb"]] > 0).all(axis=None)
    for path in trained.results.glob("*/*/fold_0/validation/*.nii.gz"):
        (labels / path.name).unlink()
    with pytest.raises(InputError, match="no validation case in common"):
        compare(add={"truth": labels})


def test_two_runs_of_one_network_get_no_verdict_against_each_other(quick):
    plan = json.loads(quick.plan_file(CARDIAC).read_bytes())
    plan["configurations"]["copy"] = plan["configurations"]["dense"]
    quick.plan_file(CARDIAC).write_text(json.dumps(plan))
    for seed, name in enumerate(["dense", "copy", "downsampled"]):
        train(1, name, 0, epochs=1, seed=seed)
    runs = collect_scores(quick.results / CARDIAC, None, {}, quick.results).runs
    assert find_repeats("dense", runs) == ["copy"] and find_repeats("downsampled", runs) == []

    rng = np.random.default_rng(0)
    dice = pd.DataFrame({"dense": rng.uniform(0.91, 0.92, 12), "copy": rng.uniform(0.89, 0.9, 12)})
    tests = paired_tests({"Dice": dice}, {})
    ranking = [SimpleNamespace(model=name, rank=rank) for rank, name in enumerate(dice, start=1)]
    assert "dense is better than copy" in " ".join(_verdict(ranking, tests, 12, []))
    verdict = " ".join(_verdict(ranking, tests, 12, ["copy"]))
    assert "same network" in verdict and "better" not in verdict
