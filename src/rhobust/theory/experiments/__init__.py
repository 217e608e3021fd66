"""Section 6 of the paper."""
