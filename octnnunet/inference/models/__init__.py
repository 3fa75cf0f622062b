"""Trained models: in memory, as checkpoints and as exported files."""
