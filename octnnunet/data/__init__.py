"""Datasets in nnU-Net's layout: their folders, cases, labels, patients and folds."""
