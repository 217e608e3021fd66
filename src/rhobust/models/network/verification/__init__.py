"""Deciding each row: which bounds, attacks and branching it gets, and what they have found."""
