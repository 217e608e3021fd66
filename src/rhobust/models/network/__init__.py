"""Networks: bounds, attacks, training and the estimator. The only package that imports Torch."""
