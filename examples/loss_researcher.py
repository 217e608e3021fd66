"""A researcher with a new loss: is it calibrated, for which parameters, and where is it not consistent?"""

from rhobust import RobustLinearClassifier, Threat, evaluate, losses, theory

loss, radius = losses.Formula("1/(1 + exp(k*(t - shift)))**2", k=4, shift=-0.5), 0.2
print(theory.audit(loss, theory.Linear(), radius, supremum=False), end="\n\n")

intervals = theory.calibrated_range(loss, "shift", theory.Linear(), radius, supremum=False)
print("The plain form is calibrated for shift in", *intervals, end="\n\n")

loss.set_params(shift=0.5)
print(theory.audit(loss, theory.Linear(), radius), end="\n\n")

# With a bias to spend, the loss also bounds the excess robust error.
print(theory.consistency_bound(loss, theory.BoundedLinear(max_weight=1, max_bias=1), radius), end="\n\n")

# Calibration is not consistency: Theorem 18 gives a distribution that defeats any continuous loss.
points = theory.counterexample(loss, radius)
print(points, theory.consistency(loss, theory.Linear(), points, radius), sep="\n", end="\n\n")

# The same object trains a model. The default, whose loss steepens with the sample, escapes the counter-example.
X, y = points.sample(2000, random_state=0)
X[::2], y[::2] = -X[::2], -y[::2]  # to a model without intercept, (−x, −y) is the same as (x, y)
for name, chosen in (("the new loss", loss), ("the default", None)):
    model = RobustLinearClassifier(Threat(radius, 2), loss=chosen, fit_intercept=False, random_state=0)
    print(f"Robust error with {name}: {evaluate(model.fit(X, y), X, y).certified_error:.3f}")
