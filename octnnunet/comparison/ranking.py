"""Rank models by patient, and say in words what the tests support."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel, Field

from octnnunet import __version__
from octnnunet.comparison.fairness import find_repeats
from octnnunet.comparison.scores import Scores
from octnnunet.reporting.significance import findings, too_few_patients
from octnnunet.reporting.wording import listed
from octnnunet.statistics import MIN_PATIENTS
from octnnunet.statistics.paired import PairedTest, paired_tests
from octnnunet.statistics.ranks import RANK_DECIMALS, RankTest, friedman_tukey, rank_stability

RANKED = {"Dice": "Dice", "BorderDice": "border Dice"}
"""The metrics that decide the ranking, with their names in a sentence."""


class Standing(BaseModel):
    """One model's place in the ranking. Its scores are means over patients and labels."""

    rank: int
    model: str
    mean_rank: float
    """Its rank within each patient, averaged over the patients and the `RANKED` metrics."""
    Dice: float
    BorderDice: float
    HD95: float
    missed: int
    """How many structures it overlaps nowhere, over all cases."""
    first_share: float | None = None
    """The share of the bootstrap's resamples in which it ranks first."""
    rank_low: int | None = None
    """With `rank_high`, the 95% range of its place in those resamples."""
    rank_high: int | None = None


class Comparison(BaseModel):
    """The ranking, the tests and the verdict. `comparison.json` holds all of it but `report` and `rank_tests`."""

    format_version: Literal[1, 2, 3] = 3
    octnnunet_version: str = __version__
    dataset: str
    design: str = ""
    """Where the scores come from, such as "5-fold cross-validation" or "External test set"."""
    synthetic: bool
    patients: int
    cases: int
    verdict: list[str]
    notes: list[str]
    ranking: list[Standing]
    """The best model comes first."""
    friedman_p: dict[str, float | None]
    """By ranked metric. None with too few models or patients."""
    pairwise: list[PairedTest]
    """The verdict's tests: one for each ranked metric and pair of models."""
    test: Comparison | None = None
    """The same for the external test set, if one was asked for. No other field rests on it."""
    report: Path
    rank_tests: dict[str, RankTest] = Field(default_factory=dict, exclude=True, repr=False)
    """The tests behind `friedman_p`, where there are any."""

    @property
    def models(self) -> list[str]:
        """The models' names, the best first."""
        return [standing.model for standing in self.ranking]


def _ranking(scores: Scores) -> list[Standing]:
    patients = scores.by_patient()
    by_metric = [patients[metric].rank(axis=1, ascending=False) for metric in RANKED]
    ranks = pd.concat(by_metric).groupby("patient").mean()  # (patients, models)

    standings = patients.mean().unstack(level=0)  # (models, metrics)
    standings["mean_rank"] = ranks.mean()
    standings["rank"] = standings["mean_rank"].round(RANK_DECIMALS).rank(method="min").astype(int)
    standings["missed"] = scores.table.groupby("model")["missed"].sum()
    if len(standings) > 1 and len(patients) >= MIN_PATIENTS:
        standings = standings.join(rank_stability(ranks))
    standings = standings.sort_values(["rank", "BorderDice"], ascending=[True, False])
    return [Standing(**row) for row in standings.reset_index().to_dict("records")]


def _verdict(
    ranking: Sequence[Standing], tests: Sequence[PairedTest], patients: int, repeats: Collection[str]
) -> list[str]:
    """`repeats` are the models that are further runs of the best one. Their tests measure only chance."""
    best = ranking[0].model
    if len(ranking) == 1:
        means = f"Its mean Dice is {ranking[0].Dice:.3f}, and its border Dice {ranking[0].BorderDice:.3f}."
        return [f"Only {best} has results, so there is nothing to test it against.", means]
    leaders = [standing.model for standing in ranking if standing.rank == 1]
    lead = f"{best} ranks first" if len(leaders) == 1 else f"{listed(leaders)} share first place"
    too_few = too_few_patients(tests, patients)
    if too_few:
        return [f"{lead}, but that may be chance.", too_few]

    tests = [test for test in tests if not {test.first, test.second} <= {best, *repeats}]
    if any(test.significant for test in tests):
        verdict = [f"{lead}."]
    else:
        doubt = ", which may be chance" if len(leaders) == 1 else ""
        verdict = [f"There is no detectable difference between the models. {lead}{doubt}."]
    if repeats:
        verdict.append(f"{listed([best, *repeats])} trained the same network, so their differences are chance.")
    for metric, title in RANKED.items():
        of_metric = [test for test in tests if test.metric == metric]
        verdict += [f"In {title}, {finding}." for finding in findings(best, of_metric)]
    return verdict


def rank_models(dataset: str, scores: Scores, report: Path) -> Comparison:
    """Rank the models, and test their differences. Nothing is written: `report` is where the page will go."""
    ranking = _ranking(scores)
    models = [standing.model for standing in ranking]
    patients = scores.by_patient()
    family = {metric: patients[metric][models] for metric in RANKED}
    friedman = {metric: friedman_tukey(table) for metric, table in family.items()}
    rank_tests = {metric: test for metric, test in friedman.items() if test}
    pairwise = paired_tests(family, rank_tests)
    return Comparison(
        dataset=dataset,
        design=scores.design,
        synthetic=scores.description.synthetic,
        patients=len(patients),
        cases=scores.table["case"].nunique(),
        verdict=_verdict(ranking, pairwise, len(patients), find_repeats(models[0], scores.runs)),
        notes=scores.notes,
        ranking=ranking,
        friedman_p={metric: test.p if test else None for metric, test in friedman.items()},
        pairwise=pairwise,
        test=rank_models(dataset, scores.test, report) if scores.test else None,
        report=report,
        rank_tests=rank_tests,
    )
