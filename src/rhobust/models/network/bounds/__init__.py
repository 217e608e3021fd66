"""Intervals and linear bounds on a graph, and what they allow for rounding."""
