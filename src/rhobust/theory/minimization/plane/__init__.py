"""Branch and bound over every linear or generalised linear model, for data that lie in a plane.

``bounds`` bounds the margins in a cell of parameters, and ``surrogate`` the losses. ``best_risk`` and ``search``
split ``cells`` to minimise the adversarial and the surrogate risk. ``flat`` runs both on a distribution.
"""
