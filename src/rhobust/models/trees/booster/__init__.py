"""Gradient boosting on each row's worst-case margin."""
