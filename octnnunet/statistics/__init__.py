"""Statistics on tables with a row for each patient and a column for each model."""

ALPHA = 0.05
MIN_PATIENTS = 6  # with fewer, the smallest two-sided Wilcoxon p is 1/16
RESAMPLES = 9999
SEED = 0
