"""Raising bounds by tuning, and by branch and bound on activations or on inputs."""
