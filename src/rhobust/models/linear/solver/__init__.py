"""Fitting a linear model to worst-case margins."""
