"""NSGA-II over predicted loss, parameters and latency."""
