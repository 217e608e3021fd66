"""From a table to a verdict: the split, the baselines and the choice of model."""
