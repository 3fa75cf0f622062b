"""From a dataset's fingerprint and a device to a plan."""
