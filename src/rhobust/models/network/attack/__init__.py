"""Gradient attacks, and what to do where a model hides its gradients."""
