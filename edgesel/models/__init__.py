"""Model sources, checkpoints and the papers' networks."""
