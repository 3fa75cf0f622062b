"""The parts of `benchmark_borders.py`."""
