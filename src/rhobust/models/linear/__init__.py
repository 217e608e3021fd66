"""Linear models: exact margins, the solver and the estimator."""
