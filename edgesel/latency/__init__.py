"""Latency on the target: timing probes, the model fitted to them, and stored profiles."""
