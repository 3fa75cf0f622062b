"""The way from a scan to the network's grid and back. Training and prediction both take it."""
