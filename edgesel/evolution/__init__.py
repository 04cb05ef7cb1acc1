"""The search: genomes, predictors, timing probes and the time budget."""
