"""A methods paragraph, written from what was done."""

from collections.abc import Collection, Iterator

from octnnunet.comparison.ranking import Comparison
from octnnunet.comparison.references import model_labelled_notes
from octnnunet.comparison.scores import TEST_PREFIX, Scores
from octnnunet.data.description import IGNORE
from octnnunet.evaluation.metrics import BAND, describe_tolerances
from octnnunet.reporting.page import Page
from octnnunet.reporting.summaries import RULE
from octnnunet.reporting.wording import INTERVALS, counted, listed, versions
from octnnunet.statistics import ALPHA, RESAMPLES, SEED


def _scoring(scores: Scores) -> str:
    cohorts = [scores, scores.test] if scores.test else [scores]
    tolerance = describe_tolerances(mm for cohort in cohorts for mm in cohort.table["tolerance_mm"])
    return (
        f"Predictions were scored on each scan's own grid. Border Dice is Dice within {BAND} voxels of the reference's "
        f"border, and surface Dice has a tolerance of {tolerance}. HD95 is the larger of the two 95th percentiles of "
        "the distances between the surfaces. A structure that a model left out scored 0 on "
        "overlap and the scan's diagonal on distance. The patient was the unit of analysis: scores were averaged over "
        f"a patient's scans first. {RULE} Intervals of mean scores are percentile bootstraps over patients "
        f"({RESAMPLES:,} resamples, seed {SEED})."
    )


def _validation(scores: Scores) -> str:
    folds = [str(fold) for fold in scores.folds]
    if scores.is_cross_validated:
        return f"The trained models were cross-validated in {len(folds)} folds by patient"
    if len(folds) == 1:
        return f"The trained models were validated on a single split by patient, fold {folds[0]}"
    return f"The trained models were validated on {len(folds)} of {scores.fold_count} folds by patient"


def _test_set(comparison: Comparison, scores: Scores) -> Iterator[str]:
    yield (
        f"An external test set of {counted(comparison.cases, 'scan')} of {counted(comparison.patients, 'patient')} was "
        "analysed separately, in the same way. No overlap with the dataset was found, by patients' identifiers or by "
        "the scans' content and likeness."
    )
    yield from model_labelled_notes(scores.labellers, comparison.cases)
    for model, runs in scores.runs.items():
        voters = "its one fold" if len(runs) == 1 else f"the ensemble of its {len(runs)} folds"
        yield f"For {model}, it was predicted by {voters}."
        least_gain = runs[0].plan.least_fold_gain
        if least_gain and len(runs) > 1:
            yield f"Folds voted on a scan until the rest were estimated to add less than {least_gain:g} to its Dice."
    supplied = [model for model in comparison.models if model not in scores.runs]
    if supplied:
        yield f"The test predictions of {listed(supplied)} were scored as supplied."


def _training(comparison: Comparison, scores: Scores) -> Iterator[str]:
    runs = [run for of_model in scores.runs.values() for run in of_model]
    if runs:
        releases = sorted({f"octnnunet {run.octnnunet_version}" for run in runs})
        releases += sorted({f"PyTorch {run.torch_version}" for run in runs if run.torch_version})
        seeds = [str(seed) for seed in sorted({run.schedule.seed for run in runs})]
        noun = "seed" if len(seeds) == 1 else "seeds"
        yield (
            f"{_validation(scores)} ({listed(releases)}; {noun} {listed(seeds)}), and each case was predicted by the "
            "final weights of the fold that had not trained on it."
        )
    for model, of_model in scores.runs.items():
        yield f"{model} was {' or '.join(dict.fromkeys(run.describe_networks() for run in of_model))}."
    if any(run.settings.recipe.drop_islands for run in runs) and IGNORE not in scores.description.labels:
        yield "Of a structure that was one piece in the fold's training cases, only the largest piece was kept."
    centres = sorted({run.settings.crop.label for run in runs if run.settings.crop})
    if centres:
        yield (
            f"Crops were centred on the {listed(centres)} by a coarse model of the same fold, and anatomy outside "
            "them counted as missed."
        )
    supplied = [model for model in comparison.models if model not in scores.runs]
    if supplied:
        yield f"The predictions of {listed(supplied)} were scored as supplied."


def _statistics(parts: Collection[Comparison], tables: Collection[str]) -> Iterator[str]:
    if any(part.pairwise for part in parts):
        yield (
            "The primary endpoints were Dice and border Dice, averaged over labels. Models were ranked on both within "
            "each patient, and compared in pairs with the two-sided Wilcoxon signed-rank test, with Holm's correction "
            f"over all pairs and both endpoints, at α = {ALPHA}. All other tests are exploratory. {INTERVALS}"
        )
    if any(part.rank_tests for part in parts):
        yield (
            "Differences across models were also assessed with Friedman's test and Tukey's test on its ranks, both "
            "corrected for ties."
        )
    if "subgroups" in tables:
        yield "Subgroups were compared on Dice with the Kruskal-Wallis test and Holm's correction."
    if "agreement" in tables:
        yield (
            "Agreement was assessed with Lin's concordance correlation coefficient (CCC), with its interval on "
            "Fisher's z, and with Bland-Altman limits (bias ± 1.96 SD)."
        )
    if "agreement_tests" in tables:
        yield "CCCs were compared on Fisher's z, by a paired permutation test with Holm's correction."


def add(page: Page, comparison: Comparison, scores: Scores) -> None:
    """Add the methods of what the page holds so far, and the limits of its tests."""
    parts = [comparison]
    page.heading("Methods")
    page.paragraph(
        f"The analysis covers {counted(comparison.cases, 'scan')} of {counted(comparison.patients, 'patient')}.",
        *model_labelled_notes(scores.labellers, comparison.cases),
        *_training(comparison, scores),
    )
    if comparison.test and scores.test:
        parts.append(comparison.test)
        page.paragraph(*_test_set(comparison.test, scores.test))
    page.paragraph(_scoring(scores))
    tables = {name.removeprefix(TEST_PREFIX) for name in page.tables}
    page.paragraph(*_statistics(parts, tables), f"The analysis used {versions()}.")
    if any(part.pairwise for part in parts):
        page.paragraph(
            "The tests treat the trained networks as fixed, so they do not cover the variation between seeds. That no "
            "difference is detected does not show that two models are equal: the interval says how large one could be."
        )
