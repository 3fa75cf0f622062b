"""From a scan in memory to its labels, with one model or an ensemble."""
