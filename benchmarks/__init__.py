"""Comparisons with peers and baselines. Run them with ``python -m benchmarks DATA``."""
