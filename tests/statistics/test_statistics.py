import gc
import itertools
import math

import numpy as np
import pandas as pd
import pytest
import scikit_posthocs
from scipy import stats

from octnnunet.evaluation.metrics import Metric
from octnnunet.reporting.summaries import MEANS, MEDIANS, summary_columns
from octnnunet.reporting.wording import p_value, signed_estimate
from octnnunet.statistics.agreement import agreement, compare_concordances
from octnnunet.statistics.correction import holm, patients_needed
from octnnunet.statistics.descriptive import describe_groups
from octnnunet.statistics.paired import LEAST, paired_tests
from octnnunet.statistics.ranks import friedman_tukey, rank_stability

# Demšar, JMLR 7 (2006), Table 6.
DEMSAR = pd.DataFrame([
    [0.763, 0.768, 0.771, 0.798], [0.599, 0.591, 0.590, 0.569], [0.954, 0.971, 0.968, 0.967],
    [0.628, 0.661, 0.654, 0.657], [0.882, 0.888, 0.886, 0.898], [0.936, 0.931, 0.916, 0.931],
    [0.661, 0.668, 0.609, 0.685], [0.583, 0.583, 0.563, 0.625], [0.775, 0.838, 0.866, 0.875],
    [1.000, 1.000, 1.000, 1.000], [0.940, 0.962, 0.965, 0.962], [0.619, 0.666, 0.614, 0.669],
    [0.972, 0.981, 0.975, 0.975], [0.957, 0.978, 0.946, 0.970],
], columns=list("abcd"))  # fmt: skip
# The worked example of epi.ccc, in R's epiR.
EPIR = np.array([
    [-1.20706575, 0.27742924, 1.08444118, -2.3456977, 0.42912469, 0.50605589, -0.57473996, -0.54663186, -0.564452,
     -0.89003783, -0.4771927, -0.99838644, -0.77625389, 0.06445882, 0.95949406, -0.11028549, -0.51100951, -0.91119542,
     -0.83717168, 2.41583518, 0.13408822, -0.4906859, -0.44054787, 0.45958944, -0.69372025],
    [-1.63328587, 0.08711584, 1.30171292, -2.34115179, 0.08212365, 0.50998938, -0.58077904, -0.29543166, -0.88980218,
     -0.54164542, -0.11235887, -1.45652917, -0.95907174, -0.42179124, 0.69851979, 0.09620912, -0.70291475, -0.90264785,
     -1.28552506, 2.48040502, -0.24443159, -0.09784952, -0.92592062, 0.74271054, -1.10375891],
])  # fmt: skip


def test_friedman_and_tukey_on_a_published_table_with_ties():
    test = friedman_tukey(DEMSAR)
    assert (test.chi2, test.p) == pytest.approx((10.952381, 0.011986), abs=1e-6)
    assert list(test.mean_ranks.values()) == pytest.approx([3.143, 2.0, 2.929, 1.929], abs=1e-3)
    expected = [0.06486, 0.9671, 0.04324, 0.1857, 0.99869, 0.13448]
    assert [pair.p_tukey for pair in paired_tests({"AUC": DEMSAR})] == pytest.approx(expected, abs=1e-5)
    for first, second in itertools.combinations(DEMSAR, 2):
        apart = abs(test.mean_ranks[first] - test.mean_ranks[second]) > test.critical_difference
        assert apart == (test.tukey_p[first][second] < 0.05)


def test_without_ties_tukey_is_nemenyi_and_holm_is_scikit_posthocs():
    scores = DEMSAR + np.random.default_rng(0).normal(0, 1e-5, DEMSAR.shape)
    test = friedman_tukey(scores)
    np.testing.assert_allclose(pd.DataFrame(test.tukey_p), scikit_posthocs.posthoc_nemenyi_friedman(scores), atol=1e-6)
    assert test.critical_difference == pytest.approx(1.253559, abs=1e-5)
    corrected = scikit_posthocs.posthoc_wilcoxon(list(scores.to_numpy().T), p_adjust="holm").to_numpy()
    assert [pair.p_holm for pair in paired_tests({"AUC": scores})] == pytest.approx(corrected[np.triu_indices(4, 1)])


def test_wilcoxon_on_a_published_table_with_ties_and_zeros():
    """With the ranks of two zeros split, b's ranks sum to 93 and a's to 12. The p is the normal approximation's."""
    [test] = paired_tests({"AUC": DEMSAR[["b", "a"]]})
    tied_pairs = 2  # the zeros, and two differences of 0.005
    variance = 14 * 15 * 29 / 24 - tied_pairs * (2**3 - 2) / 48
    z = (93 - (93 + 12) / 2) / math.sqrt(variance)
    assert test.first_ranks_higher and test.p_wilcoxon == pytest.approx(math.erfc(z / math.sqrt(2)))


def test_differences_that_only_rounding_sets_apart_are_tied():
    """The p-values are counted over all patterns of signs, in whole hundredths."""
    hundredths = pd.DataFrame(np.random.default_rng(0).integers(85, 92, (10, 4)), columns=list("abcd"))
    patterns = np.array(list(itertools.product([-1, 1], repeat=len(hundredths))))
    for test in paired_tests({"Dice": hundredths / 100}):
        differences = hundredths[test.first] - hundredths[test.second]
        signed_ranks = (np.sign(differences) * differences.abs().rank()).to_numpy()
        assert test.p_wilcoxon == pytest.approx(np.mean(abs(patterns @ signed_ranks) >= abs(signed_ranks.sum())))


def test_holm_by_hand_and_without_a_trace_in_the_garbage_collector():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert holm([0.6, 0.7]) == [1, 1] and holm([]) == []
    assert gc.get_freeze_count() == 0


def test_wilcoxon_and_holm_against_counting():
    """With 8 wins of 8, 2 of the 256 sign patterns are as extreme. Holm triples the smallest of three p-values."""
    base = np.random.default_rng(0).random(8)
    scores = pd.DataFrame({"a": base + np.linspace(0.01, 0.08, 8), "b": base, "same": base})
    assert [test.p_holm for test in paired_tests(dict.fromkeys("xy", scores[["a", "b"]]))] == [4 / 256] * 2
    first, _, tie = tests = paired_tests({"Dice": scores})
    assert [test.p_holm for test in tests] == pytest.approx([6 / 256, 6 / 256, 1])
    assert first.first_ranks_higher and first.difference == pytest.approx(0.045)
    # At 0.05 / 3 only the rank sums 0 and 1 are rejected, which leaves out one Walsh average at each end.
    assert (first.ci95_low, first.ci95_high) == pytest.approx((0.015, 0.075))
    assert (tie.mean_difference, tie.ci95_low, tie.ci95_high) == (0, 0, 0)
    assert [patients_needed(count) for count in (1, 2, 56)] == [6, 7, 12]


@pytest.mark.parametrize("patients", [1, 3, 9, 60])
def test_identical_models_are_not_different(patients):
    scores = pd.DataFrame({name: np.linspace(0.5, 1, patients) for name in "abc"})
    assert [test.p_holm for test in paired_tests({"Dice": scores})] == [1, 1, 1]
    assert patients < 6 or friedman_tukey(scores).p == 1


def test_equally_good_models_are_rarely_called_different():
    """`tools/check_statistics.py` does this at length, through the whole ranking."""
    rng, runs, alarms = np.random.default_rng(0), 400, np.zeros(2)
    for _ in range(runs):
        difficulty, truth = rng.normal(2, 0.7, (20, 1)), rng.normal(55, 12, 20)
        family = {
            name: pd.DataFrame(np.tanh(difficulty + rng.normal(0, 0.3, (20, 2))), columns=["a", "b"]) for name in "xy"
        }
        found = pd.DataFrame(truth[:, None] + rng.normal(1, 3, (20, 1)) + rng.normal(0, 3, (20, 2)))
        alarms += (
            any(test.significant for test in paired_tests(family)),
            compare_concordances(truth, found)["p_holm"][0] < 0.05,
        )
    assert alarms.min() > 0 and alarms.max() / runs < 0.07


def test_agreement_on_a_published_example():
    figures, differences = agreement(*EPIR), EPIR[1] - EPIR[0]
    assert [figures[key] for key in ("ccc", "ccc_low", "ccc_high")] == pytest.approx([0.9461401, 0.8857455, 0.9750329])
    assert figures["upper_limit"] == pytest.approx(differences.mean() + 1.96 * differences.std(ddof=1), abs=1e-4)
    assert np.isnan(agreement(EPIR[0], np.zeros(25))["ccc_low"]) and agreement(EPIR[0], EPIR[0])["ccc_low"] == 1


def test_a_worse_concordance_is_detected_and_an_equal_one_is_not():
    found = pd.DataFrame({"good": EPIR[1], "same": EPIR[1], "poor": EPIR[0] + 4 * (EPIR[1] - EPIR[0])})
    assert list(compare_concordances(EPIR[0], found)["p_holm"].round(2)) == [1, 0, 0]


def test_the_concordances_permutation_test_is_scipys():
    truth, first, second = *EPIR[:, :10], EPIR[0, :10] + np.random.default_rng(0).normal(0, 0.5, 10)

    def fisher_z(found):
        covariance = np.cov(truth, found, bias=True)
        return np.arctanh(2 * covariance[0, 1] / (covariance.trace() + (truth.mean() - found.mean()) ** 2))

    exact = stats.permutation_test([first, second], lambda a, b: fisher_z(a) - fisher_z(b), permutation_type="samples")
    [row] = compare_concordances(truth, pd.DataFrame({"a": first, "b": second})).to_dict("records")
    assert (row["z_difference"], row["p"]) == (pytest.approx(exact.statistic), pytest.approx(exact.pvalue, abs=0.01))


def test_one_skewed_entry_makes_a_whole_table_medians():
    values = {"normal": np.random.default_rng(0).normal(10, 1, 99), "skewed": np.arange(1, 100.0) ** 4}
    table = pd.DataFrame(values).rename_axis("patient").melt(ignore_index=False).reset_index()
    described = describe_groups(pd.concat([table, table]), ["variable"], ["value"])
    metrics = {"value": Metric("Value", perfect=0, digits=0)}
    assert list(described["patients"]) == [99, 99]
    assert summary_columns(described[:1], metrics) == ({"Value": ["10 ± 1"]}, MEANS)
    columns, form = summary_columns(described, metrics)
    assert form == MEDIANS and columns["Value"][0] == "10 (9, 11)" and columns["Value"][1].startswith("6250000 (")


@pytest.mark.parametrize("patients", [9, 30, 70])
def test_an_interval_ends_where_scipys_test_changes_its_mind(patients):
    scores = pd.DataFrame(np.random.default_rng(patients).gamma(2, size=(patients, 3)), columns=list("abc"))
    for test in paired_tests({"Dice": scores}):
        shifts = [test.ci95_low - 1e-9, test.ci95_low + 1e-9, test.ci95_high - 1e-9, test.ci95_high + 1e-9]
        p_values = [stats.wilcoxon(scores[test.first] - scores[test.second] - shift).pvalue for shift in shifts]
        assert [p < 1 - test.confidence for p in p_values] == [True, False, False, True]


def test_an_interval_leaves_out_zero_exactly_if_its_corrected_test_is_significant():
    """Near the threshold, with ties, zeros and outliers, and as the page prints them too."""
    rng, seen = np.random.default_rng(0), set()
    for _ in range(60):
        patients, digits = rng.choice([5, 14, 25, 60]), rng.choice([1, 2, 9])
        family = {}
        for metric in "xyz":
            differences = rng.normal(rng.choice([-2.5, 2.5]) / patients**0.5, 1, patients) * rng.choice([0.1, 1e-4, 1])
            differences[rng.random(patients) < rng.choice([0, 0.4])] = rng.choice([0, -0.9])
            family[metric] = pd.DataFrame({"a": differences.round(digits), "b": 0.0})
        for test in paired_tests(family):
            seen.add((test.significant, test.ci95_low and test.ci95_low == LEAST))
            assert (p_value(test.p_holm).lstrip("<") < "0.05") == test.significant
            if test.ci95_low is None:
                assert not test.significant and patients < patients_needed(3)
                continue
            assert test.ci95_low <= test.difference <= test.ci95_high
            assert (test.ci95_low > 0) == (test.significant and test.first_ranks_higher)
            assert (test.ci95_high < 0) == (test.significant and not test.first_ranks_higher)
            low, high = signed_estimate(test.difference, test.ci95_low, test.ci95_high, 3)[1].split(" to ")
            assert (low[0] in "+>" or high[0] in "-<") == test.significant
    assert seen >= {(False, None), (False, False), (True, False), (True, True)}


def test_a_coin_toss_is_an_unstable_ranking():
    ranks = pd.DataFrame([[1, 2, 3], [2, 1, 3]] * 10, columns=list("abc"))
    stability = rank_stability(ranks)
    assert list(stability["first_share"]) == pytest.approx([0.5, 0.5, 0], abs=0.02)
    assert stability[["rank_low", "rank_high"]].to_numpy().tolist() == [[1, 2], [1, 2], [3, 3]]
