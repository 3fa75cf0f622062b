"""Simulate equally good models, and count the runs in which the report's tests call any two of them different.

Then simulate models that differ by known amounts, and count how often the intervals hold those.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from octnnunet.comparison.ranking import RANKED, rank_models
from octnnunet.comparison.scores import Scores
from octnnunet.data.description import Description
from octnnunet.evaluation.summary import SCORES
from octnnunet.statistics import ALPHA
from octnnunet.statistics.agreement import compare_concordances
from octnnunet.statistics.paired import paired_tests

DESCRIPTION = Description(channel_names={0: "CT"}, labels={"background": 0, "LV": 1, "LA": 2}, file_ending=".nii")
SIZES = [(10, 2), (43, 2), (20, 4), (100, 8)]  # patients and models


def simulated_scores(patients, models, rng):
    """Draw skewed, rounded scores. A model's luck with a patient holds for both phases, and it misses 1% of labels."""
    keys = {"patient": range(patients), "model": map(str, range(models)), "phase": ("ED", "ES"), "label": ("LV", "LA")}
    table = pd.MultiIndex.from_product(keys.values(), names=keys).to_frame(index=False)
    table["case"] = table["patient"].astype(str) + table["phase"]
    table[list(SCORES)] = 0.0

    ease = rng.normal(2.3, 0.5, (patients, 1, 1, 1))
    luck = rng.normal(0, 0.3, (patients, models, 1, 1))
    noise = rng.normal(0, 0.15, (patients, models, 2, 2))
    logits = (ease + luck + noise).ravel()
    table["missed"] = rng.random(len(table)) < 0.01
    table["Dice"] = expit(logits).round(3)
    table["BorderDice"] = expit(logits - 1 + rng.normal(0, 0.3, len(table))).round(3)
    table.loc[table["missed"], ["Dice", "BorderDice"]] = 0.0
    return Scores(DESCRIPTION, table)


def simulated_fractions(patients, models, rng):
    """Draw true ejection fractions, and each model's: with an error that all share, and a heavy-tailed own one."""
    truth = rng.normal(55, 12, patients)
    shared_error = rng.normal(1, 3, patients)
    own_error = 3 * rng.standard_t(5, (patients, models))
    return truth, pd.DataFrame((truth + shared_error)[:, None] + own_error)


def alarms(patients, models, rng):
    """Say for one simulated study whether each kind of test calls any two models different."""
    comparison = rank_models("simulated", simulated_scores(patients, models, rng), Path())
    found = {"Verdict": any(test.significant for test in comparison.pairwise)}
    if comparison.rank_tests:
        found["Tukey on Dice"] = any(test.p_tukey < ALPHA for test in comparison.pairwise if test.metric == "Dice")
    concordances = compare_concordances(*simulated_fractions(patients, models, rng))
    found["Concordances"] = concordances["p_holm"].min() < ALPHA
    return found


def coverage(patients, models, rng):
    """Say whether one study's intervals all hold the true differences, and all agree with their tests.

    Errors are heavy-tailed, and the differences lie near the threshold of detection, where Holm's steps matter.
    """
    levels = {metric: rng.normal(0, 0.05 / np.sqrt(patients), models) for metric in RANKED}
    family = {}
    for metric, level in levels.items():
        scores = rng.normal(0.85, 0.05, (patients, 1)) + level + 0.01 * rng.standard_t(3, (patients, models))
        family[metric] = pd.DataFrame(scores).rename(columns=str)
    held = []
    agreed = []
    for test in paired_tests(family):
        truth = levels[test.metric][int(test.first)] - levels[test.metric][int(test.second)]
        held.append(test.ci95_low <= truth <= test.ci95_high)
        agreed.append(test.significant != (test.ci95_low <= 0 <= test.ci95_high))
    return {"All intervals hold": all(held), "All agree with their tests": all(agreed)}


def main():
    """Print the share of false alarms and the intervals' coverage for each size of study."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", choices=["alarms", "coverage"])
    arguments = parser.parse_args()
    for check in alarms, coverage:
        if arguments.only not in (None, check.__name__):
            continue
        rng = np.random.default_rng(0)
        for patients, models in SIZES:
            rates = pd.DataFrame(check(patients, models, rng) for _ in range(arguments.runs)).mean()
            shown = ", ".join(f"{test} {rate:.1%}" for test, rate in rates.items())
            print(f"{patients} patients, {models} models: {shown}", flush=True)


if __name__ == "__main__":
    main()
