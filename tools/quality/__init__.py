"""The parts of `check_quality.py`."""
