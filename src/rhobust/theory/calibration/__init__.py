"""What a loss does at one input: calibration, its theorems, and the bounds that follow from it."""
